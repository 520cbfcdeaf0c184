#include "quantize/clip.h"

#include "formulas/qparams.h"

/* PyTorch's search assumes 256 codes, even for a reduced range. */
enum { LEVELS = 256 };

static double total_of(kerni_histogram h)
{
    double total = 0;
    for (int32_t i = 0; i < h.bins; i++)
        total += h.counts[i];
    return total;
}

static double cube(double x) { return x * x * x; }

/* Three times the squared error, measured in bin widths, if bins [first, last] are cut into LEVELS cells and
 * each value becomes the centre of the nearest cell. Values count as spread evenly within their bin. */
static double squared_error(kerni_histogram h, int32_t first, int32_t last)
{
    const double cell = (double)(last - first + 1) / (double)LEVELS, cells_in_bin = 1 / cell,
                 whole_cell = cube(cell) / 4;
    double error = 0, before = 0;
    for (int32_t edge = 0; edge <= h.bins; edge++) {
        double at = edge - first,
               index = (double)kerni_max(0, kerni_min((int64_t)(at * cells_in_bin), LEVELS - 1));
        double integral = index * whole_cell + cube(at - (index + 0.5) * cell);
        error += edge > 0 ? h.counts[edge - 1] * (integral - before) : 0;
        before = integral;
    }
    return error;
}

/* An edge between bins, as PyTorch's f32 arithmetic finds it. */
static float edge_at(kerni_histogram h, int32_t edge)
{
    double width = kerni_narrow((double)h.max - h.min) / h.bins;
    width = width < FLT_MIN ? width : kerni_narrow(width); /* a subnormal width would be far off */
    return (float)fmin(h.min + kerni_narrow(width * edge), FLT_MAX);
}

/* One end of the range being searched for. Both ends move inward. */
typedef struct range_end {
    double quantile;
    int32_t bin;       /* where the end would be after its next move */
    double cumulative; /* the sum of the counts up to and including `bin` */
} range_end;

void kerni_clip_l2(kerni_histogram h, float *min, float *max)
{
    const double increment = 1e-5, exact_total = total_of(h), total = (float)exact_total;
    range_end low = {.quantile = 0, .bin = 0, .cumulative = h.counts[0]};
    range_end high = {.quantile = 1, .bin = h.bins - 1, .cumulative = exact_total};
    int32_t first = 0, last = h.bins - 1;
    for (double least = INFINITY; low.quantile < high.quantile;) {
        while (low.bin < last && (float)low.cumulative < (float)((low.quantile + increment) * total))
            low.cumulative += h.counts[++low.bin];
        while (high.bin > first && (float)high.cumulative > (float)((high.quantile - increment) * total))
            high.cumulative -= h.counts[high.bin--];
        /* Only the end that would drop more bins moves. */
        int32_t left = (int32_t)kerni_min(low.bin, last), right = (int32_t)kerni_max(high.bin, first);
        if (left - first > last - right) {
            low.quantile += increment;
            right = last;
        } else {
            high.quantile -= increment;
            left = first;
        }
        if (left == first && right == last)
            continue;
        double error = squared_error(h, left, right);
        if (error > least)
            break;
        least = error;
        first = left;
        last = right;
    }
    *min = edge_at(h, first);
    *max = edge_at(h, last + 1);
}

float kerni_percentile(kerni_histogram h, double percent)
{
    if (percent == 0 || percent == 100)
        return percent == 0 ? h.min : h.max;
    double wanted = total_of(h) * percent / 100, below = 0;
    int32_t bin = 0;
    while (bin < h.bins - 1 && below + h.counts[bin] < wanted)
        below += h.counts[bin++];
    double within = h.counts[bin] > wanted - below ? (wanted - below) / h.counts[bin] : 1;
    return (float)fmin(h.min + ((double)h.max - h.min) * (bin + within) / h.bins, h.max);
}
