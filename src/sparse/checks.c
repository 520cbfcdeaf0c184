#include "sparse/checks.h"

/* Messages start with a field's name, so that the caller can prefix the argument's name. */
static kern_status check_fields(kern_jagged *j, kerni_jagged_role role, kerni_jagged_arrays *arrays)
{
    const int64_t features = j->features, batch = j->batch, count = j->count, dim = j->dim;
    const kern_dtype bounds_type = j->bounds_type;
    KERNI_REQUIRE(features >= 0 && features <= KERNI_MAX_PARTS, "features must be in [0, 2^24], not %" PRId64,
                  features);
    KERNI_REQUIRE_LENGTH(batch);
    KERNI_REQUIRE_LENGTH(count);
    KERNI_REQUIRE_LENGTH(dim);
    KERNI_REQUIRE_ENUM("form", j->form, KERN_BOUNDS_STARTS);
    KERNI_REQUIRE_INDEX(bounds_type);
    KERNI_REQUIRE(kerni_is_dtype(j->type), "type is unknown: %d", (int)j->type);
    KERNI_REQUIRE(role == KERNI_INPUT || j->form != KERN_BOUNDS_STARTS,
                  "form of an output must say where its values end");
    KERNI_REQUIRE(role == KERNI_OUTPUT || features > 0 || count == 0, "features is 0, but count is %" PRId64,
                  count);
    j->dim = kerni_max(dim, 1);
    KERNI_REQUIRE(kerni_product_fits(j->features, batch), "batch is too large: the segments exceed 2^56");
    KERNI_REQUIRE(kerni_product_fits(j->dim, count), "count is too large: the elements exceed 2^56");

    const int64_t segments = kerni_segment_count(j);
    const bool has_end = j->form == KERN_BOUNDS_OFFSETS && (segments > 0 || role == KERNI_OUTPUT);
    arrays->bounds =
        (kerni_array){arrays->bounds.name, j->bounds, (segments + has_end) * kerni_dtype_size(bounds_type)};
    arrays->values = (kerni_array){arrays->values.name, j->values, count * kerni_value_bytes(j)};
    arrays->weights = kerni_optional(arrays->weights.name, j->weights, 4 * count);
    KERNI_REQUIRE(j->bounds || arrays->bounds.bytes == 0, "bounds must not be NULL");
    KERNI_REQUIRE(j->values || count == 0, "values must not be NULL");
    return KERN_OK;
}

kern_status kerni_read_jagged(const char *name, const kern_jagged *theirs, kerni_jagged_role role,
                              kern_jagged *ours, kerni_jagged_arrays *arrays)
{
    KERNI_REQUIRE(theirs, "%s must not be NULL", name);
    if (theirs->size == sizeof *ours)
        *ours = *theirs;
    else
        KERNI_TRY(kerni_read_sized(name, theirs, ours, sizeof *ours));
    KERNI_REQUIRE_UNSET(name, ours->reserved);
    KERNI_TRY_AS(check_fields(ours, role, arrays), "%s->", name);
    return KERN_OK;
}

kern_status kerni_read_source(kerni_bounds_label label, const kern_jagged *theirs, kerni_source *ours,
                              kerni_jagged_arrays *arrays)
{
    *arrays = label == KERNI_IN_SRC ? KERNI_ARRAYS_OF("src->") : KERNI_ARRAYS_OF("jagged->");
    KERNI_TRY(kerni_read_jagged(label == KERNI_IN_SRC ? "src" : "jagged", theirs, KERNI_INPUT, &ours->array,
                                arrays));
    ours->label = label;
    ours->first_segment = 0;
    ours->padded_batch = ours->array.batch;
    return KERN_OK;
}

kern_status kerni_check_like(const kern_jagged *src, int64_t features, const kern_jagged *dst)
{
    KERNI_REQUIRE(dst->features == features && dst->batch == src->batch,
                  "dst->features x dst->batch must be %" PRId64 " x %" PRId64 ", not %" PRId64 " x %" PRId64,
                  features, src->batch, dst->features, dst->batch);
    KERNI_REQUIRE(dst->dim == src->dim, "dst->dim must be %" PRId64 ", not %" PRId64, src->dim, dst->dim);
    KERNI_REQUIRE(dst->type == src->type, "dst->type must be %s, not %s", kerni_dtype_name(src->type),
                  kerni_dtype_name(dst->type));
    return KERN_OK;
}

kern_status kerni_check_split(const char *name, const int64_t *sizes, const char *count_name, int64_t count,
                              const char *things, int64_t total)
{
    KERNI_REQUIRE(sizes, "%s must not be NULL", name);
    KERNI_REQUIRE(count >= 1 && count <= KERNI_MAX_PARTS, "%s must be in [1, 2^24], not %" PRId64, count_name,
                  count);
    int64_t left = total;
    for (int64_t i = 0; i < count; i++) {
        KERNI_REQUIRE(sizes[i] >= 0 && sizes[i] <= left,
                      "%s[%" PRId64 "] is %" PRId64 ", but src has %" PRId64 " %s left", name, i, sizes[i],
                      left, things);
        left -= sizes[i];
    }
    KERNI_REQUIRE(left == 0, "%s add up to %" PRId64 ", but src has %" PRId64 " %s", name, total - left,
                  total, things);
    return KERN_OK;
}
