/* The stored layout of weights in groups. It is the same on every CPU.
 *
 * The outputs are cut into strips of 16, and the inputs into chunks of 32. A group is 1 to 8 chunks, and the
 * last group has as many as remain. A strip is, padded to whole cache lines,
 *
 *     a factor for each output, as f32, if the scales are f16
 *     for each group:
 *         a scale for each output
 *         a zero point for each output, if there are any
 *         lines of codes: 4 for each chunk of 4-bit codes, or 8 of 8-bit ones
 *
 * so a product reads one plain run. A line has 4 bytes for each output. Those are the codes of 4 inputs; or
 * of 8, with the first four in the low nibbles. Codes are unsigned, and a weight is
 *
 *     (code - zero point) * (scale * factor)
 *
 * A factor is a power of two. It lets scales of f16 serve weights of any magnitude. Zero points have
 * `zero_point_bits`: with 0 each is the middle code, with 4 an even output's is the low nibble, with 8 they
 * count kerni_zero_point_unit(), and with 32 they are f32. Outputs and inputs past the end are zeros. */
#ifndef KERNI_JOBS_WEIGHT_GROUPS_H
#define KERNI_JOBS_WEIGHT_GROUPS_H

#include "jobs/linear.h"
#include "kern/weight_groups.h"

enum { KERNI_GROUP_CHUNK = 32, KERNI_MOST_GROUP_SIZE = 256 };

/* Below this magnitude, a scale times a group's integer sum stays finite. */
#define KERNI_GROUP_SCALE_LIMIT 0x1p104F

/* The second has an i32 for each input before the strips: its place in the order of the groups. */
extern const kerni_weights_form kerni_group_form, kerni_permuted_group_form;

/* What the header of such weights says. */
static inline kern_weights kerni_group_shape(int64_t outputs, int64_t inputs, int32_t bits,
                                             int32_t group_size, kern_dtype scale_type,
                                             int32_t zero_point_bits)
{
    return (kern_weights){.form = &kerni_group_form,
                          .outputs = outputs,
                          .inputs = inputs,
                          .type = KERN_U8,
                          .scale_type = scale_type,
                          .bits = bits,
                          .group_size = group_size,
                          .zero_point_bits = zero_point_bits,
                          .has_scales = true,
                          .has_zero_points = zero_point_bits != 0};
}

static inline int32_t kerni_middle_code(int32_t bits) { return 1 << (bits - 1); }

/* What 1 stands for in a zero point of 8 bits. */
static inline float kerni_zero_point_unit(int32_t bits) { return bits == 4 ? 0.0625F : 1; }

static inline int64_t kerni_group_factor_bytes(const kern_weights *w)
{
    return w->scale_type == KERN_F16 ? 4 * KERNI_STRIP_OUTPUTS : 0;
}

/* The bytes of a group's scales in a strip; of those and its zero points; and of the codes for `inputs`. */
static inline int64_t kerni_group_scale_bytes(const kern_weights *w)
{
    return KERNI_STRIP_OUTPUTS * kerni_dtype_size(w->scale_type);
}

static inline int64_t kerni_group_header_bytes(const kern_weights *w)
{
    return kerni_group_scale_bytes(w) + KERNI_STRIP_OUTPUTS / 8 * (int64_t)w->zero_point_bits;
}

static inline int64_t kerni_group_code_bytes(int32_t bits, int64_t inputs)
{
    return inputs * bits * (KERNI_STRIP_OUTPUTS / 8);
}

static inline char *kerni_strip_of(const kern_weights *w, int64_t output)
{
    return w->strips + output / KERNI_STRIP_OUTPUTS * w->strip_bytes;
}

/* Where a group's scales start in a strip. */
static inline int64_t kerni_group_offset(const kern_weights *w, int64_t group)
{
    return kerni_group_factor_bytes(w) +
           group * (kerni_group_header_bytes(w) + kerni_group_code_bytes(w->bits, w->group_size));
}

/* An input's place in the order of the groups. It is below `inputs` even if the form is damaged. */
static inline int64_t kerni_place_of_input(const kern_weights *w, int64_t input)
{
    return w->places ? kerni_min((uint32_t)kerni_index_at(KERN_I32, w->places, input), w->inputs - 1) : input;
}

/* Where a strip holds the codes for one place. */
typedef struct kerni_code_site {
    int64_t header, line; /* offsets of the group's scales, and of the line */
    int shift;            /* the code's lowest bit among the 32 that an output has in the line */
} kerni_code_site;

static inline kerni_code_site kerni_site_of_place(const kern_weights *w, int64_t place)
{
    const int64_t header = kerni_group_offset(w, place / w->group_size), within = place % w->group_size;
    const int byte = (int)(within % 4), nibble = w->bits == 4 ? (int)(within / 4 % 2) : 0;
    return (kerni_code_site){.header = header,
                             .line =
                                 header + kerni_group_header_bytes(w) + within * w->bits / 32 * KERNI_LINE,
                             .shift = 8 * byte + 4 * nibble};
}

/* Stores one output's `codes` for a group's `inputs`, which are whole chunks. `to` is the output's place in
 * the group's first line. */
static inline void kerni_store_group_codes(int32_t bits, const uint8_t *codes, int64_t inputs, char *to)
{
    for (int64_t i = 0; i < inputs; i += 32 / bits, to += KERNI_LINE) {
        const uint32_t low = (uint32_t)kerni_index_at(KERN_I32, codes + i, 0),
                       high = bits == 4 ? (uint32_t)kerni_index_at(KERN_I32, codes + i, 1) : 0;
        kerni_set_index(KERN_I32, to, 0, low | high << 4);
    }
}

/* The bytes of the arrays of a kern_grouped_codes, if it has them. Its shape must be valid. */
typedef struct kerni_imported_sizes {
    int64_t codes, scales, zero_points;
} kerni_imported_sizes;

static inline kerni_imported_sizes kerni_sizes_of_import(const kern_grouped_codes *src)
{
    const int64_t groups = kerni_divide_up(src->inputs, src->group_size), all = src->outputs * groups,
                  group_bytes = src->group_size / 8 * (int64_t)src->bits,
                  scales = all * kerni_dtype_size(src->scale_type);
    if (src->format == KERN_CODES_GGUF)
        return (kerni_imported_sizes){.codes = scales + all * group_bytes};
    if (src->format == KERN_CODES_ONNX)
        return (kerni_imported_sizes){
            .codes = all * group_bytes,
            .scales = scales,
            .zero_points = src->zero_point_type ? all * kerni_dtype_size(src->zero_point_type)
                                                : src->outputs * kerni_divide_up(groups * src->bits, 8)};
    return (kerni_imported_sizes){.codes = 4 * kerni_divide_up(src->inputs * src->bits, 32) * src->outputs,
                                  .scales = scales,
                                  .zero_points = 4 * groups * kerni_divide_up(src->outputs * src->bits, 32)};
}

/* Returns KERN_OUT_OF_RANGE unless all zero points are finite, and all scales below the limit. The message
 * starts with the name of one of those arrays. */
kern_status kerni_check_group_headers(const kern_weights *w);

/* These fill the arrays of `job->weights` or of `w`, from floats and from checked codes. */
kern_status kerni_cpu_quantize_groups(kern_context *ctx, const kerni_pack_job *job);
kern_status kerni_cpu_import_groups(kern_context *ctx, const kern_grouped_codes *src, const kern_weights *w);

kern_status kerni_cpu_group_linear(kern_context *ctx, const kerni_linear_job *job);

#endif
