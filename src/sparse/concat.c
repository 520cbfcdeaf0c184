/* Concatenating jagged arrays, with each batch optionally padded by empty segments. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

/* Checks one source against `dst`. Messages call the source `src`, and the caller prefixes its position. */
static kern_status read_source(const kern_jagged *theirs, const kern_jagged *dst,
                               const kerni_jagged_arrays *out, int64_t padded_batch, kerni_source *src)
{
    kerni_jagged_arrays in;
    KERNI_TRY(kerni_read_source(KERNI_IN_SRC, theirs, src, &in));
    const kern_jagged *j = &src->array;
    const kerni_array arrays[] = {out->bounds, out->values, out->weights, in.bounds, in.values, in.weights};
    KERNI_REQUIRE_ARRAYS(arrays, 3);
    KERNI_REQUIRE(j->dim == dst->dim, "src->dim is %" PRId64 ", but dst->dim is %" PRId64, j->dim, dst->dim);
    KERNI_REQUIRE(j->type == dst->type || (kerni_is_index(j->type) && kerni_is_index(dst->type)),
                  "src->type is %s, but dst->type is %s", kerni_dtype_name(j->type),
                  kerni_dtype_name(dst->type));
    KERNI_REQUIRE(padded_batch == 0 || j->batch <= padded_batch,
                  "src->batch is %" PRId64 ", but padded_batch is only %" PRId64, j->batch, padded_batch);
    src->padded_batch = kerni_max(j->batch, padded_batch);
    return KERN_OK;
}

static kern_status read_sources(const kern_jagged *theirs, int64_t padded_batch,
                                const kerni_jagged_arrays *out, const kerni_concat_job *job,
                                kerni_source *srcs)
{
    int64_t segments = 0, values = 0;
    for (int64_t k = 0; k < job->src_count; k++) {
        const void *next;
        KERNI_TRY(kerni_find_sized("srcs", theirs, k, &next));
        KERNI_TRY_AS(read_source(next, &job->dst, out, padded_batch, &srcs[k]), "srcs[%" PRId64 "]: ", k);
        srcs[k].label = k;
        srcs[k].first_segment = segments;
        segments += kerni_capped_product(srcs[k].array.features, srcs[k].padded_batch);
        values += srcs[k].array.count;
        KERNI_REQUIRE(segments < KERNI_MAX_LENGTH && values < KERNI_MAX_LENGTH,
                      "srcs have 2^56 segments or values together");
    }
    KERNI_REQUIRE(segments == kerni_segment_count(&job->dst),
                  "dst has %" PRId64 " segments, but srcs make %" PRId64, kerni_segment_count(&job->dst),
                  segments);
    return KERN_OK;
}

kern_status kern_jagged_concat(kern_context *ctx, const kern_jagged *srcs, int64_t src_count,
                               int64_t padded_batch, const kern_jagged *dst)
{
    KERNI_LOG(kern_jagged_concat, ctx, srcs, src_count, padded_batch, dst);
    KERNI_REQUIRE_PARTS(src_count);
    KERNI_REQUIRE(srcs, "srcs must not be NULL");
    KERNI_REQUIRE_LENGTH(padded_batch);
    kerni_concat_job job = {.src_count = src_count};
    kerni_jagged_arrays out = KERNI_ARRAYS_OF("dst->");
    KERNI_TRY(kerni_read_jagged("dst", dst, KERNI_OUTPUT, &job.dst, &out));
    void *ours;
    KERNI_TRY(kerni_plan_memory_borrow(ctx, src_count * (int64_t)sizeof *job.srcs, &ours));
    job.srcs = ours;
    kern_status status = read_sources(srcs, padded_batch, &out, &job, ours);
    if (status == KERN_OK)
        status = KERNI_KERNEL(ctx, jagged_concat)(ctx, &job);
    kerni_scratch_return(ctx, ours);
    return status;
}
