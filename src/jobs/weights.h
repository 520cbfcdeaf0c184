/* The handle on a layer's packed weights, and what each of their stored forms must provide. docs/linear.md
 * gives the bytes of the forms, and linear/stored_form.h the steps that make a handle. */
#ifndef KERNI_JOBS_WEIGHTS_H
#define KERNI_JOBS_WEIGHTS_H

#include "kern/linear.h"
#include "runtime/arena.h"
#include "runtime/context.h"

/* A strip is the weights of some consecutive outputs. A k-group is the consecutive inputs that one lane of a
 * multiply-add consumes: 1 for floats, and KERNI_CODE_K_GROUP for codes. The weights lie as
 *
 *     strips[strip][k-group][output within the strip][input within the k-group]
 *
 * with zeros for the outputs and inputs past the end. A strip has KERNI_STRIP_OUTPUTS outputs on every CPU,
 * but only one in the narrow form, which is for codes with at most KERNI_MOST_NARROW_OUTPUTS outputs. */
enum { KERNI_STRIP_OUTPUTS = 16, KERNI_CODE_K_GROUP = 4, KERNI_MOST_NARROW_OUTPUTS = 8 };

/* With at most this many inputs, a sum of (code - zero point) * (weight - zero point) fits i32. */
enum { KERNI_MOST_CODE_INPUTS = 32768 };

typedef struct kerni_weights_form kerni_weights_form;

struct kern_weights {
    /* What the header says. */
    const kerni_weights_form *form;
    int64_t outputs, inputs;
    kern_dtype type;       /* I8 for U8 weights too; U8 for groups */
    kern_dtype scale_type; /* 0 for floats */
    int32_t bits;
    int32_t group_size;      /* 0 unless the inputs are in groups */
    int32_t zero_point_bits; /* of groups, as jobs/weight_groups.h says */
    bool has_scales, has_zero_points, is_per_output;
    bool is_unsigned; /* whether the codes and zero points were U8, and are stored less 128 */

    /* The stored form. It may lie at any address, so its arrays must be read by memcpy or by vector loads.
     * Their contents may be unchecked, so no address may depend on them. Only packing writes them. */
    char *data;
    int64_t bytes;

    /* What the form's lay_out() finds. */
    int32_t strip_outputs, k_group_size;
    int64_t k_groups, strip_bytes;
    char *strips;
    char *places; /* NULL unless the groups take the inputs out of order */
    /* Only codes have these arrays. Each has an entry for each output, and zeros to a whole cache line. */
    float *scales;
    int32_t *zero_points;
    int32_t *sums; /* the sum of (code - zero point) over the output's weights */
};

/* The most inputs that a form reads at a time. */
enum { KERNI_UNPACKED_RUN = 1024 };

/* What differs between the stored forms. A new form defines one of these, and joins the list in
 * linear/stored_form.c. The checks give messages that start with the name of a field or an array. */
struct kerni_weights_form {
    uint32_t number; /* in the header */

    /* Checks what the header says, of which only the shape's being positive and at most 2^56 weights is
     * known. Once this has passed, no contents of the arrays may lead a kernel outside them. */
    kern_status (*check_header)(const kern_weights *w);

    /* Takes the arrays from `a`, in their stored order, and fills in the rest of `w`. It takes constant time,
     * and does not touch the arrays. */
    void (*lay_out)(kern_weights *w, kerni_arena *a);

    /* Checks what the arrays hold, once the checksum has passed. It may be NULL. */
    kern_status (*check_arrays)(const kern_weights *w);

    /* These read one output's `inputs`, which start at a multiple of KERNI_UNPACKED_RUN and are at most as
     * many. `to` has room for a whole run. A form of floats has only the first. */
    void (*read_values)(const kern_weights *w, int64_t output, kerni_span inputs, float *to);
    void (*read_codes)(const kern_weights *w, int64_t output, kerni_span inputs, uint8_t *to);

    /* Reads the scale and the zero point of one of an output's groups. */
    void (*read_qparams)(const kern_weights *w, int64_t output, int64_t group, float *scale,
                         float *zero_point);
};

extern const kerni_weights_form kerni_float_form, kerni_code_form, kerni_narrow_code_form;

/* The type that the caller knows the weights by. */
static inline kern_dtype kerni_packed_type(const kern_weights *w)
{
    return w->is_unsigned ? KERN_U8 : w->type;
}

/* How many scales each output of codes has. */
static inline int64_t kerni_groups_per_output(const kern_weights *w)
{
    return w->group_size ? kerni_divide_up(w->inputs, w->group_size) : 1;
}

#endif
