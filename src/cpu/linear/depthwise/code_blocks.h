/* What the kernels for codes share. A vector of bytes holds a block of channels. Its sums take four vectors,
 * in the zipped order of vec/zipped.h, and so do its weights and its terms. */
#ifndef KERNI_CPU_LINEAR_DEPTHWISE_CODE_BLOCKS_H
#define KERNI_CPU_LINEAR_DEPTHWISE_CODE_BLOCKS_H

#include "cpu/linear/depthwise/kernels.h"
#include "cpu/linear/depthwise/stored_taps.h"
#include "cpu/linear/output_stage.h"

/* A block as it lies in `prepared`. */
typedef struct __attribute__((may_alias)) code_block {
    column_terms terms[4];
    vint offsets[4]; /* from which the sums start */
    vint weights[];  /* as the kernel wants them */
} code_block;

/* Returns the block for the channels from the panel's `column` on. */
VEC_INLINE code_block *block_at(const kerni_depthwise_part *part, int64_t column)
{
    return (code_block *)(part->prepared + column * kerni_prepared_bytes(part->job));
}

/* Returns that block's channels. A last block overlaps the one before, so that it too can be loaded whole.
 * Only a panel that is narrower than a block has a partial one. */
VEC_INLINE kerni_span block_channels(const kerni_depthwise_part *part, int64_t column)
{
    const int64_t end = kerni_min(part->channels.begin + column + VEC_BYTES, part->channels.end);
    return (kerni_span){kerni_max(end - VEC_BYTES, part->channels.begin), end};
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

VEC_INLINE vint codes_of(const vint sums[4], const column_terms terms[4], kerni_code_limits limits)
{
    vint codes[4];
    EACH_OF_ROW (v, 4)
        codes[v] = scale_to_codes(vf32_from_i32(sums[v]), &terms[v], vf32_splat(limits.most));
    return narrow_in_order(true, codes, 4, limits);
}

/* Sets the terms and the offsets of a block of `channels`, whose codes will be multiplied as i8 or as u8. */
void VEC_KERNEL(prepare_block)(const kerni_depthwise_part *part, kerni_span channels, bool is_signed,
                               code_block *block);

/* Writes the results of a `block` of `channels` at `pixels`, but not those of channels before `first_new`.
 * `sums` has four vectors for each pixel and room for one more vector, and is overwritten. */
void VEC_KERNEL(write_block)(const kerni_depthwise_part *part, const code_block *block, kerni_span channels,
                             int64_t first_new, kerni_span pixels, vint *sums);

#endif
