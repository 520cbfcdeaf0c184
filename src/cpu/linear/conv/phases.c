#include "cpu/linear/conv/phases.h"

static bool is_pointwise(const kerni_axis *axis)
{
    return axis->taps == 1 && axis->padding_before == 0 && axis->outputs == axis->length &&
           (axis->stride == 1 || axis->length == 1);
}

bool kerni_is_pointwise(const kerni_windows *windows)
{
    return is_pointwise(&windows->axes[KERNI_DEPTH]) && is_pointwise(&windows->axes[KERNI_HEIGHT]) &&
           is_pointwise(&windows->axes[KERNI_WIDTH]);
}

static kerni_axis pointwise_axis(int64_t length)
{
    return (kerni_axis){.length = length, .taps = 1, .stride = 1, .dilation = 1, .outputs = length};
}

kerni_windows kerni_with_long_lines(const kerni_windows *windows)
{
    kerni_windows w = *windows;
    kerni_axis *width = &w.axes[KERNI_WIDTH], *height = &w.axes[KERNI_HEIGHT];
    for (int turn = 1; turn < KERNI_AXES && is_pointwise(width); turn++) {
        if (is_pointwise(height))
            *width = pointwise_axis(width->length * height->length);
        else if (width->length == 1)
            *width = *height;
        else
            break;
        *height = w.axes[KERNI_DEPTH];
        w.axes[KERNI_DEPTH] = pointwise_axis(1);
    }
    w.is_transposed &= !kerni_is_pointwise(&w);
    return w;
}

static int64_t phases_along(const kerni_windows *windows, int i)
{
    return windows->is_transposed ? kerni_min(windows->axes[i].stride, windows->axes[i].outputs) : 1;
}

int64_t kerni_phase_count(const kerni_windows *windows)
{
    return phases_along(windows, KERNI_DEPTH) * phases_along(windows, KERNI_HEIGHT) *
           phases_along(windows, KERNI_WIDTH);
}

/* The greatest common divisor of an axis's stride and dilation, and a `factor` for which dilation * factor
 * equals that divisor modulo the stride. */
typedef struct common_divisor {
    int64_t divisor, factor;
} common_divisor;

static common_divisor extended_euclid(const kerni_axis *axis)
{
    common_divisor a = {.divisor = axis->stride, .factor = 0}, b = {.divisor = axis->dilation, .factor = 1};
    while (b.divisor != 0) {
        const int64_t quotient = a.divisor / b.divisor;
        const common_divisor rest = {a.divisor - quotient * b.divisor, a.factor - quotient * b.factor};
        a = b;
        b = rest;
    }
    return a;
}

int64_t kerni_most_phase_taps(const kerni_windows *windows)
{
    if (!windows->is_transposed)
        return windows->taps;
    int64_t taps = 1;
    for (const kerni_axis *axis = windows->axes; axis < windows->axes + KERNI_AXES; axis++)
        taps *= kerni_divide_up(axis->taps, axis->stride / extended_euclid(axis).divisor);
    return taps;
}

static kerni_phase_axis whole_axis(const kerni_axis *axis)
{
    return (kerni_phase_axis){.outputs = {.count = axis->outputs, .step = 1},
                              .taps = {.count = axis->taps, .step = 1},
                              .length = axis->length,
                              .origin = -axis->padding_before,
                              .stride = axis->stride,
                              .dilation = axis->dilation};
}

/* Tap k reaches output o from pixel (o + padding_before - k * dilation) / stride, if that divides. The taps
 * for which it does recur with a period. The phase takes them backwards, so that it reads pixels forwards. */
static kerni_phase_axis transposed_axis(const kerni_axis *axis, int64_t first_output)
{
    const common_divisor common = extended_euclid(axis);
    const int64_t period = axis->stride / common.divisor, place = first_output + axis->padding_before,
                  lowest_tap = (place / common.divisor % period * common.factor % period + period) % period;
    kerni_phase_axis own = {.outputs = {.count = kerni_divide_up(axis->outputs - first_output, axis->stride),
                                        .first = first_output,
                                        .step = axis->stride},
                            .length = axis->length,
                            .stride = 1,
                            .dilation = axis->dilation / common.divisor};
    if (place % common.divisor != 0 || lowest_tap >= axis->taps)
        return own;
    const int64_t count = kerni_divide_up(axis->taps - lowest_tap, period);
    own.taps =
        (kerni_progression){.count = count, .first = lowest_tap + (count - 1) * period, .step = -period};
    own.origin = (place - own.taps.first * axis->dilation) / axis->stride;
    return own;
}

