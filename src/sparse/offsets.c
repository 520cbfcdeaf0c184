/* Conversion between lengths and offsets. Each direction runs as the concatenation of a single jagged array
 * that has no values. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

static kern_status recode(kern_context *ctx, kern_dtype type, kern_bounds_form from_form, const void *from,
                          int64_t n, void *to)
{
    KERNI_REQUIRE_INDEX(type);
    KERNI_REQUIRE_LENGTH(n);
    const bool to_offsets = from_form == KERN_BOUNDS_LENGTHS;
    const int64_t size = kerni_dtype_size(type);
    const kerni_array arrays[] = {
        {to_offsets ? "offsets" : "lengths", to, (n + to_offsets) * size},
        {to_offsets ? "lengths" : "offsets", from, (n + (!to_offsets && n > 0)) * size}};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    const kern_jagged shape = {.features = 1, .batch = n, .dim = 1, .bounds_type = type, .type = type};
    kerni_source src = {.array = shape,
                        .label = to_offsets ? KERNI_IN_LENGTHS : KERNI_IN_OFFSETS,
                        .first_segment = 0,
                        .padded_batch = n};
    src.array.form = from_form;
    src.array.bounds = (void *)from;
    src.array.count = type == KERN_I32 ? INT32_MAX : KERNI_MAX_LENGTH;
    kerni_concat_job job = {.srcs = &src, .src_count = 1, .dst = shape};
    job.dst.form = to_offsets ? KERN_BOUNDS_OFFSETS : KERN_BOUNDS_LENGTHS;
    job.dst.bounds = to;
    job.dst.count = KERNI_BOUNDS_ONLY;
    return KERNI_KERNEL(ctx, jagged_concat)(ctx, &job);
}

kern_status kern_lengths_to_offsets(kern_context *ctx, kern_dtype type, const void *lengths, int64_t n,
                                    void *offsets)
{
    KERNI_LOG(kern_lengths_to_offsets, ctx, type, lengths, n, offsets);
    return recode(ctx, type, KERN_BOUNDS_LENGTHS, lengths, n, offsets);
}

kern_status kern_offsets_to_lengths(kern_context *ctx, kern_dtype type, const void *offsets, int64_t n,
                                    void *lengths)
{
    KERNI_LOG(kern_offsets_to_lengths, ctx, type, offsets, n, lengths);
    return recode(ctx, type, KERN_BOUNDS_OFFSETS, offsets, n, lengths);
}
