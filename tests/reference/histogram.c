/* PyTorch's histogram observer, and its search for the range with the least squared error. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference.h"

enum { LEVELS = 256 };

static int bin_holding(const ref_histogram *h, float x)
{
    return h->min == h->max
               ? h->bins / 2
               : (int)fminf((x - h->min) * (float)h->bins / (h->max - h->min), (float)h->bins - 1);
}

/* torch.linspace(a, b, n + 1)[i] */
static float linspace(float a, float b, int n, int i)
{
    float step = (b - a) / (float)n;
    return i < (n + 1) / 2 ? fmaf(step, (float)i, a) : fmaf(-step, (float)(n - i), b);
}

static int bin_between_edges(const ref_histogram *h, float x)
{
    int bin = 0;
    for (int step = REF_MAX_BINS; step > 0; step /= 2)
        if (bin + step < h->bins && linspace(h->min, h->max, h->bins, bin + step) <= x)
            bin += step;
    return bin;
}

void ref_histogram_observe(ref_histogram *h, const float *x, int64_t n)
{
    static ref_histogram old;
    old = *h;
    for (int64_t i = 0; i < n; i++)
        if (isfinite(x[i]))
            ref_widen(x[i], &h->min, &h->max);
    if (old.min <= old.max && (h->min != old.min || h->max != old.max)) {
        memset(h->counts, 0, sizeof h->counts);
        const double old_width = ((double)old.max - old.min) / h->bins;
        const double width = ((double)h->max - h->min) / h->bins;
        const bool grew_by_under_a_bin = (width - old_width) * h->bins < width;
        for (int from = 0; grew_by_under_a_bin && from < h->bins; from++)
            for (int to = 0; to < h->bins; to++) {
                double low = fmax(old.min + from * old_width, h->min + to * width);
                double high = fmin(old.min + (from + 1) * old_width, h->min + (to + 1) * width);
                h->counts[to] += old.counts[from] * fmax(high - low, 0) / old_width;
            }
        const int parts = 16 * h->bins;
        for (int part = 0; !grew_by_under_a_bin && part < parts; part++) {
            float centre =
                linspace(old.min, old.max, parts, part) + 0.5F * ((old.max - old.min) / (float)parts);
            h->counts[old.min == old.max ? bin_holding(h, old.min) : bin_between_edges(h, centre)] +=
                old.counts[part / 16] / 16;
        }
    }
    for (int64_t i = 0; i < n; i++)
        if (isfinite(x[i]))
            h->counts[bin_holding(h, x[i])]++;
}

/* The squared error of quantizing to the bins `first` to `last`. It integrates over each piece of a bin that
 * rounds to one level. */
static double error_of(const ref_histogram *h, int first, int last)
{
    double cell = (double)(last - first + 1) / LEVELS, error = 0;
    for (int bin = 0, level = 0; bin < h->bins; bin++) {
        for (double from = bin - first, end = from + 1; from < end;) {
            while (level < LEVELS - 1 && (level + 1) * cell <= from)
                level++;
            double to = level < LEVELS - 1 ? fmin(end, (level + 1) * cell) : end;
            double a = from - (level + 0.5) * cell, b = to - (level + 0.5) * cell;
            error += h->counts[bin] * (b * b * b - a * a * a) / 3;
            from = to;
        }
    }
    return error;
}

void ref_histogram_l2(const ref_histogram *h, float *min, float *max)
{
    static float cumulative[REF_MAX_BINS];
    double sum = 0, alpha = 0, beta = 1, best = INFINITY;
    for (int i = 0; i < h->bins; i++)
        cumulative[i] = (float)(sum += h->counts[i]);
    int first = 0, last = h->bins - 1;
    while (alpha < beta) {
        int left = first, right = last;
        while (left < last && cumulative[left] < (float)((alpha + 1e-5) * (float)sum))
            left++;
        while (right > first && cumulative[right] > (float)((beta - 1e-5) * (float)sum))
            right--;
        bool from_left = left - first > last - right;
        alpha += from_left ? 1e-5 : 0;
        beta -= from_left ? 0 : 1e-5;
        if (!from_left && right == last)
            continue;
        double error = from_left ? error_of(h, left, last) : error_of(h, first, right);
        if (error > best)
            break;
        best = error;
        *(from_left ? &first : &last) = from_left ? left : right;
    }
    float width = (h->max - h->min) / (float)h->bins;
    *min = h->min + width * (float)first;
    *max = h->min + width * (float)(last + 1);
}
