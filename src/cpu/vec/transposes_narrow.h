/* The transposes of transposes.h for a dense matrix with few columns, or into one. Its columns are `ways`: 2,
 * 3 or 4, or 8 if the elements have 1 or 2 bytes. AVX-512 has no transposes of 3 ways.
 *
 * Besides the shuffles of transposes_simd.h, they use these:
 *   vint_interleave     alternates all elements of a and b; vint_deinterleave undoes it
 *   vint_shuffle_bytes  picks each byte from its own segment, by an index from 0 to 15
 *   vint_select_bytes   takes a's byte where the mask's is all ones, and b's where it is 0
 */
#ifndef KERNI_CPU_VEC_TRANSPOSES_NARROW_H
#define KERNI_CPU_VEC_TRANSPOSES_NARROW_H

#include "cpu/vec/transposes_simd.h"

enum { MOST_WAYS = 8 };

/* Whether to use shuffles that pick any elements from a pair of vectors. They save a round, and Intel's cores
 * run them as fast as any. A Zen 4 is faster with the additional round of simpler shuffles. */
VEC_INLINE bool picks_from_pairs(int64_t size, bool on_intel)
{
    return SEGMENTS == 4 && (size == 8 || (size == 4 && on_intel));
}

/* ---- Three ways ----
 *
 * Three segments in a row hold each way once at each position, since 3 shares no factor with a segment's
 * length. So selecting by position separates the ways, and one shuffle puts each in order. */

#if VEC_BYTES <= 32
/* All ones where segment `part` of the three holds an element of `way`. */
VEC_INLINE vint positions_of(int64_t size, int64_t part, int64_t way)
{
    uint8_t mask[16];
    UNROLL
    for (int64_t byte = 0; byte < 16; byte++)
        mask[byte] = (16 * part + byte) / size % 3 == way ? 0xff : 0;
    return vint_load_segments((const char *)mask, 0);
}

/* Moves the elements of `way` from their positions in the three segments into their order, or `back`. */
VEC_INLINE vint order_way(int64_t size, int64_t way, vint v, bool back)
{
    uint8_t indices[16];
    UNROLL
    for (int64_t byte = 0; byte < 16; byte++) {
        const int64_t position = ((byte / size * 3 + way) * size + byte % size) % 16;
        indices[back ? position : byte] = (uint8_t)(back ? byte : position);
    }
    return vint_shuffle_bytes(v, vint_load_segments((const char *)indices, 0));
}

/* Goes from three parts to the three ways, or `back`, and leaves each element at its position. */
VEC_INLINE void select_three(int64_t size, vint v[3], bool back)
{
    const vint from[] = {v[0], v[1], v[2]};
    UNROLL
    for (int64_t to = 0; to < 3; to++) {
        v[to] = from[0];
        UNROLL
        for (int64_t i = 1; i < 3; i++)
            v[to] = vint_select_bytes(positions_of(size, back ? to : i, back ? i : to), from[i], v[to]);
    }
}
#endif

/* ---- Splitting ---- */

/* Brings each way's elements together within each segment. */
VEC_INLINE vint group_ways(int64_t size, int64_t ways, vint v)
{
    const int64_t cell = 16 / ways;
    uint8_t indices[16];
    UNROLL
    for (int64_t byte = 0; byte < 16; byte++)
        indices[byte] = (uint8_t)((byte % cell / size * ways + byte / cell) * size + byte % size);
    return vint_shuffle_bytes(v, vint_load_segments((const char *)indices, 0));
}

/* deal() for a power of two, by shuffles within segments. On AVX2 the loads cross the segments, and on
 * AVX-512 one last shuffle does. */
VEC_INLINE void deal_within_segments(int64_t size, int64_t ways, const char *src, vint *v)
{
    const int64_t cell = 16 / ways > 2 * size ? 16 / ways : size; /* grouping must save two rounds of zips */
    UNROLL
    for (int64_t i = 0; i < ways; i++) {
        v[i] =
            SEGMENTS == 2 ? vint_load_segments(src + 16 * i, 16 * ways) : vint_load_once(src + i * VEC_BYTES);
        v[i] = cell > size ? group_ways(size, ways, v[i]) : v[i];
    }
    zip_within_segments(cell, v, ways, 16 / cell);
#if VEC_BYTES == 64
    UNROLL
    for (int64_t i = 0; i < ways; i++)
        v[i] = vint_transpose_cells(ways, v[i], false);
#endif
}

