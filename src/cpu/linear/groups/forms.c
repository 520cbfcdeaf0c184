/* The stored forms of weights in groups, whose layout jobs/weight_groups.h gives. */
#include <math.h>

#include "formulas/floats.h"
#include "jobs/weight_groups.h"
#include "runtime/status.h"

static kern_status check_header(const kern_weights *w)
{
    KERNI_REQUIRE(w->bits == 4 || w->bits == 8, "bits must be 4 or 8, not %d", w->bits);
    KERNI_REQUIRE(w->group_size > 0 && w->group_size <= KERNI_MOST_GROUP_SIZE &&
                      w->group_size % KERNI_GROUP_CHUNK == 0,
                  "group_size must be a multiple of 32 from 32 to 256, not %d", w->group_size);
    KERNI_REQUIRE(kerni_is_float(w->scale_type), "scale_type must be f32, f16 or bf16, not %s",
                  kerni_dtype_name(w->scale_type));
    KERNI_REQUIRE(w->zero_point_bits == 0 || w->zero_point_bits == w->bits || w->zero_point_bits == 8 ||
                      w->zero_point_bits == 32,
                  "zero_point_bits cannot be %d for codes of %d bits", w->zero_point_bits, w->bits);
    KERNI_REQUIRE(w->type == KERN_U8 && w->has_scales && w->has_zero_points == (w->zero_point_bits != 0) &&
                      !w->is_per_output && !w->is_unsigned,
                  "type and flags are not those of weights in groups");
    KERNI_REQUIRE(w->inputs <= INT32_MAX, "inputs must be below 2^31 for weights in groups, not %" PRId64,
                  w->inputs);
    return KERN_OK;
}

static void lay_out(kern_weights *w, kerni_arena *a)
{
    const int64_t headers = kerni_groups_per_output(w) * kerni_group_header_bytes(w),
                  codes = kerni_group_code_bytes(w->bits, kerni_round_up(w->inputs, KERNI_GROUP_CHUNK));
    w->strip_outputs = KERNI_STRIP_OUTPUTS;
    w->strip_bytes = kerni_round_up(kerni_group_factor_bytes(w) + headers + codes, KERNI_LINE);
    w->strips = kerni_take(a, kerni_divide_up(w->outputs, KERNI_STRIP_OUTPUTS), w->strip_bytes);
}

static void lay_out_permuted(kern_weights *w, kerni_arena *a)
{
    w->places = kerni_take(a, w->inputs, sizeof(int32_t));
    lay_out(w, a);
}

/* One output's scale, with its factor, and its zero point. */
typedef struct group_header {
    float scale, zero_point;
} group_header;

static group_header header_at(const kern_weights *w, int64_t output, int64_t offset)
{
    const char *strip = kerni_strip_of(w, output), *scales = strip + offset;
    const uint8_t *zero_points = (const uint8_t *)scales + kerni_group_scale_bytes(w);
    const int64_t lane = output % KERNI_STRIP_OUTPUTS;
    const float factor = kerni_group_factor_bytes(w) ? kerni_float_at(KERN_F32, strip, lane) : 1;
    group_header header = {.scale = kerni_float_at(w->scale_type, scales, lane) * factor,
                           .zero_point = (float)kerni_middle_code(w->bits)};
    if (w->zero_point_bits == 4)
        header.zero_point = (float)(zero_points[lane / 2] >> lane % 2 * 4 & 15);
    else if (w->zero_point_bits == 8)
        header.zero_point = (float)zero_points[lane] * kerni_zero_point_unit(w->bits);
    else if (w->zero_point_bits == 32)
        header.zero_point = kerni_float_at(KERN_F32, zero_points, lane);
    return header;
}

