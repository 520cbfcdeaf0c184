/* The stored forms that kern_weights_pack() makes: floats, codes, and narrow codes. jobs/weights.h gives
 * their strips, and pack_driver.c fills them. */
#include "cpu/linear/kernels.h"
#include "formulas/qparams.h"
#include "jobs/rows.h"
#include "runtime/status.h"

KERNI_INLINE void take_strips(kern_weights *w, kerni_arena *a, int32_t strip_outputs, int32_t k_group_size)
{
    w->strip_outputs = strip_outputs;
    w->k_group_size = k_group_size;
    w->k_groups = kerni_divide_up(w->inputs, k_group_size);
    w->strip_bytes =
        kerni_spread_stride(w->k_groups * k_group_size * strip_outputs * kerni_dtype_size(w->type));
    w->strips = kerni_take(a, kerni_divide_up(w->outputs, strip_outputs), w->strip_bytes);
}

/* The first weight of the k-group that holds an output's `input`. */
static const char *k_group_at(const kern_weights *w, int64_t output, int64_t input)
{
    const int64_t place = input / w->k_group_size * w->strip_outputs + output % w->strip_outputs;
    return w->strips + output / w->strip_outputs * w->strip_bytes +
           place * w->k_group_size * kerni_dtype_size(w->type);
}

/* ---- Floats ---- */

static kern_status check_float_header(const kern_weights *w)
{
    KERNI_REQUIRE(kerni_is_float(w->type) && w->bits == 8 * kerni_dtype_size(w->type),
                  "type must be a float type of its own bits, not %s of %d", kerni_dtype_name(w->type),
                  w->bits);
    KERNI_REQUIRE(!w->scale_type && !w->group_size && !w->has_scales && !w->has_zero_points &&
                      !w->is_per_output && !w->is_unsigned,
                  "scale_type, group_size and flags must be 0 for floats");
    return KERN_OK;
}

static void lay_out_floats(kern_weights *w, kerni_arena *a) { take_strips(w, a, KERNI_STRIP_OUTPUTS, 1); }

KERNI_INLINE void gather_floats(kern_dtype type, const char *from, int64_t count, float *to)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = kerni_float_at(type, from, i * KERNI_STRIP_OUTPUTS);
}

static void read_floats(const kern_weights *w, int64_t output, kerni_span inputs, float *to)
{
    const char *from = k_group_at(w, output, inputs.begin);
    if (w->type == KERN_F32)
        gather_floats(KERN_F32, from, inputs.end - inputs.begin, to);
    else if (w->type == KERN_F16)
        gather_floats(KERN_F16, from, inputs.end - inputs.begin, to);
    else
        gather_floats(KERN_BF16, from, inputs.end - inputs.begin, to);
}

const kerni_weights_form kerni_float_form = {
    .number = 1, .check_header = check_float_header, .lay_out = lay_out_floats, .read_values = read_floats};

/* ---- Codes ---- */

static kern_status check_code_header(const kern_weights *w)
{
    KERNI_REQUIRE(
        w->type == KERN_I8 && w->bits == 8 && w->scale_type == KERN_F32 && w->group_size == 0,
        "type must be i8 of 8 bits with f32 scales and no groups, not %s of %d with %s and groups of %d",
        kerni_dtype_name(w->type), w->bits, kerni_dtype_name(w->scale_type), w->group_size);
    KERNI_REQUIRE(w->inputs <= KERNI_MOST_CODE_INPUTS,
                  "inputs must be at most %d for codes, so that no sum can wrap, not %" PRId64,
                  KERNI_MOST_CODE_INPUTS, w->inputs);
    return KERN_OK;
}

static kern_status check_narrow_header(const kern_weights *w)
{
    KERNI_REQUIRE(w->outputs <= KERNI_MOST_NARROW_OUTPUTS,
                  "outputs must be at most %d in the narrow form, not %" PRId64, KERNI_MOST_NARROW_OUTPUTS,
                  w->outputs);
    return check_code_header(w);
}

