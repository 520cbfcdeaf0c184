/* The range that an observer has found, and the parameters for it. */
#include "profile/logged_call.h"
#include "quantize/checks.h"
#include "quantize/clip.h"
#include "quantize/observer_memory.h"

static kern_status check_clip(kern_observer_kind kind, const kern_clip_options *theirs,
                              kern_clip_options *clip)
{
    KERNI_TRY(kerni_read_sized("clip", theirs, clip, sizeof *clip));
    KERNI_REQUIRE_ENUM("clip->method", clip->method, KERN_CLIP_PERCENTILES);
    if (clip->method == KERN_CLIP_DEFAULT)
        clip->method = kind == KERN_OBSERVER_HISTOGRAM ? KERN_CLIP_L2 : KERN_CLIP_NONE;
    KERNI_REQUIRE(kind == KERN_OBSERVER_HISTOGRAM || clip->method == KERN_CLIP_NONE,
                  "clip->method needs an observer of KERN_OBSERVER_HISTOGRAM");

    double lower = clip->lower_percentile, upper = clip->upper_percentile;
    if (lower == 0 && upper == 0) {
        clip->lower_percentile = 0.01;
        clip->upper_percentile = 99.99;
        return KERN_OK;
    }
    KERNI_REQUIRE(clip->method == KERN_CLIP_PERCENTILES,
                  "clip->lower_percentile and upper_percentile are only for KERN_CLIP_PERCENTILES");
    KERNI_REQUIRE(lower >= 0 && lower < upper && upper <= 100,
                  "clip->lower_percentile and upper_percentile must be a range within [0, 100], not [%g, %g]",
                  lower, upper);
    return KERN_OK;
}

/* Each channel's range. `min` and `max` point to the observer's own arrays, or to a histogram's clipped
 * range. */
typedef struct found_ranges {
    const float *min, *max;
    float clipped_min, clipped_max;
} found_ranges;

static kern_status find_ranges(const kern_observer *observer, const kern_clip_options *options,
                               found_ranges *found)
{
    kern_clip_options clip;
    KERNI_TRY(check_clip(observer->options.kind, options, &clip));

    KERNI_REQUIRE(observer->count > 0, "observer has seen no finite value (and %" PRId64 " others)",
                  observer->skipped);
    for (int64_t channel = 0; channel < observer->options.channels; channel++)
        KERNI_REQUIRE(observer->seen.counts[channel] > 0,
                      "observer has seen no finite value in channel %" PRId64, channel);
    if (clip.method == KERN_CLIP_NONE) {
        found->min = observer->seen.min;
        found->max = observer->seen.max;
        return KERN_OK;
    }
    const kerni_histogram histogram = kerni_histogram_of(observer);
    if (clip.method == KERN_CLIP_L2) {
        kerni_clip_l2(histogram, &found->clipped_min, &found->clipped_max);
    } else {
        found->clipped_min = kerni_percentile(histogram, clip.lower_percentile);
        found->clipped_max = kerni_percentile(histogram, clip.upper_percentile);
    }
    found->min = &found->clipped_min;
    found->max = &found->clipped_max;
    return KERN_OK;
}

static kern_status copy_pair(kern_context *ctx, const void *first, void *first_to, const void *second,
                             void *second_to, int64_t bytes)
{
    KERNI_TRY(kerni_copy_now(ctx, first, first_to, bytes));
    return kerni_copy_now(ctx, second, second_to, bytes);
}

kern_status kern_observer_range(kern_context *ctx, const kern_observer *observer,
                                const kern_clip_options *clip, float *min, float *max)
{
    KERNI_LOG(kern_observer_range, ctx, observer, clip, min, max);
    KERNI_REQUIRE(observer, "observer must not be NULL");
    const int64_t bytes = observer->options.channels * 4;
    const kerni_array arrays[] = {{"min", min, bytes}, {"max", max, bytes}};
    KERNI_REQUIRE_ARRAYS(arrays, 2);
    kerni_observer_view view;
    KERNI_TRY(kerni_observer_open(ctx, observer, &view));
    found_ranges found;
    kern_status status = find_ranges(view.state, clip, &found);
    status = status == KERN_OK ? copy_pair(ctx, found.min, min, found.max, max, bytes) : status;
    kerni_observer_close(view);
    return status;
}

/* Chooses each channel's scale and zero point, and stores the range of codes and the rounding in `codes`. */
static kern_status choose(const kern_observer *observer, const kern_clip_options *clip, kern_dtype code_type,
                          const kern_choose_options *options, kern_qparams *codes, float *scales,
                          int32_t *zero_points)
{
    KERNI_REQUIRE_CODE(code_type);
    kerni_choice choice;
    KERNI_TRY(kerni_check_choice(code_type, options, KERN_CHOOSE_OBSERVER, &choice, codes));
    found_ranges found = {0};
    KERNI_TRY(find_ranges(observer, clip, &found));
    for (int64_t i = 0; i < observer->options.channels; i++)
        if (!kerni_choose(&choice, found.min[i], found.max[i], &scales[i], &zero_points[i]))
            return KERNI_FAIL(KERN_OUT_OF_RANGE,
                              "channel %" PRId64
                              " of observer spans [%g, %g], whose scale overflows with the codes [%d, %d]",
                              i, found.min[i], found.max[i], choice.qmin, choice.qmax);
    return KERN_OK;
}

kern_status kern_observer_qparams(kern_context *ctx, const kern_observer *observer,
                                  const kern_clip_options *clip, kern_dtype code_type,
                                  const kern_choose_options *options, kern_qparams *params)
{
    KERNI_LOG(kern_observer_qparams, ctx, observer, clip, code_type, options, params);
    KERNI_REQUIRE(observer && params, "observer and params must not be NULL");
    KERNI_REQUIRE(observer->options.channels == 1,
                  "observer has %" PRId64 " channels, and so needs kern_observer_qparams_channels",
                  observer->options.channels);
    kern_qparams chosen;
    kerni_observer_view view;
    KERNI_TRY(kerni_observer_open(ctx, observer, &view));
    kern_status status =
        choose(view.state, clip, code_type, options, &chosen, &chosen.scale, &chosen.zero_point);
    kerni_observer_close(view);
    if (status == KERN_OK)
        *params = chosen;
    return status;
}

kern_status kern_observer_qparams_channels(kern_context *ctx, const kern_observer *observer,
                                           const kern_clip_options *clip, kern_dtype code_type,
                                           const kern_choose_options *options, float *scales,
                                           int32_t *zero_points)
{
    KERNI_LOG(kern_observer_qparams_channels, ctx, observer, clip, code_type, options, scales, zero_points);
    KERNI_REQUIRE(observer, "observer must not be NULL");
    const int64_t bytes = observer->options.channels * 4;
    const kerni_array arrays[] = {{"scales", scales, bytes}, {"zero_points", zero_points, bytes}};
    KERNI_REQUIRE_ARRAYS(arrays, 2);
    kern_qparams codes;
    kerni_observer_view view;
    KERNI_TRY(kerni_observer_open(ctx, observer, &view));
    if (!view.copy)
        return choose(observer, clip, code_type, options, &codes, scales, zero_points);
    /* The outputs lie on the GPU. The results wait for their transfer in the copy's working arrays. */
    const kerni_ranges room = view.copy->batch;
    kern_status status =
        choose(view.copy, clip, code_type, options, &codes, room.min, (int32_t *)room.counts);
    status = status == KERN_OK ? copy_pair(ctx, room.min, scales, room.counts, zero_points, bytes) : status;
    kerni_observer_close(view);
    return status;
}
