/* The operations of transposes_simd.h and transposes_narrow.h for the scalar tier, which moves single
 * elements. */
#ifndef KERNI_CPU_VEC_TRANSPOSES_SCALAR_H
#define KERNI_CPU_VEC_TRANSPOSES_SCALAR_H

enum { TILE_BYTES = 16, SEGMENTS = 1 };

VEC_INLINE void transpose_tile(int64_t size, const char *src, int64_t src_stride, char *dst,
                               int64_t dst_stride, bool prefetch)
{
    (void)prefetch;
    transpose_plain(size, 16 / size, 16 / size, src, src_stride, dst, dst_stride);
}

VEC_INLINE void transpose_slice(int64_t size, int64_t width_bytes, const char *src, int64_t src_stride,
                                char *dst, int64_t dst_stride, bool prefetch)
{
    (void)prefetch;
    transpose_plain(size, 16 / size, width_bytes / size, src, src_stride, dst, dst_stride);
}

VEC_INLINE void transpose_tall_strip(int64_t size, int64_t patches, int64_t cols, const char *src,
                                     int64_t src_stride, char *dst, int64_t dst_stride)
{
    transpose_plain(size, patches * 16 / size, cols, src, src_stride, dst, dst_stride);
}

VEC_INLINE void transpose_wide_strip(int64_t size, int64_t rows, const char *src, int64_t src_stride,
                                     char *dst, int64_t dst_stride)
{
    transpose_plain(size, rows, 16 / size, src, src_stride, dst, dst_stride);
}

VEC_INLINE void split_tile(int64_t size, int64_t ways, const char *src, char *dst, int64_t dst_stride,
                           bool on_intel)
{
    (void)on_intel;
    transpose_plain(size, 16 / size, ways, src, ways * size, dst, dst_stride);
}

VEC_INLINE void stream_column(int64_t size, int64_t ways, const char *src, char *dst)
{
    transpose_plain(size, 16 / size, 1, src, ways * size, dst, 0);
}

VEC_INLINE void merge_tile(int64_t size, int64_t ways, const char *src, int64_t src_stride, char *dst,
                           bool stream, bool on_intel)
{
    (void)on_intel;
    (void)stream;
    transpose_plain(size, ways, 16 / size, src, src_stride, dst, ways * size);
}

#endif
