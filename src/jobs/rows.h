/* The job of converting rows between formats. */
#ifndef KERNI_JOBS_ROWS_H
#define KERNI_JOBS_ROWS_H

#include "formulas/row_format.h"
#include "jobs/fault.h"

/* Never empty, and with the strides spelled out. */
typedef struct kerni_rows_job {
    kern_rows src, dst;
    kern_row_range range;
} kerni_rows_job;

/* Whether the elements stay as they are, and at most the header moves and changes its type. */
static inline bool kerni_keeps_elements(const kerni_rows_job *job)
{
    return job->src.format == job->dst.format || (kerni_traits(job->src.format)->coding != KERNI_PLAIN &&
                                                  kerni_traits(job->dst.format)->coding != KERNI_PLAIN);
}

/* Why a row, which a kernel has refused, cannot be converted to format `to`. */
KERNI_SHARED kerni_fault kerni_row_fault(const kern_rows *src, kern_row_format to, int64_t row)
{
    const kerni_row_traits *from = kerni_traits(src->format);
    const char *at =
        kerni_row(src, row) + (from->coding == KERNI_PLAIN ? 0 : kerni_layout(src->format, src->dim).header);
    if (from->coding != KERNI_PLAIN)
        return (kerni_fault){.kind = KERNI_FAULT_ROW_HEADER,
                             .row_header = {.row = row,
                                            .src_format = src->format,
                                            .dst_format = to,
                                            .scale = kerni_float_at(from->type, at, 0),
                                            .bias = kerni_float_at(from->type, at, 1)}};
    float min = INFINITY, max = -INFINITY;
    for (int64_t col = 0; col < src->dim; col++) {
        const float x = kerni_float_at(from->type, at, col);
        if (isfinite(x)) {
            min = x < min ? x : min;
            max = x > max ? x : max;
        } else if (kerni_traits(to)->coding != KERNI_PLAIN) {
            return (kerni_fault){.kind = KERNI_FAULT_ROW_VALUE,
                                 .row_value = {.row = row, .column = col, .dst_format = to, .value = x}};
        }
    }
    return (kerni_fault){.kind = KERNI_FAULT_ROW_SPAN,
                         .row_span = {.row = row, .dst_format = to, .min = min, .max = max}};
}

#endif
