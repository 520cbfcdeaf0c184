/* Numbering the values of each segment, and summing them. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

kern_status kern_jagged_ranges(kern_context *ctx, const kern_jagged *jagged, const void *firsts,
                               int64_t first_count, const void *picks)
{
    KERNI_LOG(kern_jagged_ranges, ctx, jagged, firsts, first_count, picks);
    kerni_ranges_job job = {.firsts = firsts, .first_count = first_count, .picks = picks};
    kerni_jagged_arrays own;
    KERNI_TRY(kerni_read_source(KERNI_IN_JAGGED, jagged, &job.jagged, &own));
    jagged = &job.jagged.array;
    KERNI_REQUIRE_INDEX(jagged->type);
    KERNI_REQUIRE(jagged->dim == 1, "jagged->dim must be 1, not %" PRId64, jagged->dim);
    KERNI_REQUIRE(jagged->type == KERN_I64 || jagged->count <= INT32_MAX,
                  "jagged->count must be under 2^31 for i32 values, not %" PRId64, jagged->count);
    KERNI_REQUIRE_LENGTH(first_count);
    const int64_t segments = kerni_segment_count(jagged), size = kerni_dtype_size(jagged->type);
    KERNI_REQUIRE(!firsts || picks || first_count >= segments,
                  "first_count is %" PRId64 ", but there are %" PRId64 " segments", first_count, segments);
    const kerni_array arrays[] = {own.values,
                                  own.bounds,
                                  {"firsts", firsts, first_count * size},
                                  kerni_optional("picks", picks, segments * size)};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return KERNI_KERNEL(ctx, jagged_ranges)(ctx, &job);
}

kern_status kern_jagged_sum(kern_context *ctx, const kern_jagged *jagged, void *sums)
{
    KERNI_LOG(kern_jagged_sum, ctx, jagged, sums);
    kerni_segment_sum_job job = {.sums = sums};
    kerni_jagged_arrays own;
    KERNI_TRY(kerni_read_source(KERNI_IN_JAGGED, jagged, &job.jagged, &own));
    jagged = &job.jagged.array;
    KERNI_REQUIRE(kerni_is_float(jagged->type) || kerni_is_index(jagged->type),
                  "jagged->type must be a float type, i32 or i64, not %s", kerni_dtype_name(jagged->type));
    const kerni_array arrays[] = {
        {"sums", sums, kerni_segment_count(jagged) * kerni_dtype_size(jagged->type)}, own.values, own.bounds};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return KERNI_KERNEL(ctx, jagged_sum)(ctx, &job);
}
