#include "profile/advisor/layer.h"

void kerni_prepare_layer(kerni_trial *trial, kerni_layer *layer, kern_weights **weights)
{
    const int64_t count = kerni_capped_product(layer->outputs, layer->inputs);
    layer->options.size = sizeof layer->options;
    layer->options.scaling = (kern_scaling){.scale = kerni_is_float(layer->type) ? 0 : 1};
    layer->options.memory = NULL; /* which was the program's own */
    layer->options.memory_bytes = 0;
    layer->values = kerni_trial_memory(trial, KERNI_ON_DEVICE, count * kerni_dtype_size(layer->type));
    layer->src =
        kerni_trial_memory(trial, KERNI_ON_DEVICE, 4 * kerni_capped_product(layer->rows, layer->inputs));
    layer->dst =
        kerni_trial_memory(trial, KERNI_ON_DEVICE, 4 * kerni_capped_product(layer->rows, layer->outputs));
    kerni_charge(trial, 2 * 4 * count); /* `*weights`, and the weights that a run may pack */
    if (kerni_is_live(trial))
        trial->status = kerni_pack_layer(trial, layer, weights);
}

kern_status kerni_pack_layer(kerni_trial *trial, const kerni_layer *layer, kern_weights **weights)
{
    return kern_weights_pack(trial->ctx, layer->type, layer->values, layer->outputs, layer->inputs, 0,
                             &layer->options, weights);
}

kern_status kerni_apply_layer(kerni_trial *trial, const kerni_layer *layer, const kern_weights *weights)
{
    const kern_linear_options options = {.size = sizeof options,
                                         .src_scaling.scale = layer->src_type == KERN_F32 ? 0 : 1};
    return kern_linear(trial->ctx, weights, layer->rows, layer->src_type, layer->src, 0, KERN_F32, layer->dst,
                       0, &options);
}