/* deal() for 2 or 4 ways, by shuffles of whole vectors. */
VEC_INLINE void deal_by_halving(int64_t size, int64_t ways, const char *src, vint *v)
{
    vint x[4];
    UNROLL
    for (int64_t i = 0; i < ways; i++)
        x[i] = vint_load_once(src + i * VEC_BYTES);
#if VEC_BYTES == 64
    if (ways == 4 && size == 2) { /* picking 2-byte elements is slow, so one round does it all */
        UNROLL
        for (int first = 0; first < 4; first += 2)
            vint_deinterleave_segments(vint_pick_two_of_four_ways(x[0], x[1], first),
                                       vint_pick_two_of_four_ways(x[2], x[3], first), &v[first],
                                       &v[first + 1]);
        return;
    }
#endif
    vint_deinterleave(size, x[0], x[1], &v[0], &v[1]);
    if (ways == 4) {
        vint_deinterleave(size, x[2], x[3], &x[2], &x[3]);
        vint_deinterleave(size, v[0], x[2], &v[0], &v[2]);
        vint_deinterleave(size, v[1], x[3], &v[1], &v[3]);
    }
}

/* Loads `ways` vectors of interleaved elements, and deals element i to v[i % ways]. */
VEC_INLINE void deal(int64_t size, int64_t ways, const char *src, vint *v, bool on_intel)
{
#if VEC_BYTES <= 32
    if (ways == 3) {
        UNROLL
        for (int64_t i = 0; i < 3; i++)
            v[i] = vint_load_segments(src + 16 * i, 16 * ways);
        select_three(size, v, false);
        UNROLL
        for (int64_t i = 0; i < 3; i++)
            v[i] = order_way(size, i, v[i], false);
        return;
    }
#else
    if (ways == 2 && (size == 2 || size == 4) && !on_intel) {
        vint_deinterleave_segments(vint_deinterleave_halves(size, vint_load(src)),
                                   vint_deinterleave_halves(size, vint_load(src + VEC_BYTES)), &v[0], &v[1]);
        return;
    }
#endif
    const bool halving_is_shorter =
        SEGMENTS == 1 || (SEGMENTS == 4 && size == 2) || picks_from_pairs(size, on_intel);
    if (ways == 2 || (ways == 4 && halving_is_shorter))
        deal_by_halving(size, ways, src, v);
    else
        deal_within_segments(size, ways, src, v);
}

/* Transposes a dense matrix of `ways` columns that is a tile high. */
VEC_INLINE void split_tile(int64_t size, int64_t ways, const char *src, char *dst, int64_t dst_stride,
                           bool on_intel)
{
    vint v[MOST_WAYS];
    deal(size, ways, src, v, on_intel);
    store_rows(v, ways, dst, dst_stride, 2, false);
}

/* Like split_tile(), but streams out the first column alone. */
VEC_INLINE void stream_column(int64_t size, int64_t ways, const char *src, char *dst)
{
    vint v[MOST_WAYS];
    deal(size, ways, src, v, true); /* the other columns' picks then fall away */
    vint_stream(dst, v[0]);
}

/* ---- Merging ---- */

/* Interleaves the elements of v[0 .. ways) by shuffles within segments, and one that crosses them. */
VEC_INLINE void interleave_within_segments(int64_t size, int64_t ways, vint *v)
{
#if VEC_BYTES == 64
    UNROLL
    for (int64_t i = 0; i < ways; i++)
        v[i] = vint_transpose_cells(ways, v[i], true);
#else
    if (ways == 3) {
        UNROLL
        for (int64_t i = 0; i < 3; i++)
            v[i] = order_way(size, i, v[i], true);
        select_three(size, v, true);
    }
#endif
    if (ways != 3)
        zip_within_segments(size, v, ways, ways);
#if VEC_BYTES == 32
    vint joined[MOST_WAYS]; /* all the low segments come before the high ones */
    UNROLL
    for (int64_t i = 0; i < ways; i++)
        joined[i] =
            vint_join_segments(v[2 * i % ways], 2 * i / ways, v[(2 * i + 1) % ways], (2 * i + 1) / ways);
    UNROLL
    for (int64_t i = 0; i < ways; i++)
        v[i] = joined[i];
#endif
}

/* The reverse of split_tile(). */
VEC_INLINE void merge_tile(int64_t size, int64_t ways, const char *src, int64_t src_stride, char *dst,
                           bool stream, bool on_intel)
{
    char *from = (char *)src;
    vint v[MOST_WAYS];
    UNROLL
    for (int64_t i = 0; i < ways; i++)
        v[i] = vint_load_once(next_row(&from, src_stride, 2, i));
    if (picks_from_pairs(size, on_intel)) {
        if (ways == 4) {
            vint_interleave(size, v[0], v[2], &v[0], &v[2]);
            vint_interleave(size, v[1], v[3], &v[1], &v[3]);
            vint_interleave(size, v[2], v[3], &v[2], &v[3]);
        }
        vint_interleave(size, v[0], v[1], &v[0], &v[1]);
    } else {
        interleave_within_segments(size, ways, v);
    }
    UNROLL
    for (int64_t i = 0; i < ways; i++) {
        if (stream)
            vint_stream(dst + i * VEC_BYTES, v[i]);
        else
            vint_store(dst + i * VEC_BYTES, v[i]);
        __asm__ volatile("" ::: "memory"); /* gcc would reorder the stores, which slows them */
    }
}

#endif
