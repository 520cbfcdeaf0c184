#include "weight_groups.h"

#include <math.h>
#include <stdlib.h>

#include "dynamic_row.h"

static int64_t divide_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }

int64_t ref_group_count(const ref_groups *g) { return divide_up(g->inputs, g->group_size); }

static int64_t group_of(const ref_groups *g, int64_t input)
{
    return g->input_groups ? g->input_groups[input] : input / g->group_size;
}

float ref_group_weight(const ref_groups *g, int64_t output, int64_t input)
{
    const int64_t at = output * ref_group_count(g) + group_of(g, input);
    return ((float)g->codes[output * g->inputs + input] - g->zero_points[at]) * g->scales[at];
}

/* Quantizes `n` values, and returns their scale. */
static float quantize(const float *x, int64_t n, int32_t *codes)
{
    float largest = 0;
    for (int64_t i = 0; i < n; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    const float range = fmaxf(largest, 0x1p-119F);
    for (int64_t i = 0; i < n; i++)
        codes[i] = (int32_t)nearbyintf(x[i] * (127 / range));
    return largest > 0 ? range / 127 : 0;
}

/* Adds the products of one group, whose `n` values `x` belong to `inputs`. */
static void add_group(const ref_groups *g, int64_t group, const float *x, const int64_t *inputs, int64_t n,
                      float *sums)
{
    const int32_t middle = 1 << (g->bits - 1);
    int32_t codes[256];
    const float scale = quantize(x, n, codes);
    for (int64_t j = 0; j < g->outputs; j++) {
        int32_t products = 0, total = 0;
        for (int64_t i = 0; i < n; i++) {
            products += codes[i] * (g->codes[j * g->inputs + inputs[i]] - middle);
            total += codes[i];
        }
        const int64_t at = j * ref_group_count(g) + group;
        const float t = fmaf((float)middle - g->zero_points[at], (float)total, (float)products);
        sums[j] = fmaf(t * g->scales[at], scale, sums[j]);
    }
}

void ref_group_product(const ref_groups *g, const float *row, float *sums)
{
    int64_t *inputs = calloc((size_t)g->inputs, sizeof *inputs), n = 0;
    float *x = calloc((size_t)g->inputs, sizeof *x);
    bool is_finite = true;
    for (int64_t group = 0; group < ref_group_count(g); group++) {
        for (int64_t k = 0; k < g->inputs; k++) {
            if (group_of(g, k) != group)
                continue;
            is_finite &= isfinite(row[k]) != 0;
            inputs[n] = k;
            x[n++] = isfinite(row[k]) ? row[k] : 0;
        }
    }
    for (int64_t j = 0; j < g->outputs; j++)
        sums[j] = is_finite ? 0 : NAN;
    ref_dynamic_row aside = ref_find_outliers(x, n, 0x1p-110F);
    for (int64_t first = 0; first < n; first += g->group_size)
        add_group(g, first / g->group_size, x + first, inputs + first,
                  n - first < g->group_size ? n - first : g->group_size, sums);
    for (int64_t i = 0; i < aside.outliers; i++)
        for (int64_t j = 0; j < g->outputs; j++)
            sums[j] = fmaf(ref_group_weight(g, j, inputs[aside.outlier_inputs[i]]), aside.outlier_values[i],
                           sums[j]);
    ref_free_dynamic_row(&aside);
    free(inputs);
    free(x);
}

/* Sets field `i` of an array whose fields have `bits`. */
static void set_field(void *array, int32_t bits, int64_t i, int value)
{
    uint8_t *byte = (uint8_t *)array + i * bits / 8;
    const int shift = (int)(i * bits % 8), mask = (1 << bits) - 1;
    *byte = (uint8_t)((*byte & ~(mask << shift)) | (value & mask) << shift);
}

static void export_onnx(const ref_groups *g, bool with_zero_points, void *(*allocate)(int64_t),
                        kern_grouped_codes *to)
{
    const int64_t groups = ref_group_count(g), zero_point_row = to->zero_point_type
                                                                    ? groups * ref_size(to->zero_point_type)
                                                                    : divide_up(groups * g->bits, 8);
    void *codes = allocate(g->outputs * groups * g->group_size * g->bits / 8),
         *scales = allocate(g->outputs * groups * ref_size(to->scale_type));
    char *zero_points = with_zero_points ? allocate(g->outputs * zero_point_row) : NULL;
    for (int64_t j = 0; j < g->outputs; j++) {
        for (int64_t k = 0; k < g->inputs; k++)
            set_field(codes, g->bits, j * groups * g->group_size + k, g->codes[j * g->inputs + k]);
        for (int64_t group = 0, at = j * groups; group < groups; group++, at++) {
            ref_store(to->scale_type, scales, at, g->scales[at]);
            if (to->zero_point_type)
                ref_store(to->zero_point_type, zero_points, at, g->zero_points[at]);
            else if (zero_points)
                set_field(zero_points + j * zero_point_row, g->bits, group, (int)g->zero_points[at]);
        }
    }
    to->codes = codes;
    to->scales = scales;
    to->zero_points = zero_points;
}

static void export_gguf(const ref_groups *g, void *(*allocate)(int64_t), kern_grouped_codes *to)
{
    const int64_t groups = ref_group_count(g), block_bytes = g->bits == 4 ? 18 : 34;
    char *blocks = allocate(g->outputs * groups * block_bytes);
    for (int64_t j = 0; j < g->outputs; j++) {
        for (int64_t k = 0; k < g->inputs; k++) {
            char *block = blocks + (j * groups + k / 32) * block_bytes;
            const int code = g->codes[j * g->inputs + k];
            ref_store(KERN_F16, block, 0, g->scales[j * groups + k / 32]);
            if (g->bits == 4)
                set_field(block + 2, 4, k % 16 * 2 + k % 32 / 16, code);
            else
                ref_store(KERN_I8, block + 2, k % 32, code - 128);
        }
    }
    to->codes = blocks;
}

static void export_gptq(const ref_groups *g, bool with_zero_points, void *(*allocate)(int64_t),
                        kern_grouped_codes *to)
{
    const int64_t groups = ref_group_count(g), per_word = 32 / g->bits,
                  zero_point_row = 4 * divide_up(g->outputs, per_word);
    void *codes = allocate(4 * divide_up(g->inputs, per_word) * g->outputs),
         *scales = allocate(groups * g->outputs * ref_size(to->scale_type));
    char *zero_points = with_zero_points ? allocate(groups * zero_point_row) : NULL;
    for (int64_t j = 0; j < g->outputs; j++) {
        for (int64_t k = 0; k < g->inputs; k++)
            set_field(codes, g->bits, (k / per_word * g->outputs + j) * per_word + k % per_word,
                      g->codes[j * g->inputs + k]);
        for (int64_t group = 0; group < groups; group++) {
            ref_store(to->scale_type, scales, group * g->outputs + j, g->scales[j * groups + group]);
            if (zero_points)
                set_field(zero_points + group * zero_point_row, g->bits, j,
                          (int)g->zero_points[j * groups + group] - (to->format == KERN_CODES_GPTQ));
        }
    }
    to->codes = codes;
    to->scales = scales;
    to->zero_points = zero_points;
    to->input_groups = g->input_groups;
}

void ref_export_groups(const ref_groups *g, bool with_zero_points, void *(*allocate)(int64_t bytes),
                       kern_grouped_codes *to)
{
    to->bits = g->bits;
    to->outputs = g->outputs;
    to->inputs = g->inputs;
    to->group_size = g->group_size;
    if (to->format == KERN_CODES_ONNX)
        export_onnx(g, with_zero_points, allocate, to);
    else if (to->format == KERN_CODES_GGUF)
        export_gguf(g, allocate, to);
    else
        export_gptq(g, with_zero_points, allocate, to);
}