static void take_output_arrays(kern_weights *w, kerni_arena *a)
{
    w->scales = kerni_take(a, w->outputs, sizeof *w->scales);
    w->zero_points = kerni_take(a, w->outputs, sizeof *w->zero_points);
    w->sums = kerni_take(a, w->outputs, sizeof *w->sums);
}

static void lay_out_codes(kern_weights *w, kerni_arena *a)
{
    take_output_arrays(w, a);
    take_strips(w, a, KERNI_STRIP_OUTPUTS, KERNI_CODE_K_GROUP);
}

static void lay_out_narrow_codes(kern_weights *w, kerni_arena *a)
{
    take_output_arrays(w, a);
    take_strips(w, a, 1, KERNI_CODE_K_GROUP);
}

static kern_status check_output_arrays(const kern_weights *w)
{
    for (int64_t output = 0; output < w->outputs; output++) {
        const float scale = kerni_float_at(KERN_F32, w->scales, output);
        const int64_t zero_point = kerni_index_at(KERN_I32, w->zero_points, output);
        KERNI_REQUIRE(!w->has_scales || kerni_scale_is_valid(scale),
                      "scales[%" PRId64 "] must be " KERNI_SCALE_RULE ", not %g", output, scale);
        KERNI_REQUIRE(w->has_zero_points ? zero_point >= INT8_MIN && zero_point <= INT8_MAX : zero_point == 0,
                      "zero_points[%" PRId64 "] must be %s, not %" PRId64, output,
                      w->has_zero_points ? "a code of i8" : "0, as the header says", zero_point);
    }
    return KERN_OK;
}

/* Copies whole k-groups, and flips the bits of `flips` in each. */
static void gather_codes(const kern_weights *w, int64_t output, kerni_span inputs, uint32_t flips, void *to)
{
    const char *from = k_group_at(w, output, inputs.begin);
    const int64_t k_groups = kerni_divide_up(inputs.end - inputs.begin, KERNI_CODE_K_GROUP),
                  stride = w->strip_outputs;
    for (int64_t i = 0; i < k_groups; i++)
        kerni_set_index(KERN_I32, to, i, kerni_index_at(KERN_I32, from, i * stride) ^ flips);
}

static void read_codes(const kern_weights *w, int64_t output, kerni_span inputs, uint8_t *to)
{
    gather_codes(w, output, inputs, w->is_unsigned ? 0x80808080 : 0, to);
}

static void read_scaled_codes(const kern_weights *w, int64_t output, kerni_span inputs, float *to)
{
    int8_t codes[KERNI_UNPACKED_RUN] = {0};
    gather_codes(w, output, inputs, 0, codes);
    const float scale = kerni_float_at(KERN_F32, w->scales, output),
                zero_point = (float)kerni_index_at(KERN_I32, w->zero_points, output);
    VECTORIZE
    for (int64_t i = 0; i < inputs.end - inputs.begin; i++)
        to[i] = ((float)codes[i] - zero_point) * scale;
}

static void read_qparams(const kern_weights *w, int64_t output, int64_t group, float *scale,
                         float *zero_point)
{
    (void)group;
    *scale = kerni_float_at(KERN_F32, w->scales, output);
    *zero_point = (float)(kerni_index_at(KERN_I32, w->zero_points, output) + (w->is_unsigned ? 128 : 0));
}

const kerni_weights_form kerni_code_form = {.number = 2,
                                            .check_header = check_code_header,
                                            .lay_out = lay_out_codes,
                                            .check_arrays = check_output_arrays,
                                            .read_values = read_scaled_codes,
                                            .read_codes = read_codes,
                                            .read_qparams = read_qparams};

const kerni_weights_form kerni_narrow_code_form = {.number = 3,
                                                   .check_header = check_narrow_header,
                                                   .lay_out = lay_out_narrow_codes,
                                                   .check_arrays = check_output_arrays,
                                                   .read_values = read_scaled_codes,
                                                   .read_codes = read_codes,
                                                   .read_qparams = read_qparams};
