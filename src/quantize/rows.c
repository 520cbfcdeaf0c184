/* Conversion of a table's rows from one row format to another. */
#include "cpu/quantize/rows/drivers.h"
#include "entry/arguments.h"
#include "profile/logged_call.h"

int64_t kern_row_bytes(kern_row_format format, int64_t dim)
{
    return kerni_is_row_format(format) && dim > 0 && dim <= KERNI_MAX_LENGTH ? kerni_layout(format, dim).bytes
                                                                             : -1;
}

static kern_status check_formats(const kerni_rows_job *job)
{
    const kerni_row_traits *from = kerni_traits(job->src.format), *to = kerni_traits(job->dst.format);
    KERNI_REQUIRE_ENUM("options->range", job->range, KERN_RANGE_LEAST_SQUARES);
    if (job->range != KERN_RANGE_MIN_MAX && (from->coding != KERNI_PLAIN || to->bits >= 8))
        return KERNI_FAIL(KERN_UNSUPPORTED,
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
    KERNI_LOG(kern_rows_convert, ctx, src, dst, options);
    KERNI_REQUIRE(src && dst, "%s must not be NULL", src ? "dst" : "src");
    kerni_rows_job job = {.src = *src, .dst = *dst};
    kerni_array from, to;
    KERNI_TRY_AS(kerni_check_rows(&job.src, &from), "src->");
    KERNI_TRY_AS(kerni_check_rows(&job.dst, &to), "dst->");
    KERNI_TRY(kerni_check_size("dst", dst, src->count, src->dim));
    KERNI_REQUIRE(!kerni_overlap(from, to), "dst overlaps src");
    kern_rows_options o;
    KERNI_TRY(kerni_read_sized("options", options, &o, sizeof o));
    KERNI_REQUIRE_UNSET("options", o.reserved);
    job.range = o.range;
    KERNI_TRY(check_formats(&job));
    return src->count > 0 ? KERNI_KERNEL(ctx, rows_convert)(ctx, &job) : KERN_OK;
}
