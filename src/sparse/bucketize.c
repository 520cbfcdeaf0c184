/* Splitting a jagged array of indices by the rank that owns each index. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

static kern_status check_blocks(int64_t ranks, const int64_t *block_sizes, int64_t features)
{
    KERNI_REQUIRE(ranks >= 1 && ranks <= 1 << 16, "ranks must be in [1, 2^16], not %" PRId64, ranks);
    KERNI_REQUIRE(block_sizes || features == 0, "block_sizes must not be NULL");
    for (int64_t f = 0; f < features; f++)
        KERNI_REQUIRE(block_sizes[f] >= 1 && block_sizes[f] <= INT64_C(1) << 46,
                      "block_sizes[%" PRId64 "] must be in [1, 2^46], not %" PRId64, f, block_sizes[f]);
    return KERN_OK;
}

kern_status kern_jagged_bucketize(kern_context *ctx, const kern_jagged *src, int64_t ranks,
                                  const int64_t *block_sizes, const kern_jagged *dst,
                                  const kern_bucketize_options *options)
{
    KERNI_LOG(kern_jagged_bucketize, ctx, src, ranks, block_sizes, dst, options);
    kern_bucketize_options ours;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    void *destinations = ours.destinations, *positions = ours.positions;
    kerni_bucketize_job job = {
        .ranks = ranks, .block_sizes = block_sizes, .destinations = destinations, .positions = positions};
    kerni_jagged_arrays in, out = KERNI_ARRAYS_OF("dst->");
    KERNI_TRY(kerni_read_source(KERNI_IN_SRC, src, &job.src, &in));
    KERNI_TRY(kerni_read_jagged("dst", dst, KERNI_OUTPUT, &job.dst, &out));
    src = &job.src.array;
    KERNI_REQUIRE_INDEX(src->type);
    KERNI_REQUIRE(src->dim == 1, "src->dim must be 1, not %" PRId64, src->dim);
    KERNI_TRY(check_blocks(ranks, block_sizes, src->features));
    KERNI_TRY(kerni_check_like(src, ranks * src->features, &job.dst));
    KERNI_REQUIRE(src->type == KERN_I64 || src->count <= INT32_MAX || (!destinations && !positions),
                  "destinations and positions of i32 cannot count to src->count, %" PRId64, src->count);
    const kerni_array arrays[] = {out.bounds,
                                  out.values,
                                  out.weights,
                                  kerni_optional("options->destinations", destinations, in.values.bytes),
                                  kerni_optional("options->positions", positions, out.values.bytes),
                                  in.bounds,
                                  in.values,
                                  in.weights};
    KERNI_REQUIRE_ARRAYS(arrays, 5);
    return KERNI_KERNEL(ctx, jagged_bucketize)(ctx, &job);
}
