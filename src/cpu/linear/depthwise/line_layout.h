/* How codes_kernel.c lays out a row of the input in scratch, as a *line*.
 *
 * A *step* is the few taps along the width that one dot product takes. An *entry* of a line is the codes of
 * one step of one window, zipped into four vectors. A *stretch* has that entry for consecutive windows. One
 * window's step is often another's earlier step, and those steps then share a stretch.
 *
 * Take 5 taps at a stride of 2, with steps of 4 taps. Window i reads the pixels from 2i on in its first step,
 * and those from 2i + 4 on in its second, which is the first step of window i + 2. So one stretch serves both
 * steps, and its entry i holds the pixels 2i to 2i + 3.
 *
 * Without stride or dilation, one window may also serve two outputs. It then is one tap longer, and has a set
 * of weights for each. That halves the entries, and is free where the last step has a tap to spare. */
#ifndef KERNI_CPU_LINEAR_DEPTHWISE_LINE_LAYOUT_H
#define KERNI_CPU_LINEAR_DEPTHWISE_LINE_LAYOUT_H

#include "cpu/linear/depthwise/kernels.h"
#include "cpu/vec/vec.h"

enum {
    TILE_PIXELS = 4,
    ENTRY_BYTES = 4 * VEC_BYTES,
    /* The lines under a window take about this much, so that they stay in L1 with the weights and the sums.
     */
    WINDOW_LINES_BYTES = 18 << 10
};

typedef struct line_layout {
    int step_taps;                      /* 2 or 4 */
    int outputs_per_window;             /* 1 or 2 */
    int64_t lines, steps;               /* a window has so many lines, of so many steps each */
    int64_t run_pixels;                 /* the most outputs that a line serves; a multiple of TILE_PIXELS */
    int64_t window_pixels, step_pixels; /* of the input, from one window or step to the next */
    /* Step i + `stretches` is in the stretch of step i, and `lag` entries later. */
    int64_t stretches, lag;
    int64_t stretch_entries, entries; /* of a stretch, and of the line */
} line_layout;

static inline int64_t common_divisor(int64_t a, int64_t b)
{
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Where a step of the first window lies in the line. */
static inline int64_t entry_of_step(const line_layout *l, int64_t step)
{
    return step % l->stretches * l->stretch_entries + step / l->stretches * l->lag;
}

/* Sets the fields that depend on `run_pixels`. */
static inline void lay_out_run(line_layout *l, int64_t run_pixels)
{
    const int64_t windows = run_pixels / l->outputs_per_window,
                  divisor = common_divisor(l->window_pixels, l->step_pixels);
    l->run_pixels = run_pixels;
    l->lag = l->step_pixels / divisor;
    l->stretches = l->lag < windows ? kerni_min(l->window_pixels / divisor, l->steps) : l->steps;
    l->stretch_entries = windows + (l->steps - 1) / l->stretches * l->lag;
    l->entries = l->stretches * l->stretch_entries;
}

static inline line_layout line_layout_of(const kerni_windows *windows, int step_taps)
{
    const kerni_axis *width = &windows->axes[KERNI_WIDTH];
    const bool serves_two = width->stride == 1 && width->dilation == 1 && width->taps % step_taps != 0;
    line_layout l = {.step_taps = step_taps,
                     .outputs_per_window = serves_two ? 2 : 1,
                     .lines = windows->taps / width->taps,
                     .steps = kerni_divide_up(width->taps, step_taps),
                     .window_pixels = serves_two ? 2 : width->stride,
                     .step_pixels = step_taps * width->dilation};
    /* A run that is shorter than two tiles spends too long on what it shares with its neighbours. */
    int64_t longest = KERNI_LONGEST_RUN;
    for (lay_out_run(&l, longest);
         longest > 2 * TILE_PIXELS && l.lines * l.entries * ENTRY_BYTES > WINDOW_LINES_BYTES && l.lines > 1;)
        lay_out_run(&l, longest -= TILE_PIXELS);
    const int64_t runs = kerni_divide_up(width->outputs, longest);
    lay_out_run(&l, kerni_round_up(kerni_divide_up(width->outputs, runs), TILE_PIXELS));
    return l;
}

#endif
