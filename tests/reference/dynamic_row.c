#include "dynamic_row.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int by_value(const void *a, const void *b)
{
    const float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

/* Sets the scale and the steps for `x`. Returns false if `x` is too small for codes. */
static bool code(ref_dynamic_row *row, const float *x, int64_t n)
{
    float min = 0, max = 0;
    for (int64_t i = 0; i < n; i++) {
        min = fminf(min, x[i]);
        max = fmaxf(max, x[i]);
    }
    const float width = max - min, inverse = width < 0x1p-118F ? 0 : 255 / width;
    const float zero_point = nearbyintf(-min * inverse);
    row->scale = inverse == 0 ? 0 : width / 255;
    for (int64_t i = 0; i < n; i++)
        row->steps[i] = (int32_t)fminf(fmaxf(nearbyintf(x[i] * inverse), -zero_point), 255 - zero_point);
    return inverse != 0;
}

static void set_aside(ref_dynamic_row *row, float *x, int64_t i)
{
    row->outlier_inputs[row->outliers] = i;
    row->outlier_values[row->outliers++] = x[i];
    x[i] = 0;
}

static int64_t half_octaves_below(float largest, float x)
{
    const float magnitudes[] = {largest, fabsf(x)};
    int32_t bits[2];
    memcpy(bits, magnitudes, sizeof bits);
    return (int64_t)fmin(255, floor((bits[0] - bits[1]) / 0x1p22));
}

static void remove_largest(ref_dynamic_row *row, float *x, int64_t n, int64_t typical_rank, int64_t cheap)
{
    float *sorted = calloc((size_t)n, sizeof *sorted);
    for (int64_t i = 0; i < n; i++)
        sorted[i] = -fabsf(x[i]);
    qsort(sorted, (size_t)n, sizeof *sorted, by_value);
    const float largest = -sorted[0];
    const int64_t typical = half_octaves_below(largest, sorted[typical_rank - 1]),
                  first_dear = cheap < n ? half_octaves_below(largest, sorted[cheap]) : 255;
    for (int64_t i = 0; i < n; i++) {
        const int64_t level = half_octaves_below(largest, x[i]);
        if (level < typical - 8 || (level < typical - 6 && level < first_dear))
            set_aside(row, x, i);
    }
    free(sorted);
}

static float largest_of(const float *x, int64_t n)
{
    float largest = 0;
    for (int64_t i = 0; i < n; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    return largest;
}

/* Codes `x` without its outliers. */
static void code_without_outliers(ref_dynamic_row *row, float *x, int64_t n)
{
    while (code(row, x, n)) {
        int64_t nonzeros = 0;
        for (int64_t i = 0; i < n; i++)
            nonzeros += x[i] != 0;
        const int64_t cheap = 3 + n / 128,
                      typical_rank = n <= 8 || nonzeros <= cheap ? nonzeros : nonzeros / 2 + 1;
        const float largest = largest_of(x, n);
        remove_largest(row, x, n, typical_rank, cheap);
        if (half_octaves_below(largest, largest_of(x, n)) < 240)
            break;
    }
    const bool has_codes = code(row, x, n);
    for (int64_t i = 0; !has_codes && i < n; i++)
        if (x[i] != 0)
            set_aside(row, x, i);
}

static float find_offset(const ref_dynamic_row *row, const float *x, int64_t n)
{
    const int32_t *steps = row->steps;
    const int64_t samples[] = {n * 23 / 128, n * 61 / 128, n * 107 / 128};
    int64_t chosen = -1;
    for (int i = 0; i < 3 && chosen < 0; i++)
        for (int j = i + 1; j < 3; j++)
            chosen = abs(steps[samples[i]] - steps[samples[j]]) <= 7 ? samples[i] : chosen;
    if (chosen < 0 || abs(steps[chosen]) < 4)
        return 0;
    int64_t near = 0;
    for (int64_t i = 0; i < n; i++)
        near += abs(steps[i] - steps[chosen]) <= fmin(7, abs(steps[chosen]) / 4.0);
    return 2 * near > n ? x[chosen] : 0;
}

static void quantize_finite(ref_dynamic_row *row, float *x, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        x[i] /= row->unit;
    code_without_outliers(row, x, n);
    row->offset = find_offset(row, x, n);
    if (row->offset == 0)
        return;
    for (int64_t i = 0; i < n; i++)
        x[i] -= row->offset;
    for (int64_t i = 0; i < row->outliers; i++) {
        row->outlier_values[i] -= row->offset;
        x[row->outlier_inputs[i]] = 0;
    }
    code_without_outliers(row, x, n);
}

ref_dynamic_row ref_quantize_dynamic_row(const void *src, int64_t n)
{
    ref_dynamic_row row = {.unit = 1,
                           .steps = calloc((size_t)n, sizeof *row.steps),
                           .outlier_inputs = calloc((size_t)n, sizeof *row.outlier_inputs),
                           .outlier_values = calloc((size_t)n, sizeof *row.outlier_values)};
    float *x = calloc((size_t)n, sizeof *x);
    for (int64_t i = 0; i < n; i++) {
        x[i] = (float)ref_load(KERN_F32, src, i);
        if (!isfinite(x[i]))
            row.scale = NAN;
        else if (fabsf(x[i]) > 0x1p102F)
            row.unit = 0x1p26F;
    }
    if (!isnan(row.scale))
        quantize_finite(&row, x, n);
    free(x);
    return row;
}

void ref_free_dynamic_row(ref_dynamic_row *row)
{
    free(row->steps);
    free(row->outlier_inputs);
    free(row->outlier_values);
}

ref_dynamic_row ref_find_outliers(float *x, int64_t n, float least_coded)
{
    ref_dynamic_row row = {.outlier_inputs = calloc((size_t)n, sizeof *row.outlier_inputs),
                           .outlier_values = calloc((size_t)n, sizeof *row.outlier_values)};
    while (largest_of(x, n) >= least_coded) {
        const float largest = largest_of(x, n);
        int64_t nonzeros = 0;
        for (int64_t i = 0; i < n; i++)
            nonzeros += x[i] != 0;
        const int64_t cheap = 3 + n / 128;
        remove_largest(&row, x, n, n <= 8 || nonzeros <= cheap ? nonzeros : nonzeros / 2 + 1, cheap);
        if (half_octaves_below(largest, largest_of(x, n)) < 240)
            break;
    }
    const bool has_codes = largest_of(x, n) >= least_coded;
    for (int64_t i = 0; !has_codes && i < n; i++)
        if (x[i] != 0)
            set_aside(&row, x, i);
    return row;
}
