#include "core/histogram.h"

#include "core/qparams.h"

/* An old bin moves in so many equal parts, each to the new bin that holds its centre. */
enum { PARTS = 16 };

kerni_binning kerni_binning_of(float min, float max, int32_t bins)
{
    float shrink = isfinite((max - min) * (float)bins) ? 1 : 0x1p-18F;
    return (kerni_binning){shrink, min * shrink, max * shrink - min * shrink, bins};
}

static int32_t bin_of(kerni_binning b, float x)
{
    return (int32_t)kerni_min((int64_t)((x * b.shrink - b.origin) * (float)b.bins / b.width), b.bins - 1);
}

/* Evenly spaced points from `min` to `max`. */
typedef struct grid {
    double min, max, step;
    int32_t steps;
} grid;

static grid grid_of(double min, double max, int32_t steps)
{
    return (grid){min, max, kerni_narrow(kerni_narrow(max - min) / steps), steps};
}

/* Each half is measured from its own end. */
static float point(const grid *g, int32_t i)
{
    return (float)(i < (g->steps + 1) / 2 ? g->min + g->step * i : g->max - g->step * (g->steps - i));
}

static void add_in_parts(kerni_histogram from, double *to, float min, float max)
{
    const grid parts = grid_of(from.min, from.max, from.bins * PARTS), edges = grid_of(min, max, from.bins);
    const float half_part = (float)(parts.step / 2);
    int32_t bin = 0;
    float next_edge = point(&edges, 1);
    for (int32_t old = 0; old < from.bins; old++) {
        for (int32_t part = old * PARTS; from.counts[old] > 0 && part < (old + 1) * PARTS; part++) {
            float centre = point(&parts, part) + half_part;
            while (centre >= next_edge && bin < from.bins - 1)
                next_edge = point(&edges, ++bin + 1);
            to[bin] += from.counts[old] / PARTS;
        }
    }
}

void kerni_add_histogram(kerni_histogram from, double *to, float min, float max)
{
    if (from.min == min && from.max == max) {
        for (int32_t i = 0; i < from.bins; i++)
            to[i] += from.counts[i];
    } else if (from.min == from.max) {
        int32_t bin = bin_of(kerni_binning_of(min, max, from.bins), from.min);
        for (int32_t i = 0; i < from.bins; i++)
            to[bin] += from.counts[i];
    } else {
        add_in_parts(from, to, min, max);
    }
}

void kerni_widen_histogram(kern_observer *observer, float min, float max)
{
    const kerni_histogram old = kerni_histogram_of(observer);
    const size_t bytes = (size_t)old.bins * sizeof(double);
    if (observer->count == 0 || (min >= old.min && max <= old.max))
        return;
    memset(observer->spare_bins, 0, bytes);
    kerni_add_histogram(old, observer->spare_bins, min < old.min ? min : old.min,
                        max > old.max ? max : old.max);
    memcpy(observer->bins, observer->spare_bins, bytes);
}
