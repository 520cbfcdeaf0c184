/* The same weights, packed again and again. An occurrence includes the call that applies them, if that call
 * comes next. */
#include "profile/advisor/layer.h"

enum { FEWEST_PACKINGS = 3 };

static kern_weights_options options_of(const kerni_call *call)
{
    const kern_weights_options *options = kerni_address(call, "options");
    return options ? *options : (kern_weights_options){0};
}

static bool match(kerni_calls calls, kerni_match *m)
{
    const kerni_call *pack = calls[0];
    if (!kerni_is_call(pack, "kern_weights_pack"))
        return false;
    const kern_weights_options o = options_of(pack);
    const int64_t outputs = kerni_integer(pack, "outputs"), inputs = kerni_integer(pack, "inputs");
    m->key = KERNI_KEY((intptr_t)kerni_address(pack, "src"), (int64_t)pack->glimpse.fingerprint, outputs,
                       inputs, kerni_integer(pack, "type"), kerni_integer(pack, "stride"), o.layout,
                       o.packed_type, o.bits, o.group_size, o.is_symmetric, kerni_f32_bits(o.scaling.scale),
                       o.scaling.zero_point, (intptr_t)o.scaling.scales, (intptr_t)o.scaling.zero_points);
    const kerni_logged_weights *applied =
        calls[1] && kerni_is_call(calls[1], "kern_linear") ? kerni_address(calls[1], "weights") : NULL;
    m->span += applied && applied->outputs == outputs && applied->inputs == inputs;
    return true;
}

static bool advise(kerni_finding *f, kern_report *report)
{
    (void)report;
    kerni_say(f->problem,
              "The same %" PRId64 " x %" PRId64 " weights of %s, at 0x%" PRIxPTR ", are packed %" PRId64
              " times.",
              kerni_integer(f->latest, "outputs"), kerni_integer(f->latest, "inputs"),
              kerni_dtype_name((kern_dtype)kerni_integer(f->latest, "type")),
              (uintptr_t)kerni_address(f->latest, "src"), f->facts.occurrences);
    kerni_say(f->advice,
              "Pack them once, and keep the result: any number of calls and threads may share it.");
    f->work--; /* one packing stays */
    return f->facts.occurrences >= FEWEST_PACKINGS;
}

static void prepare(kerni_trial *trial, const kerni_finding *f, void *state)
{
    const kerni_call *pack = f->example.calls[0], *use = f->example.span > 1 ? f->example.calls[1] : NULL;
    kerni_layer *layer = state;
    layer->type = (kern_dtype)kerni_integer(pack, "type");
    layer->src_type =
        use && !kerni_is_float(layer->type) ? (kern_dtype)kerni_integer(use, "src_type") : KERN_F32;
    layer->outputs = kerni_integer(pack, "outputs");
    layer->inputs = kerni_integer(pack, "inputs");
    layer->rows = use ? kerni_integer(use, "rows") : 1;
    layer->options = options_of(pack);
    kerni_prepare_layer(trial, layer, trial->weights);
}

static kern_status run(kerni_trial *trial, void *state, bool as_advised)
{
    if (as_advised)
        return kerni_apply_layer(trial, state, trial->weights[0]);
    kern_weights *weights;
    KERNI_TRY(kerni_pack_layer(trial, state, &weights));
    const kern_status status = kerni_apply_layer(trial, state, weights);
    kern_weights_destroy(trial->ctx, weights);
    return status;
}

const kerni_pattern kerni_repeated_packing = {
    .name = "repeated_packing",
    .match = match,
    .advise = advise,
    .state_bytes = sizeof(kerni_layer),
    .prepare = prepare,
    .run = run,
};
