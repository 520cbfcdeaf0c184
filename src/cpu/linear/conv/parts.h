/* A part is some consecutive strips whose outputs read the same channels, so that one patch serves them all.
 * Without groups, all the strips are one part.
 *
 * The stored strips serve as they are if each lies within a group, and the phase has every tap. Otherwise the
 * call derives strips in scratch. These have 16 outputs each, and hold only the phase's taps. A strip that
 * spans several groups reads the channels of them all. An output's weights for the other groups' channels are
 * then set to its zero point, so that they add nothing. */
#ifndef KERNI_CPU_LINEAR_CONV_PARTS_H
#define KERNI_CPU_LINEAR_CONV_PARTS_H

#include "cpu/linear/conv/phases.h"
#include "jobs/conv.h"

typedef struct kerni_part {
    kerni_span strips, channels;
} kerni_part;

/* Returns the part that starts with the first of `strips`, and ends with them at the latest. With groups, the
 * strips must have 16 outputs each. */
kerni_part kerni_first_part(const kerni_conv_job *job, kerni_span strips);

/* No part reads more channels than this. */
int64_t kerni_most_part_channels(const kerni_conv_job *job);

/* Where derived weights go. */
typedef struct kerni_derived_weights {
    int32_t *sums; /* like those of kern_weights, for all the outputs */
    char *strips;
    int64_t strip_bytes;
} kerni_derived_weights;

/* Derives some `strips` for a phase, and their sums. */
void kerni_derive_weights(const kerni_conv_job *job, const kerni_phase *phase, kerni_span strips,
                          const kerni_derived_weights *to);

#endif