kern_status kerni_check_group_headers(const kern_weights *w)
{
    const int64_t groups = kerni_groups_per_output(w);
    for (int64_t output = 0; output < w->outputs; output++) {
        for (int64_t group = 0; group < groups; group++) {
            const group_header header = header_at(w, output, kerni_group_offset(w, group));
            const bool is_scale = !(fabsf(header.scale) < KERNI_GROUP_SCALE_LIMIT);
            if (is_scale || !isfinite(header.zero_point))
                return KERNI_FAIL(KERN_OUT_OF_RANGE, "%s, but output %" PRId64 " has %g for group %" PRId64,
                                  is_scale ? "scales must be finite and below 2^104"
                                           : "zero_points must be finite",
                                  output, is_scale ? header.scale : header.zero_point, group);
        }
    }
    return KERN_OK;
}

static kern_status check_arrays(const kern_weights *w)
{
    for (int64_t input = 0; w->places && input < w->inputs; input++) {
        const int64_t place = kerni_index_at(KERN_I32, w->places, input);
        KERNI_REQUIRE(place >= 0 && place < w->inputs,
                      "places[%" PRId64 "] must be below the %" PRId64 " inputs, not %" PRId64, input,
                      w->inputs, place);
    }
    return kerni_check_group_headers(w) == KERN_OK ? KERN_OK : KERN_INVALID_ARGUMENT;
}

/* How many inputs from a multiple of that number on have consecutive places in one group. */
static int64_t run_length(const kern_weights *w) { return w->places ? 1 : KERNI_GROUP_CHUNK; }

/* Reads the codes of such a run. */
static void read_run(const kern_weights *w, int64_t output, kerni_code_site site, uint8_t *to)
{
    const char *from = kerni_strip_of(w, output) + site.line + output % KERNI_STRIP_OUTPUTS * 4;
    if (w->places) {
        *to = (uint8_t)((uint32_t)kerni_index_at(KERN_I32, from, 0) >> site.shift & ((1U << w->bits) - 1));
        return;
    }
    for (int64_t quad = 0; quad < KERNI_GROUP_CHUNK / 4; quad++) {
        const uint32_t word = (uint32_t)kerni_index_at(KERN_I32, from + quad * w->bits / 8 * KERNI_LINE, 0);
        kerni_set_index(KERN_I32, to, quad, w->bits == 8 ? word : word >> quad % 2 * 4 & 0x0f0f0f0f);
    }
}

static void read_codes(const kern_weights *w, int64_t output, kerni_span inputs, uint8_t *to)
{
    for (int64_t input = inputs.begin; input < inputs.end; input += run_length(w), to += run_length(w))
        read_run(w, output, kerni_site_of_place(w, kerni_place_of_input(w, input)), to);
}

static void read_values(const kern_weights *w, int64_t output, kerni_span inputs, float *to)
{
    const int64_t length = run_length(w);
    for (int64_t input = inputs.begin; input < inputs.end; input += length, to += length) {
        const kerni_code_site site = kerni_site_of_place(w, kerni_place_of_input(w, input));
        const group_header header = header_at(w, output, site.header);
        uint8_t codes[KERNI_GROUP_CHUNK];
        read_run(w, output, site, codes);
        VECTORIZE
        for (int64_t i = 0; i < length; i++)
            to[i] = ((float)codes[i] - header.zero_point) * header.scale;
    }
}

static void read_qparams(const kern_weights *w, int64_t output, int64_t group, float *scale,
                         float *zero_point)
{
    const group_header header = header_at(w, output, kerni_group_offset(w, group));
    *scale = header.scale;
    *zero_point = header.zero_point;
}

const kerni_weights_form kerni_group_form = {.number = 4,
                                             .check_header = check_header,
                                             .lay_out = lay_out,
                                             .check_arrays = check_arrays,
                                             .read_values = read_values,
                                             .read_codes = read_codes,
                                             .read_qparams = read_qparams};

const kerni_weights_form kerni_permuted_group_form = {.number = 5,
                                                      .check_header = check_header,
                                                      .lay_out = lay_out_permuted,
                                                      .check_arrays = check_arrays,
                                                      .read_values = read_values,
                                                      .read_codes = read_codes,
                                                      .read_qparams = read_qparams};
