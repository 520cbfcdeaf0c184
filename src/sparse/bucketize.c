/* Splitting a jagged array of indices by the rank that owns each index. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

static kern_status check_boundaries(const int64_t *boundaries, int64_t feature, int64_t ranks)
{
    const int64_t first = feature * (ranks + 1);
    KERNI_REQUIRE(boundaries[first] == 0,
                  "options->boundaries[%" PRId64 "] starts a feature's, so it must be 0, not %" PRId64, first,
                  boundaries[first]);
    for (int64_t i = first + 1; i <= first + ranks; i++)
        KERNI_REQUIRE(boundaries[i] >= boundaries[i - 1],
                      "options->boundaries[%" PRId64 "] is %" PRId64 ", below the %" PRId64 " before it", i,
                      boundaries[i], boundaries[i - 1]);
    return KERN_OK;
}

static kern_status check_blocks(const kerni_bucketize_job *job, int64_t feature)
{
    const kern_bucketize_options *o = &job->options;
    const int64_t size = job->block_sizes[feature], ranks = job->ranks;
    KERNI_REQUIRE(size >= 0, "block_sizes[%" PRId64 "] must not be negative: %" PRId64, feature, size);
    if (o->boundaries)
        KERNI_TRY(check_boundaries(o->boundaries, feature, ranks));
    if (!o->block_counts)
        return KERN_OK;
    const int64_t blocks = o->block_counts[feature];
    KERNI_REQUIRE(blocks >= 1, "options->block_counts[%" PRId64 "] must be at least 1, not %" PRId64, feature,
                  blocks);
    if (o->boundaries)
        return KERN_OK;
    KERNI_REQUIRE(blocks % ranks == 0,
                  "options->block_counts[%" PRId64 "] is %" PRId64 ", which %" PRId64
                  " ranks cannot share without boundaries",
                  feature, blocks, ranks);
    KERNI_REQUIRE(size <= INT64_MAX / (blocks / ranks),
                  "block_sizes[%" PRId64 "] is too large: a rank's blocks exceed 2^63 - 1 indices", feature);
    return KERN_OK;
}

/* Also fills in the count of features. */
static kern_status check_routing(kerni_bucketize_job *job)
{
    kern_bucketize_options *o = &job->options;
    KERNI_REQUIRE(job->ranks >= 1 && job->ranks <= 1 << 16, "ranks must be in [1, 2^16], not %" PRId64,
                  job->ranks);
    if (o->feature_batches || o->feature_count != 0)
        KERNI_TRY(kerni_check_split("options->feature_batches", o->feature_batches, "options->feature_count",
                                    o->feature_count, "segments", kerni_segment_count(&job->src.array)));
    else
        o->feature_count = job->src.array.features;
    KERNI_REQUIRE(job->block_sizes || o->feature_count == 0, "block_sizes must not be NULL");
    for (int64_t f = 0; f < o->feature_count; f++)
        KERNI_TRY(check_blocks(job, f));
    return KERN_OK;
}

kern_status kern_jagged_bucketize(kern_context *ctx, const kern_jagged *src, int64_t ranks,
                                  const int64_t *block_sizes, const kern_jagged *dst,
                                  const kern_bucketize_options *options)
{
    KERNI_LOG(kern_jagged_bucketize, ctx, src, ranks, block_sizes, dst, options);
    kerni_bucketize_job job;
    job.ranks = ranks;
    job.block_sizes = block_sizes;
    KERNI_TRY(kerni_read_sized("options", options, &job.options, sizeof job.options));
    kerni_jagged_arrays in, out = KERNI_ARRAYS_OF("dst->");
    KERNI_TRY(kerni_read_source(KERNI_IN_SRC, src, &job.src, &in));
    KERNI_TRY(kerni_read_jagged("dst", dst, KERNI_OUTPUT, &job.dst, &out));
    src = &job.src.array;
    options = &job.options;
    KERNI_REQUIRE_INDEX(src->type);
    KERNI_REQUIRE(src->dim == 1, "src->dim must be 1, not %" PRId64, src->dim);
    KERNI_TRY(check_routing(&job));
    KERNI_TRY(kerni_check_like(src, ranks * src->features, &job.dst));
    KERNI_REQUIRE(src->type == KERN_I64 || src->count <= INT32_MAX ||
                      (!options->destinations && !options->positions),
                  "destinations and positions of i32 cannot count to src->count, %" PRId64, src->count);
    const int64_t payload_bytes = options->payload_bytes;
    KERNI_REQUIRE_LENGTH(options->payload_bytes);
    KERNI_REQUIRE(payload_bytes > 0 || (!options->src_payload && !options->dst_payload),
                  "options->payload_bytes must not be 0 with a payload");
    KERNI_REQUIRE(kerni_product_fits(payload_bytes, kerni_max(src->count, job.dst.count)),
                  "options->payload_bytes is too large: the payload exceeds 2^56 bytes");
    const kerni_array arrays[] = {
        out.bounds,
        out.values,
        out.weights,
        kerni_optional("options->destinations", options->destinations, in.values.bytes),
        kerni_optional("options->positions", options->positions, out.values.bytes),
        kerni_optional("options->owners", options->owners, in.values.bytes),
        {"options->dst_payload", options->dst_payload, job.dst.count * payload_bytes},
        {"options->src_payload", options->src_payload, src->count * payload_bytes},
        in.bounds,
        in.values,
        in.weights};
    KERNI_REQUIRE_ARRAYS(arrays, 7);
    return KERNI_KERNEL(ctx, jagged_bucketize)(ctx, &job);
}
