#include "core/arguments.h"
#include "cpu/rows/drivers.h"

int64_t kern_row_bytes(kern_row_format format, int64_t dim)
{
    return kerni_is_row_format(format) && dim > 0 && dim <= KERNI_MAX_LENGTH ? kerni_layout(format, dim).bytes
                                                                             : -1;
}

/* Copies a table with its stride spelled out, and finds the bytes from its first row to its last. */
static kern_status check_table(const char *name, const kern_rows *theirs, kern_rows *table,
                               kerni_array *extent)
{
    KERNI_REQUIRE(theirs, "%s must not be NULL", name);
    *table = *theirs;
    KERNI_REQUIRE(kerni_is_row_format(table->format), "%s->format is unknown: %d", name, (int)table->format);
    KERNI_REQUIRE(table->count >= 0, "%s->count must not be negative: %" PRId64, name, table->count);
    int64_t bytes = kern_row_bytes(table->format, table->dim);
    KERNI_REQUIRE(bytes > 0, "%s->dim must be in [1, 2^56], not %" PRId64, name, table->dim);
    KERNI_REQUIRE(table->stride_bytes == 0 || table->stride_bytes >= bytes,
                  "%s->stride_bytes must be 0 or at least a row's %" PRId64 " bytes, not %" PRId64, name,
                  bytes, table->stride_bytes);
    table->stride_bytes = table->stride_bytes ? table->stride_bytes : bytes;
    KERNI_REQUIRE(kerni_product_fits(table->count, table->stride_bytes),
                  "%s is too large: %" PRId64 " rows of %" PRId64 " bytes exceed 2^56 bytes", name,
                  table->count, table->stride_bytes);
    KERNI_REQUIRE(table->data || table->count == 0, "%s->data must not be NULL", name);
    *extent =
        (kerni_array){name, table->data, table->count ? (table->count - 1) * table->stride_bytes + bytes : 0};
    return KERN_OK;
}

static kern_status check_formats(const kerni_rows_job *job)
{
    const kerni_row_traits *from = kerni_traits(job->src.format), *to = kerni_traits(job->dst.format);
    KERNI_REQUIRE((unsigned)job->range <= KERN_RANGE_LEAST_SQUARES, "options->range is unknown: %d",
                  (int)job->range);
    KERNI_REQUIRE(job->range == KERN_RANGE_MIN_MAX || (from->coding == KERNI_PLAIN && to->bits < 8),
                  "options->range is for packing floats into 4 or 2 bits, not %s into %s", from->name,
                  to->name);
    bool same_codes = job->src.format == job->dst.format ||
                      (from->coding == KERNI_AFFINE && to->coding == KERNI_AFFINE && from->bits == to->bits);
    if (from->coding != KERNI_PLAIN && to->coding != KERNI_PLAIN && !same_codes)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "src->format %s to dst->format %s would round twice; pack the original values, or "
                          "unpack first",
                          from->name, to->name);
    return KERN_OK;
}

kern_status kern_rows_convert(kern_context *ctx, const kern_rows *src, const kern_rows *dst,
                              const kern_rows_options *options)
{
    kerni_rows_job job;
    kerni_array from, to;
    KERNI_TRY(check_table("src", src, &job.src, &from));
    KERNI_TRY(check_table("dst", dst, &job.dst, &to));
    KERNI_REQUIRE(src->count == dst->count && src->dim == dst->dim,
                  "src is %" PRId64 " x %" PRId64 " but dst is %" PRId64 " x %" PRId64, src->count, src->dim,
                  dst->count, dst->dim);
    KERNI_REQUIRE(!kerni_overlap(from, to), "dst overlaps src");
    kern_rows_options o;
    KERNI_TRY(kerni_read_sized("options", options, &o, sizeof o));
    KERNI_REQUIRE_UNSET("options", o.reserved);
    job.range = o.range;
    KERNI_TRY(check_formats(&job));
    return src->count > 0 ? KERNI_KERNEL(ctx, rows_convert)(ctx, &job) : KERN_OK;
}
