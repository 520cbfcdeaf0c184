/* Reordering, repeating or dropping the features of a jagged array. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

kern_status kern_jagged_permute(kern_context *ctx, const kern_jagged *src, kern_dtype permutation_type,
                                const void *permutation, const kern_jagged *dst, int64_t *needed)
{
    KERNI_LOG(kern_jagged_permute, ctx, src, permutation_type, permutation, dst, needed);
    kerni_permute_job job = {
        .permutation_type = permutation_type, .permutation = permutation, .needed = needed};
    kerni_jagged_arrays in, out = KERNI_ARRAYS_OF("dst->");
    KERNI_TRY(kerni_read_source(KERNI_IN_SRC, src, &job.src, &in));
    KERNI_TRY(kerni_read_jagged("dst", dst, KERNI_OUTPUT, &job.dst, &out));
    KERNI_TRY(kerni_check_like(&job.src.array, job.dst.features, &job.dst));
    KERNI_REQUIRE_INDEX(permutation_type);
    KERNI_REQUIRE(job.src.array.count <= INT64_MAX / kerni_max(job.dst.features, 1),
                  "dst->features is too large: so many copies of src->count would overflow");
    const kerni_array arrays[] = {
        out.bounds,  out.values,
        out.weights, kerni_optional("needed", needed, 8),
        in.bounds,   in.values,
        in.weights,  {"permutation", permutation, job.dst.features * kerni_dtype_size(permutation_type)}};
    KERNI_REQUIRE_ARRAYS(arrays, 4);
    if (needed && !job.dst.values)
        job.dst.count = KERNI_BOUNDS_ONLY;
    return KERNI_KERNEL(ctx, jagged_permute)(ctx, &job);
}
