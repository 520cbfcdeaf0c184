/* What the kernels for codes share. A vector of bytes holds a block of channels. Its sums take four vectors,
 * in the zipped order of vec/zipped.h, and so do its weights and its terms. */
#ifndef KERNI_CPU_LINEAR_DEPTHWISE_CODE_BLOCKS_H
#define KERNI_CPU_LINEAR_DEPTHWISE_CODE_BLOCKS_H

#include "cpu/linear/depthwise/kernels.h"
#include "cpu/linear/depthwise/stored_taps.h"
#include "cpu/linear/output_stage.h"

/* The taps that one dot product takes: without an extension of the tier, and with it. */
enum { PAIRS = 2, QUADS = 4 };

KERNI_INLINE bool takes_signed_codes(int step_taps) { return step_taps == QUADS && VEC_QUADS_SIGNED; }

/* A block as it lies in `prepared`. */
typedef struct __attribute__((may_alias)) code_block {
    column_terms terms[4];
    vint offsets[4]; /* from which the sums start */
    vint weights[];  /* as the kernel wants them */
} code_block;

/* The bytes of a block with so many vectors of weights. */
KERNI_INLINE int64_t block_bytes(int64_t weights)
{
    return (int64_t)sizeof(code_block) + weights * VEC_BYTES;
}

/* Returns what to xor each code of `src` with, to make it signed or unsigned. */
KERNI_INLINE int32_t flip_to(bool is_signed, const kerni_images *src)
{
    return is_signed == (src->type == KERN_I8) ? 0 : (int32_t)0x80808080U;
}

VEC_INLINE void load_zipped_k_group(const kern_weights *w, int64_t channel, int64_t k_group, vint groups[4])
{
    EACH_OF_ROW (v, 4)
        groups[v] = load_k_group(w, channel + v * VEC_LANES, k_group);
    vint_to_zipped(groups);
}

/* Loads terms that several vectors of sums take. See vint_pin(). */
VEC_INLINE column_terms load_terms_once(const column_terms *c)
{
    return (column_terms){.factor = vf32_from_bits(vint_load_once(&c->factor)),
                          .addend = vf32_from_bits(vint_load_once(&c->addend)),
                          .addend_scale = vf32_from_bits(vint_load_once(&c->addend_scale)),
                          .late_addend = vf32_from_bits(vint_load_once(&c->late_addend))};
}

/* Sets the terms and the offsets of a block of `channels`, whose codes will be multiplied as i8 or as u8.
 * Returns the `has_plain_codes` of a kerni_output_panel. */
bool VEC_KERNEL(prepare_block)(const kerni_depthwise_part *part, kerni_span channels, bool is_signed,
                               code_block *block);

/* Writes the results of a `block` of `channels` at `pixels`, but not those of channels before `first_new`.
 * `sums` has four vectors for each pixel and room for one more vector, and is overwritten. */
void VEC_KERNEL(write_block)(const kerni_depthwise_part *part, const code_block *block, kerni_span channels,
                             int64_t first_new, kerni_span pixels, vint *sums);

#endif
