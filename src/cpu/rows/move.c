/* Conversions that keep the elements, and at most move the header and change its type. */
#include <math.h>

#include "cpu/rows/kernels.h"

/* Returns whether what it wrote is finite. */
static bool convert_header(kern_dtype from_type, const char *from, kern_dtype to_type, char *to, int bits)
{
    for (int i = 0; i < 2; i++) {
        float x = kerni_float_at(from_type, from, i);
        uint16_t half = kerni_f32_to_f16(x);
        if (to_type == KERN_F32)
            memcpy(to + 4 * i, &x, 4);
        else
            memcpy(to + 2 * i, &half, 2);
    }
    return isfinite(kerni_float_at(to_type, to, 0) * (float)kerni_top_code(bits) +
                    kerni_float_at(to_type, to, 1));
}

bool kerni_move_rows(const kerni_rows_job *job)
{
    const kerni_row_traits *src = kerni_traits(job->src.format), *dst = kerni_traits(job->dst.format);
    const kerni_row_layout in = kerni_layout(job->src.format, job->src.dim),
                           out = kerni_layout(job->dst.format, job->dst.dim);
    for (int64_t r = 0; r < job->src.count; r++) {
        const char *from = kerni_row(&job->src, r);
        char *to = kerni_row(&job->dst, r);
        if (job->src.format == job->dst.format) {
            memcpy(to, from, (size_t)in.bytes);
            continue;
        }
        memcpy(to + out.elements, from + in.elements, (size_t)in.element_bytes);
        if (!convert_header(src->type, from + in.header, dst->type, to + out.header, dst->bits))
            return false;
    }
    return true;
}
