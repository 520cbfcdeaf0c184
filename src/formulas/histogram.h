/* Which bin holds a value, and how counts move when the range grows. The arithmetic is PyTorch's, except
 * where the range grows by less than a bin. */
#ifndef KERNI_FORMULAS_HISTOGRAM_H
#define KERNI_FORMULAS_HISTOGRAM_H

#include "formulas/qparams.h"

typedef struct kerni_histogram {
    const double *counts;
    int32_t bins;
    float min, max;
} kerni_histogram;

/* x lies in bin (x * shrink - origin) * bins / width, rounded down, or in the last bin if that is beyond it.
 */
typedef struct kerni_binning {
    float shrink; /* 1, or a power of two that keeps a huge range from overflowing */
    float origin, width;
    int32_t bins;
} kerni_binning;

/* An old bin moves in this many equal parts, each to the new bin that holds its centre. */
enum { KERNI_BIN_PARTS = 16 };

/* Needs min < max. */
KERNI_SHARED kerni_binning kerni_binning_of(float min, float max, int32_t bins)
{
    float shrink = isfinite((max - min) * (float)bins) ? 1 : 0x1p-18F;
    return (kerni_binning){
        .shrink = shrink, .origin = min * shrink, .width = max * shrink - min * shrink, .bins = bins};
}

KERNI_SHARED int32_t kerni_bin_of(kerni_binning b, float x)
{
    return (int32_t)kerni_min((int64_t)((x * b.shrink - b.origin) * (float)b.bins / b.width), b.bins - 1);
}

/* Evenly spaced points from `min` to `max`. */
typedef struct kerni_grid {
    double min, max, spacing;
    int32_t intervals;
} kerni_grid;

KERNI_SHARED kerni_grid kerni_grid_of(double min, double max, int32_t intervals)
{
    return (kerni_grid){.min = min,
                        .max = max,
                        .spacing = kerni_narrow(kerni_narrow(max - min) / intervals),
                        .intervals = intervals};
}

/* As in torch.linspace(), each half of the points is measured from its own end. */
KERNI_SHARED float kerni_grid_point(const kerni_grid *g, int32_t i)
{
    return (float)(i < (g->intervals + 1) / 2 ? g->min + g->spacing * i
                                              : g->max - g->spacing * (g->intervals - i));
}

KERNI_SHARED void kerni_add_in_parts(kerni_histogram from, double *to, float min, float max)
{
    const kerni_grid parts = kerni_grid_of(from.min, from.max, from.bins * KERNI_BIN_PARTS),
                     edges = kerni_grid_of(min, max, from.bins);
    const float half_part = (float)(parts.spacing / 2);
    int32_t bin = 0;
    float next_edge = kerni_grid_point(&edges, 1);
    for (int32_t old = 0; old < from.bins; old++) {
        for (int32_t part = old * KERNI_BIN_PARTS; from.counts[old] > 0 && part < (old + 1) * KERNI_BIN_PARTS;
             part++) {
            float centre = kerni_grid_point(&parts, part) + half_part;
            while (centre >= next_edge && bin < from.bins - 1)
                next_edge = kerni_grid_point(&edges, ++bin + 1);
            to[bin] += from.counts[old] / (double)KERNI_BIN_PARTS;
        }
    }
}

/* Shares each old bin between the two new ones that it overlaps, for a range that grew by under a bin.
 * kerni_add_in_parts() would round such short moves away, and many lost moves would then stretch the
 * histogram. */
KERNI_SHARED void kerni_add_by_overlap(kerni_histogram from, double *to, float min, float max)
{
    const double range = (double)max - min;
    const double width = ((double)from.max - from.min) / range; /* of an old bin, in new bins */
    const double origin = ((double)from.min - min) / range * from.bins;
    for (int32_t old = 0; old < from.bins; old++) {
        const double start = origin + old * width;
        const int32_t bin = (int32_t)kerni_min((int64_t)start, from.bins - 1);
        const double beyond = bin < from.bins - 1 ? (start + width - (bin + 1)) / width : 0;
        const double moved = beyond > 0 ? from.counts[old] * (beyond < 1 ? beyond : 1) : 0;
        to[bin] += from.counts[old] - moved;
        if (moved > 0)
            to[bin + 1] += moved;
    }
}

/* Adds the counts of `from` to `to`, which has as many bins over [min, max]. That range must contain the
 * range of `from`. */
KERNI_SHARED void kerni_add_histogram(kerni_histogram from, double *to, float min, float max)
{
    if (from.min == min && from.max == max) {
        for (int32_t i = 0; i < from.bins; i++)
            to[i] += from.counts[i];
    } else if (from.min == from.max) {
        int32_t bin = kerni_bin_of(kerni_binning_of(min, max, from.bins), from.min);
        for (int32_t i = 0; i < from.bins; i++)
            to[bin] += from.counts[i];
    } else if (((double)from.max - from.min) * from.bins > ((double)max - min) * (from.bins - 1)) {
        kerni_add_by_overlap(from, to, min, max);
    } else {
        kerni_add_in_parts(from, to, min, max);
    }
}

#endif
