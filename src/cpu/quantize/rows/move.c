/* Conversions that keep the elements, and at most move the header and change its type. */
#include "cpu/quantize/rows/kernels.h"

enum { F16_EXPONENT = 0x7c00 };

/* Converts a header, where at least one of the two types is f16. Returns whether the result is finite. */
static bool move_header(kern_dtype from_type, const char *from, kern_dtype to_type, char *to)
{
    uint16_t halves[2];
    if (from_type == KERN_F16)
        memcpy(halves, from, sizeof halves);
    else
        for (int i = 0; i < 2; i++)
            halves[i] = kerni_f32_to_f16(kerni_float_at(KERN_F32, from, i));
    if (to_type == KERN_F16)
        memcpy(to, halves, sizeof halves);
    else
        memcpy(to, (float[]){kerni_f16_to_f32(halves[0]), kerni_f16_to_f32(halves[1])}, 2 * sizeof(float));
    return (halves[0] & F16_EXPONENT) != F16_EXPONENT && (halves[1] & F16_EXPONENT) != F16_EXPONENT;
}

bool kerni_move_rows(const kerni_rows_job *job, bool cold)
{
    (void)cold;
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
        if (!move_header(src->type, from + in.header, dst->type, to + out.header))
            return false;
    }
    return true;
}
