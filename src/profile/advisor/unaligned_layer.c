/* Packed weights of f16, bf16 or i8 whose dimensions do not fill whole tiles. A batch may have any number of
 * rows. */
#include "profile/advisor/layer.h"

static int64_t multiple_for(kern_dtype type) { return type == KERN_I8 ? 16 : type == KERN_F32 ? 1 : 8; }

static bool match(kerni_calls calls, kerni_match *m)
{
    if (!kerni_is_call(calls[0], "kern_linear"))
        return false;
    const kerni_logged_weights *w = kerni_address(calls[0], "weights");
    const int64_t rows = kerni_integer(calls[0], "rows");
    m->key = KERNI_KEY(w->outputs, w->inputs, w->packed_type, kerni_integer(calls[0], "src_type"));
    m->work = (double)rows;
    return !w->group_size && (w->outputs | w->inputs) % multiple_for(w->packed_type) != 0;
}

static bool advise(kerni_finding *f, kern_report *report)
{
    (void)report;
    const kerni_logged_weights *w = kerni_address(f->latest, "weights");
    const int64_t multiple = multiple_for(w->packed_type);
    kerni_say(f->problem,
              "kern_linear() applies %" PRId64 " x %" PRId64
              " weights of %s, which are not both multiples of %" PRId64 ".",
              w->outputs, w->inputs, kerni_dtype_name(w->packed_type), multiple);
    kerni_say(f->advice, "Pad the layer with zeros to %" PRId64 " x %" PRId64 ".",
              kerni_round_up(w->outputs, multiple), kerni_round_up(w->inputs, multiple));
    return true;
}

static void prepare(kerni_trial *trial, const kerni_finding *f, void *state)
{
    const kerni_call *call = f->example.calls[0];
    const kerni_logged_weights *w = kerni_address(call, "weights");
    for (int as_advised = 0; as_advised < KERNI_WAYS; as_advised++) {
        const int64_t multiple = as_advised ? multiple_for(w->packed_type) : 1;
        kerni_layer *layer = (kerni_layer *)state + as_advised;
        layer->type = w->packed_type;
        layer->src_type = (kern_dtype)kerni_integer(call, "src_type");
        layer->outputs = kerni_round_up(w->outputs, multiple);
        layer->inputs = kerni_round_up(w->inputs, multiple);
        layer->rows = kerni_integer(call, "rows");
        kerni_prepare_layer(trial, layer, &trial->weights[as_advised]);
    }
}

static kern_status run(kerni_trial *trial, void *state, bool as_advised)
{
    return kerni_apply_layer(trial, (const kerni_layer *)state + as_advised, trial->weights[as_advised]);
}

const kerni_pattern kerni_unaligned_layer = {
    .name = "unaligned_layer",
    .match = match,
    .advise = advise,
    .state_bytes = KERNI_WAYS * sizeof(kerni_layer),
    .prepare = prepare,
    .run = run,
};
