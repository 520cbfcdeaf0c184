#include "cpu/transpose/drivers.h"
#include "entry/strides.h"
#include "kern/matrix.h"
#include "profile/logged_call.h"

/* A matrix argument, in bytes. */
typedef struct matrix {
    kerni_array extent; /* from its first element to its last */
    int64_t rows, width, stride;
} matrix;

/* Compares row by row, because two blocks of one larger matrix can interleave without touching. */
static bool share_an_element(const matrix *a, const matrix *b)
{
    int64_t begin = (int64_t)((uintptr_t)a->extent.data - (uintptr_t)b->extent.data);
    for (int64_t row = 0; row < a->rows; row++, begin += a->stride) {
        /* The first row of b that ends after this row of a begins. */
        int64_t next = begin < b->width ? 0 : (begin - b->width) / b->stride + 1;
        if (next < b->rows && next * b->stride < begin + a->width)
            return true;
    }
    return false;
}

/* Checks the arguments one by one, and names the first that is wrong. */
KERNI_NOINLINE kern_status check_and_transpose(kern_context *ctx, size_t element_size, int64_t rows,
                                               int64_t cols, const void *src, int64_t src_stride, void *dst,
                                               int64_t dst_stride)
{
    KERNI_REQUIRE(element_size == 1 || element_size == 2 || element_size == 4 || element_size == 8,
                  "element_size must be 1, 2, 4 or 8, not %zu", element_size);
    KERNI_REQUIRE_LENGTH(rows);
    KERNI_REQUIRE_LENGTH(cols);
    const int64_t size = (int64_t)element_size;
    matrix from = {
        .extent = {.name = "src", .data = src}, .rows = rows, .width = cols * size, .stride = src_stride};
    matrix to = {
        .extent = {.name = "dst", .data = dst}, .rows = cols, .width = rows * size, .stride = dst_stride};
    KERNI_TRY(kerni_check_stride("src_stride", size, rows, cols, &from.stride, &from.extent));
    KERNI_TRY(kerni_check_stride("dst_stride", size, cols, rows, &to.stride, &to.extent));
    if (rows == 0 || cols == 0)
        return KERN_OK;
    KERNI_REQUIRE(src && dst, "%s must not be NULL", src ? "dst" : "src");
    KERNI_REQUIRE(!kerni_overlap(from.extent, to.extent) ||
                      !(rows < cols ? share_an_element(&from, &to) : share_an_element(&to, &from)),
                  "dst overlaps src");
    const kerni_transpose_job job = {.element_size = size,
                                     .rows = rows,
                                     .cols = cols,
                                     .src = src,
                                     .dst = dst,
                                     .src_stride_bytes = from.stride,
                                     .dst_stride_bytes = to.stride};
    return KERNI_KERNEL(ctx, transpose)(ctx, &job);
}

/* Whether the matrices are not empty, lie apart, and are so small that no product can overflow. Such a job
 * passes every check of check_and_transpose(). The strides count elements, and 0 does not mean dense here. */
KERNI_INLINE bool is_plainly_right(uint64_t size, uint64_t rows, uint64_t cols, const void *src,
                                   uint64_t src_stride, const void *dst, uint64_t dst_stride)
{
    enum { SIDE_BITS = 26 };
    if ((size - 1) >> 3 || size & (size - 1) || !src || !dst)
        return false;
    if (((rows - 1) | (cols - 1) | (src_stride - cols) | (dst_stride - rows)) >> SIDE_BITS)
        return false;
    const uintptr_t distance = (uintptr_t)dst - (uintptr_t)src;
    return distance >= rows * src_stride * size && -distance >= cols * dst_stride * size;
}

kern_status kern_transpose(kern_context *ctx, size_t element_size, int64_t rows, int64_t cols,
                           const void *src, int64_t src_stride, void *dst, int64_t dst_stride)
{
    KERNI_LOG(kern_transpose, ctx, element_size, rows, cols, src, src_stride, dst, dst_stride);
    const int64_t from_stride = src_stride ? src_stride : cols, to_stride = dst_stride ? dst_stride : rows;
    if (__builtin_expect(!is_plainly_right(element_size, rows, cols, src, from_stride, dst, to_stride), 0))
        return check_and_transpose(ctx, element_size, rows, cols, src, src_stride, dst, dst_stride);
    const int64_t size = (int64_t)element_size;
    const kerni_transpose_job job = {.element_size = size,
                                     .rows = rows,
                                     .cols = cols,
                                     .src = src,
                                     .dst = dst,
                                     .src_stride_bytes = from_stride * size,
                                     .dst_stride_bytes = to_stride * size};
    return KERNI_KERNEL(ctx, transpose)(ctx, &job);
}
