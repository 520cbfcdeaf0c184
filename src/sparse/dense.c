/* Conversion between a jagged array and a dense one whose segments are padded or cut to a width. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

/* Rounds to f32 towards zero, and sets the last bit if that is inexact. Rounding the result to 16 bits then
 * equals rounding `x` directly. */
static float round_to_odd(double x)
{
    const float nearest = (float)x;
    if (nearest == x || x != x)
        return nearest;
    const bool is_past = x > 0 ? nearest > x : nearest < x;
    return kerni_f32_from_bits((kerni_f32_bits(nearest) - is_past) | 1);
}

/* Converts `padding` to `type`, and repeats its bits to fill 8 bytes. */
static kern_status encode_padding(kern_dtype type, double padding, uint64_t *repeated)
{
    uint64_t bits = type == KERN_F32   ? kerni_f32_bits((float)padding)
                    : type == KERN_F16 ? kerni_f32_to_f16(round_to_odd(padding))
                                       : kerni_f32_to_bf16(round_to_odd(padding));
    if (!kerni_is_float(type)) {
        const double least = type == KERN_I64 ? -0x1p63 : kerni_lowest_code(type),
                     past = type == KERN_I64 ? 0x1p63 : kerni_highest_code(type) + 1.0;
        KERNI_REQUIRE(padding >= least && padding < past && (double)(int64_t)padding == padding,
                      "padding must be a value of %s, not %g", kerni_dtype_name(type), padding);
        bits = (uint64_t)(int64_t)padding;
    }
    const uint64_t mask = UINT64_MAX >> (64 - 8 * kerni_dtype_size(type));
    *repeated = (bits & mask) * (UINT64_MAX / mask);
    return KERN_OK;
}

static kern_status run(kern_context *ctx, const kern_jagged *jagged, int64_t dense_count, double padding,
                       kerni_dense_job *job)
{
    kerni_jagged_arrays own;
    KERNI_TRY(kerni_read_source(KERNI_IN_JAGGED, jagged, &job->jagged, &own));
    jagged = &job->jagged.array;
    KERNI_REQUIRE_LENGTH(dense_count);
    KERNI_REQUIRE(job->widths || jagged->features == 0, "widths must not be NULL");
    int64_t columns = 0;
    for (int64_t f = 0; f < jagged->features; f++) {
        KERNI_REQUIRE(job->widths[f] >= 0 && job->widths[f] <= KERNI_MAX_LENGTH - columns,
                      "widths[%" PRId64 "] must be in [0, %" PRId64 "], not %" PRId64, f,
                      KERNI_MAX_LENGTH - columns, job->widths[f]);
        columns += job->widths[f];
    }
    const int64_t needed = kerni_capped_product(kerni_capped_product(columns, jagged->batch), jagged->dim);
    KERNI_REQUIRE(dense_count >= needed && needed < KERNI_MAX_LENGTH,
                  "dense_count is %" PRId64 ", but the widths need %" PRId64 " elements", dense_count,
                  needed);
    job->dense_bytes = needed * kerni_dtype_size(jagged->type);
    KERNI_TRY(encode_padding(jagged->type, padding, &job->padding));
    const kerni_array dense = {"dense", job->dense, job->dense_bytes};
    const kerni_array arrays[] = {job->to_dense ? dense : own.values, job->to_dense ? own.values : dense,
                                  own.bounds};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return KERNI_KERNEL(ctx, jagged_dense)(ctx, job);
}

kern_status kern_jagged_to_dense(kern_context *ctx, const kern_jagged *jagged, const int64_t *widths,
                                 double padding, void *dense, int64_t dense_count)
{
    KERNI_LOG(kern_jagged_to_dense, ctx, jagged, widths, padding, dense, dense_count);
    return run(ctx, jagged, dense_count, padding,
               &(kerni_dense_job){.widths = widths, .dense = dense, .to_dense = true});
}

kern_status kern_dense_to_jagged(kern_context *ctx, const void *dense, int64_t dense_count,
                                 const int64_t *widths, const kern_jagged *jagged)
{
    KERNI_LOG(kern_dense_to_jagged, ctx, dense, dense_count, widths, jagged);
    return run(ctx, jagged, dense_count, 0, &(kerni_dense_job){.widths = widths, .dense = (char *)dense});
}
