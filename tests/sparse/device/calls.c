#include "calls.h"

#include <stdarg.h>
#include <stdio.h>

sparse_call call_on_device(kern_context *ctx, const sparse_call *c)
{
    sparse_call on_device = *c;
    call_array arrays[MOST_ARRAYS];
    const int count = list_arrays(&on_device, arrays);
    for (const call_array *a = arrays; a < arrays + count; a++)
        move_array(a, array_on_device(ctx, a->is_output ? OUTPUT : INPUT, a->name, a->type, a->data, a->count,
                                      a->alignment));
    return on_device;
}

static kern_status run_on_device_copies(kern_context *ctx, const sparse_call *c)
{
    const sparse_call on_device = call_on_device(ctx, c);
    return run_call(ctx, &on_device);
}

void check_call(const sparse_call *c, const char *what)
{
    ck_assert_msg(run_on_device_copies(device, c) == KERN_OK, "%s: %s", what, kern_last_error());
    check_device_copies("%s", what);
}

void check_against_reference(const sparse_call *c, const char *what)
{
    expect_outputs(c);
    check_call(c, what);
}

sparse_call check_random_call(sparse_operator op, sparse_plan plan)
{
    char what[100];
    snprintf(what, sizeof what, PLAN_FORMAT, PLAN_FIELDS(op, plan));
    const sparse_call c = random_call(op, plan);
    check_against_reference(&c, what);
    return c;
}

void check_fault(const sparse_call *c, const char *format, ...)
{
    char words[100];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    ASSERT_SAME_FAULT(run_on_device_copies, c);
    ck_assert_msg(strstr(kern_last_error(), words), "'%s' lacks '%s'", kern_last_error(), words);
}

kern_jagged jagged_of(int64_t features, kern_bounds_form form, kern_dtype bounds_type, void *bounds,
                      int64_t bound_count, kern_dtype type, void *values, int64_t count)
{
    return (kern_jagged){.size = sizeof(kern_jagged),
                         .features = features,
                         .batch = (bound_count - (form == KERN_BOUNDS_OFFSETS)) / features,
                         .bounds = bounds,
                         .values = values,
                         .count = count,
                         .form = form,
                         .bounds_type = bounds_type,
                         .type = type};
}
