/** @file
 *  Observers, which watch batches of values and then choose quantization parameters for them.
 *
 *  An observer lives on the device of the context that created it, and works with any context on that device;
 *  another device's is KERN_INVALID_ARGUMENT.
 *  Its memory is fixed at creation. Calls that take it as `const` may run at once; others need it alone.
 *  Infinities and NaNs are counted, and otherwise skipped.
 */
#ifndef KERN_OBSERVER_H
#define KERN_OBSERVER_H

#include "quantize.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kern_observer kern_observer;

typedef enum kern_observer_kind {
    KERN_OBSERVER_MIN_MAX = 0, /**< Keeps the extremes of all batches. */
    /** Takes the first batch's extremes, then moves each by `averaging_constant` of the way to a batch's. */
    KERN_OBSERVER_MOVING_AVERAGE = 1,
    /** Keeps the extremes and a histogram between them, so that it can clip outliers. Per tensor only. */
    KERN_OBSERVER_HISTOGRAM = 2
} kern_observer_kind;

/** A field that does not apply to the kind must be 0. */
typedef struct kern_observer_options {
    size_t size;
    kern_observer_kind kind;
    int32_t bins;             /**< Of a histogram: at most 65536. 0 is 2048. */
    int64_t channels;         /**< At most 2^32. 0 is 1, which means per tensor. */
    float averaging_constant; /**< Of a moving average: in (0, 1]. 0 is 0.01. */
    int32_t reserved;         /**< 0 */
} kern_observer_options;

/** @param options  NULL for min/max per tensor.
 *  @param observer Receives the observer; untouched on failure. */
KERN_API kern_status kern_observer_create(kern_context *ctx, const kern_observer_options *options,
                                          kern_observer **observer);

/** Frees an observer, with any context that has the device and the allocator of the one that made it. A NULL
 *  observer is ignored. */
KERN_API void kern_observer_destroy(kern_context *ctx, kern_observer *observer);

/* ---- Observing. After a failure the observer is as it was. ---- */

/** Shows a batch of `n` values of a float type to an observer that has one channel. */
KERN_API kern_status kern_observe(kern_context *ctx, kern_observer *observer, kern_dtype type, const void *x,
                                  int64_t n);

/** Shows it a batch of [outer, channels, inner]. `channels` must be the observer's. */
KERN_API kern_status kern_observe_channels(kern_context *ctx, kern_observer *observer, kern_dtype type,
                                           const void *x, int64_t outer, int64_t channels, int64_t inner);

/** Adds what `other` saw to `observer`. The two must have the same options. Moving averages are averaged,
 *  each weighted by the values that its channel saw. */
KERN_API kern_status kern_observer_merge(kern_context *ctx, kern_observer *observer,
                                         const kern_observer *other);

/* ---- Results. These calls wait for the device. ---- */

/** An observer's options, spelled out, and what it has seen. Set `size` first. */
typedef struct kern_observer_info {
    size_t size;
    kern_observer_kind kind;
    int32_t bins;
    int64_t channels;
    float averaging_constant;
    int64_t count;   /**< The finite values of all channels. */
    int64_t skipped; /**< The infinities and NaNs. */
} kern_observer_info;

KERN_API kern_status kern_observer_describe(kern_context *ctx, const kern_observer *observer,
                                            kern_observer_info *info);

/** How a histogram's range is narrowed. The other kinds take only the first two, which then mean the same. */
typedef enum kern_clip_method {
    KERN_CLIP_DEFAULT = 0, /**< KERN_CLIP_L2 for a histogram. */
    KERN_CLIP_NONE = 1,
    KERN_CLIP_L2 = 2,         /**< PyTorch's search for the least squared error with 256 codes. */
    KERN_CLIP_PERCENTILES = 3 /**< Taking values to be spread evenly within each bin. */
} kern_clip_method;

/** A field that does not apply to the method must be 0. */
typedef struct kern_clip_options {
    size_t size;
    kern_clip_method method;
    double lower_percentile, upper_percentile; /**< 0 <= lower < upper <= 100. Both 0: 0.01 and 99.99. */
} kern_clip_options;

/** Gives each channel's range. If a channel has seen no finite value, this call and the next two return
 *  KERN_INVALID_ARGUMENT and name it.
 *
 *  @param clip     NULL for the defaults.
 *  @param min, max Have an entry for each channel.
 */
KERN_API kern_status kern_observer_range(kern_context *ctx, const kern_observer *observer,
                                         const kern_clip_options *clip, float *min, float *max);

/** kern_choose_qparams() for the range of an observer that has one channel. The default method here is
 *  KERN_CHOOSE_OBSERVER. */
KERN_API kern_status kern_observer_qparams(kern_context *ctx, const kern_observer *observer,
                                           const kern_clip_options *clip, kern_dtype code_type,
                                           const kern_choose_options *options, kern_qparams *params);

/** The same for each channel. */
KERN_API kern_status kern_observer_qparams_channels(kern_context *ctx, const kern_observer *observer,
                                                    const kern_clip_options *clip, kern_dtype code_type,
                                                    const kern_choose_options *options, float *scales,
                                                    int32_t *zero_points);

/* ---- Saving. The bytes are host memory, and load on any machine and in any later version. ---- */

/** The bytes that kern_observer_save() writes, which never change for one observer; -1 for NULL. */
KERN_API int64_t kern_observer_saved_bytes(const kern_observer *observer);

/** @param capacity The bytes of `dst`: at least kern_observer_saved_bytes(). */
KERN_API kern_status kern_observer_save(kern_context *ctx, const kern_observer *observer, void *dst,
                                        int64_t capacity);

/** Creates an observer from exactly the bytes that were saved. Damaged ones are KERN_INVALID_ARGUMENT, and
 *  those of a later format KERN_UNSUPPORTED. */
KERN_API kern_status kern_observer_load(kern_context *ctx, const void *src, int64_t bytes,
                                        kern_observer **observer);

#ifdef __cplusplus
}
#endif

#endif
