/* Inverting a permutation. */
#include "cpu/sparse/drivers.h"
#include "entry/arguments.h"
#include "profile/logged_call.h"

kern_status kern_permutation_invert(kern_context *ctx, kern_dtype type, const void *permutation, int64_t n,
                                    void *inverse)
{
    KERNI_LOG(kern_permutation_invert, ctx, type, permutation, n, inverse);
    KERNI_REQUIRE_INDEX(type);
    KERNI_REQUIRE_LENGTH(n);
    KERNI_REQUIRE(type == KERN_I64 || n <= INT32_MAX, "n must be under 2^31 for i32, not %" PRId64, n);
    const int64_t bytes = n * kerni_dtype_size(type);
    const kerni_array arrays[] = {{"inverse", inverse, bytes}, {"permutation", permutation, bytes}};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    const kerni_invert_job job = {.type = type, .permutation = permutation, .n = n, .inverse = inverse};
    return n > 0 ? KERNI_KERNEL(ctx, permutation_invert)(ctx, &job) : KERN_OK;
}
