/* Reading the stored weights of a depthwise convolution, with a channel in each lane. */
#ifndef KERNI_CPU_LINEAR_DEPTHWISE_STORED_TAPS_H
#define KERNI_CPU_LINEAR_DEPTHWISE_STORED_TAPS_H

#include "cpu/vec/vec.h"
#include "jobs/weights.h"

/* load_k_group() for the narrow form, and for a vector that may span two strips. */
VEC_OUTLINE vint gather_k_group(const kern_weights *w, int64_t channel, int64_t k_group)
{
    const int shift = __builtin_ctz((unsigned)w->strip_outputs);
    int32_t groups[VEC_LANES] = {0};
    for (int64_t c = channel; c < kerni_min(channel + VEC_LANES, w->outputs); c++) {
        const int64_t in_strip = (k_group << shift) + (c & (w->strip_outputs - 1));
        memcpy(&groups[c - channel], w->strips + (c >> shift) * w->strip_bytes + 4 * in_strip, 4);
    }
    return vint_load(groups);
}

/* Returns a k-group of taps in each lane, from `channel` on. Lanes past the last channel are unspecified. */
VEC_INLINE vint load_k_group(const kern_weights *w, int64_t channel, int64_t k_group)
{
    if (w->strip_outputs == 1 || channel % VEC_LANES != 0 || channel >= w->outputs)
        return gather_k_group(w, channel, k_group);
    return vint_load(w->strips + channel / KERNI_STRIP_OUTPUTS * w->strip_bytes +
                     4 * (k_group * KERNI_STRIP_OUTPUTS + channel % KERNI_STRIP_OUTPUTS));
}

/* Returns one tap of each lane's k-group, as i32. */
VEC_INLINE vint tap_of(vint k_group, int tap)
{
    return vint_shift_right(vint_shift_left(k_group, 24 - 8 * tap), 24);
}

/* Returns the zero points from `channel` on, with zeros past the last. */
VEC_INLINE vint load_zero_points(const kern_weights *w, int64_t channel)
{
    if (!w->has_zero_points || channel >= w->outputs)
        return vint_splat(0);
    return vint_load_up_to(w->zero_points + channel, 4 * (w->outputs - channel));
}

#endif
