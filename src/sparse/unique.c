/* The distinct indices of each group of features. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

kern_status kern_jagged_unique(kern_context *ctx, const kern_jagged *src, const kern_jagged *dst,
                               void *inverse, const kern_unique_options *options)
{
    KERNI_LOG(kern_jagged_unique, ctx, src, dst, inverse, options);
    kern_unique_options o;
    KERNI_TRY(kerni_read_sized("options", options, &o, sizeof o));
    kerni_unique_job job = {.group_sizes = o.group_sizes, .inverse = inverse, .needed = o.needed};
    kerni_jagged_arrays in, out = KERNI_ARRAYS_OF("dst->");
    KERNI_TRY(kerni_read_source(KERNI_IN_SRC, src, &job.src, &in));
    KERNI_TRY(kerni_read_jagged("dst", dst, KERNI_OUTPUT, &job.dst, &out));
    src = &job.src.array;
    KERNI_REQUIRE_INDEX(src->type);
    KERNI_REQUIRE(src->dim == 1, "src->dim must be 1, not %" PRId64, src->dim);
    KERNI_TRY(kerni_check_like(src, src->features, &job.dst));
    KERNI_REQUIRE(!job.dst.weights, "dst->weights must be NULL");
    KERNI_REQUIRE(src->type == KERN_I64 || src->count <= INT32_MAX,
                  "an inverse of i32 cannot count to src->count, %" PRId64, src->count);
    if (o.group_sizes || o.group_count != 0)
        KERNI_TRY(kerni_check_split("options->group_sizes", o.group_sizes, "options->group_count",
                                    o.group_count, "features", src->features));
    job.group_count = o.group_sizes ? o.group_count : src->features;
    const kerni_array arrays[] = {out.bounds,
                                  out.values,
                                  {"inverse", inverse, in.values.bytes},
                                  kerni_optional("options->needed", o.needed, sizeof *o.needed),
                                  in.bounds,
                                  in.values};
    KERNI_REQUIRE_ARRAYS(arrays, 4);
    return KERNI_KERNEL(ctx, jagged_unique)(ctx, &job);
}
