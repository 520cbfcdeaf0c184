/* Transposes of small blocks, of elements of `size` bytes. Strides count bytes. A tile is a square whose rows
 * are TILE_BYTES, and a slice is a tile or some of its columns. A patch is a square whose rows are 16 bytes.
 * A strip is the patches along one edge of a tile. */
#ifndef KERNI_CPU_VEC_TRANSPOSES_H
#define KERNI_CPU_VEC_TRANSPOSES_H

#include "cpu/vec/vec.h"

/* One element at a time, along the longer side. */
VEC_INLINE void transpose_plain(int64_t size, int64_t rows, int64_t cols, const char *src, int64_t src_stride,
                                char *dst, int64_t dst_stride)
{
    const bool tall = rows > cols;
    const int64_t lines = tall ? cols : rows, length = tall ? rows : cols;
    for (int64_t line = 0; line < lines; line++) {
        const char *from = src + line * (tall ? size : src_stride);
        char *to = dst + line * (tall ? dst_stride : size);
        for (int64_t i = 0; i < length; i++)
            memcpy(to + i * (tall ? size : dst_stride), from + i * (tall ? src_stride : size), (size_t)size);
    }
}

#if VEC_BYTES >= 16
#include "cpu/vec/transposes_narrow.h"
#include "cpu/vec/transposes_simd.h"
#else
#include "cpu/vec/transposes_scalar.h"
#endif

#endif
