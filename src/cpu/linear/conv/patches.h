/* The patches of a block of output pixels, in the form that the microkernel reads. */
#ifndef KERNI_CPU_LINEAR_CONV_PATCHES_H
#define KERNI_CPU_LINEAR_CONV_PATCHES_H

#include "cpu/linear/conv/plan.h"
#include "runtime/arena.h"

typedef struct kerni_patch_rows {
    char *gathered, *packed; /* scratch */
    kerni_row_terms *terms;
    const char *data; /* in either scratch, or in the job's src */
    int64_t stride;
} kerni_patch_rows;

/* Some of a phase's pixels. */
typedef struct kerni_patch_block {
    kerni_phase phase;
    kerni_span rows; /* the pixels, counted from the batch's first sample */
    kerni_patch_rows codes;

    /* The rest is only for a src of f32. */
    const kerni_sample_coding *codings; /* from `first_sample` on */
    int64_t first_sample;
    bool has_remainders; /* whether any of the block's samples has */
    bool scales_late;    /* whether the block's sums take scale_sums() */
    kerni_patch_rows remainders;
    uint8_t *line;
} kerni_patch_block;

/* Returns a block that has only its scratch. */
kerni_patch_block kerni_take_patch_block(const kerni_conv_plan *plan, kerni_arena *a);

/* Makes the patches of some `channels` for the block's `rows`. */
void kerni_make_patches(const kerni_conv_plan *plan, kerni_span channels, kerni_patch_block *block);

#endif
