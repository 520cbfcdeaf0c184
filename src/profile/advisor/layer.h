/* A linear layer on scratch data, for the patterns about packed weights. */
#ifndef KERNI_PROFILE_ADVISOR_LAYER_H
#define KERNI_PROFILE_ADVISOR_LAYER_H

#include "profile/advisor/trial.h"

typedef struct kerni_layer {
    kern_dtype type, src_type;
    int64_t outputs, inputs, rows;
    kern_weights_options options; /* only the layout and the packed type are used */

    /* kerni_prepare_layer() fills in the rest. */
    const void *values, *src;
    void *dst;
} kerni_layer;

/* Makes the layer's data, and packs it into `*weights`, which is an element of the trial's `weights`. */
KERNI_COLD void kerni_prepare_layer(kerni_trial *trial, kerni_layer *layer, kern_weights **weights);

kern_status kerni_pack_layer(kerni_trial *trial, const kerni_layer *layer, kern_weights **weights);
kern_status kerni_apply_layer(kerni_trial *trial, const kerni_layer *layer, const kern_weights *weights);

#endif