kerni_phase kerni_phase_at(const kerni_windows *windows, int64_t index)
{
    kerni_phase phase = {.pixels = 1, .taps = 1};
    for (int i = KERNI_WIDTH; i >= 0; i--) {
        if (windows->is_transposed) {
            phase.axes[i] = transposed_axis(&windows->axes[i], index % phases_along(windows, i));
            index /= phases_along(windows, i);
        } else {
            phase.axes[i] = whole_axis(&windows->axes[i]);
        }
        phase.pixels *= phase.axes[i].outputs.count;
        phase.taps *= phase.axes[i].taps.count;
    }
    return phase;
}

int64_t kerni_layer_tap(const kerni_windows *windows, const kerni_phase *phase, int64_t tap)
{
    int64_t place = 0, inner = 1;
    for (int i = KERNI_WIDTH; i >= 0; i--) {
        const kerni_progression taps = phase->axes[i].taps;
        place += (taps.first + tap % taps.count * taps.step) * inner;
        tap /= taps.count;
        inner *= windows->axes[i].taps;
    }
    return place;
}

kerni_progression kerni_layer_pixels(const kerni_windows *windows, const kerni_phase *phase,
                                     kerni_span pixels)
{
    const int64_t count = pixels.end - pixels.begin;
    if (phase->pixels == windows->output_pixels)
        return (kerni_progression){.count = count, .first = pixels.begin, .step = 1};
    int64_t place = 0, inner = 1, rest = pixels.begin;
    for (int i = KERNI_WIDTH; i >= 0; i--) {
        const kerni_progression outputs = phase->axes[i].outputs;
        place += (outputs.first + rest % outputs.count * outputs.step) * inner;
        rest /= outputs.count;
        inner *= windows->axes[i].outputs;
    }
    const kerni_progression line = phase->axes[KERNI_WIDTH].outputs;
    return (kerni_progression){.count = kerni_min(count, line.count - pixels.begin % line.count),
                               .first = rest * inner + place,
                               .step = line.count > 1 ? line.step : 1};
}

/* The taps of an `output` that lie within the axis. The span is empty or reversed if there are none. */
static kerni_span taps_inside(const kerni_phase_axis *axis, int64_t output)
{
    const int64_t first = axis->origin + output * axis->stride;
    if (first >= 0 && first + (axis->taps.count - 1) * axis->dilation < axis->length)
        return (kerni_span){0, axis->taps.count};
    return (kerni_span){
        kerni_divide_up(kerni_max(-first, 0), axis->dilation),
        kerni_min(kerni_divide_up(kerni_max(axis->length - first, 0), axis->dilation), axis->taps.count)};
}

static kerni_span unpadded_taps_of_line(const kerni_phase *phase, int64_t line)
{
    const kerni_phase_axis *depth = &phase->axes[KERNI_DEPTH], *height = &phase->axes[KERNI_HEIGHT];
    const kerni_span planes = taps_inside(depth, line / height->outputs.count % depth->outputs.count),
                     rows = taps_inside(height, line % height->outputs.count);
    if (planes.begin >= planes.end || rows.begin >= rows.end)
        return (kerni_span){0, 0};
    const int64_t row_taps = phase->axes[KERNI_WIDTH].taps.count;
    return (kerni_span){(planes.begin * height->taps.count + rows.begin) * row_taps,
                        ((planes.end - 1) * height->taps.count + rows.end) * row_taps};
}

int64_t kerni_find_unpadded_taps(const kerni_phase *phase, kerni_span pixels, kerni_span *taps)
{
    const int64_t width = phase->axes[KERNI_WIDTH].outputs.count;
    int64_t line = pixels.begin / width;
    *taps = unpadded_taps_of_line(phase, line);
    for (line++; line * width < pixels.end; line++) {
        const kerni_span next = unpadded_taps_of_line(phase, line);
        if (next.begin != taps->begin || next.end != taps->end)
            return line * width;
    }
    return pixels.end;
}
