/* A min/max, and then a quantize of the same data with the parameters for that range. */
#include <stdlib.h>

#include "profile/advisor/trial.h"

typedef struct tensor {
    kern_dtype type, code_type;
    int64_t outer, channels, inner;
    bool per_channel;
    void *src, *dst;
    float *min, *max, *scales;
    int32_t *zero_points;
} tensor;

/* The shape in a call that works per tensor or per channel. */
static tensor tensor_of(const kerni_call *call)
{
    const int64_t channels = kerni_integer(call, "channels");
    return (tensor){.outer = channels ? kerni_integer(call, "outer") : 1,
                    .channels = channels ? channels : 1,
                    .inner = kerni_integer(call, channels ? "inner" : "n"),
                    .per_channel = channels > 0};
}

/* Whether the dynamic call could choose about the parameters that were given. A host's own formula may differ
 * in the last digits. */
static bool fits_range(const kerni_call *range, const kerni_call *quantize)
{
    const kern_qparams *given = kerni_address(quantize, "params");
    static const struct {
        kern_choose_method method;
        kern_scheme scheme;
    } choices[] = {{KERN_CHOOSE_FBGEMM, KERN_AFFINE},
                   {KERN_CHOOSE_OBSERVER, KERN_AFFINE},
                   {KERN_CHOOSE_FBGEMM, KERN_SYMMETRIC},
                   {KERN_CHOOSE_OBSERVER, KERN_SYMMETRIC}};
    for (int i = 0; i < KERNI_COUNT(choices); i++) {
        const kern_choose_options options = {.size = sizeof options,
                                             .method = choices[i].method,
                                             .scheme = choices[i].scheme,
                                             .qmin = given->qmin,
                                             .qmax = given->qmax};
        kern_qparams chosen;
        if (kern_choose_qparams(range->glimpse.min, range->glimpse.max,
                                (kern_dtype)kerni_integer(quantize, "dst_type"), &options,
                                &chosen) == KERN_OK &&
            fabsf(chosen.scale - given->scale) <= 1e-4F * given->scale &&
            llabs((int64_t)chosen.zero_point - given->zero_point) <= 1)
            return true;
    }
    return false;
}

/* On a GPU the log never sees the range, so it is enough that the host waited for it. */
static bool match(kerni_calls calls, kerni_match *m)
{
    const kerni_call *range = calls[0], *next;
    if (!kerni_is_call(range, "kern_min_max") && !kerni_is_call(range, "kern_min_max_channels"))
        return false;
    const void *scales = NULL;
    bool waits = false;
    for (; (next = calls[m->span]); m->span++) {
        if (kerni_is_call(next, "kern_synchronize"))
            waits = true;
        else if (kerni_is_call(next, "kern_choose_qparams_channels") &&
                 kerni_address(next, "min") == kerni_address(range, "min") &&
                 kerni_address(next, "max") == kerni_address(range, "max"))
            scales = kerni_address(next, "scales");
        else if (!kerni_is_call(next, "kern_copy") || kerni_address(next, "dst") == kerni_address(range, "x"))
            break;
    }
    if (!next || kerni_address(next, "src") != kerni_address(range, "x"))
        return false;
    const tensor t = tensor_of(range), same = tensor_of(next);
    const int64_t type = kerni_integer(range, "type"), elements = t.outer * t.channels * t.inner;
    if (kerni_integer(next, "src_type") != type || t.outer != same.outer || t.channels != same.channels ||
        t.inner != same.inner)
        return false;
    m->span++;
    m->work = (double)elements;
    m->key = KERNI_KEY(type, kerni_integer(next, "dst_type"), same.per_channel, t.outer > 1,
                       kerni_bit_width(t.channels), kerni_bit_width(elements));
    if (kerni_is_call(next, "kern_quantize_channels"))
        return scales && ((const kern_channel_qparams *)kerni_address(next, "params"))->scales == scales;
    return kerni_is_call(next, "kern_quantize") && !t.per_channel &&
           (range->device == KERNI_CPU ? fits_range(range, next) : waits);
}

static const kerni_call *quantize_of(const kerni_finding *f) { return f->example.calls[f->example.span - 1]; }

static bool advise(kerni_finding *f, kern_report *report)
{
    (void)report;
    const bool per_channel = tensor_of(quantize_of(f)).per_channel;
    kerni_say(f->problem, "%s() is followed by %s() of the same %" PRId64 " values.",
              f->example.calls[0]->signature->name, quantize_of(f)->signature->name,
              (int64_t)f->example.work);
    kerni_say(f->advice, "%s kern_quantize_dynamic%s() instead.",
              per_channel || f->facts.device == KERNI_CPU ? "Call"
                                                          : "If the parameters come from that range, call",
              per_channel ? "_channels" : "");
    return true;
}

static void prepare(kerni_trial *trial, const kerni_finding *f, void *state)
{
    tensor *t = state;
    *t = tensor_of(quantize_of(f));
    t->type = (kern_dtype)kerni_integer(quantize_of(f), "src_type");
    t->code_type = (kern_dtype)kerni_integer(quantize_of(f), "dst_type");
    const int64_t elements = t->outer * t->channels * t->inner;
    t->src = kerni_trial_memory(trial, KERNI_ON_DEVICE, elements * kerni_dtype_size(t->type));
    t->dst = kerni_trial_memory(trial, KERNI_ON_DEVICE, elements * kerni_dtype_size(t->code_type));
    t->min = kerni_trial_memory(trial, KERNI_ON_DEVICE, 4 * 4 * t->channels); /* and the next three arrays */
    if (!t->min)
        return;
    t->max = t->min + t->channels;
    t->scales = t->max + t->channels;
    t->zero_points = (int32_t *)(t->scales + t->channels);
}

static kern_status run(kerni_trial *trial, void *state, bool as_advised)
{
    const tensor *t = state;
    kern_context *ctx = trial->ctx;
    if (as_advised)
        return kern_quantize_dynamic_channels(ctx, t->type, t->src, t->code_type, t->dst, t->outer,
                                              t->channels, t->inner, NULL, t->scales, t->zero_points);
    KERNI_TRY(kern_min_max_channels(ctx, t->type, t->src, t->outer, t->channels, t->inner, t->min, t->max));
    if (t->per_channel) {
        KERNI_TRY(kern_choose_qparams_channels(ctx, t->min, t->max, t->channels, t->code_type, NULL,
                                               t->scales, t->zero_points));
        return kern_quantize_channels(
            ctx, t->type, t->src, t->code_type, t->dst, t->outer, t->channels, t->inner,
            &(kern_channel_qparams){.scales = t->scales, .zero_points = t->zero_points});
    }
    float range[2];
    kern_qparams params;
    KERNI_TRY(kern_copy(ctx, t->min, range, sizeof range));
    KERNI_TRY(kern_synchronize(ctx));
    KERNI_TRY(kern_choose_qparams(range[0], range[1], t->code_type, NULL, &params));
    return kern_quantize(ctx, t->type, t->src, t->code_type, t->dst, t->inner, &params);
}

const kerni_pattern kerni_range_then_quantize = {
    .name = "range_then_quantize",
    .match = match,
    .advise = advise,
    .state_bytes = sizeof(tensor),
    .prepare = prepare,
    .run = run,
};
