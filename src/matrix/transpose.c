#include "core/arguments.h"
#include "core/log.h"
#include "cpu/transpose/drivers.h"
#include "kern/matrix.h"

/* A matrix argument that is not empty, in bytes. */
typedef struct matrix {
    kerni_array extent; /* from its first element to its last */
    int64_t rows, width, stride;
} matrix;

KERNI_INLINE kern_status check_matrix(const char *name, const void *data, int64_t size, int64_t rows,
                                      int64_t cols, int64_t stride, matrix *m)
{
    KERNI_REQUIRE(data, "%s must not be NULL", name);
    stride = stride ? stride : cols;
    KERNI_REQUIRE(kerni_product_fits(rows, stride),
                  "%s is too large: %" PRId64 " rows at a stride of %" PRId64 " exceed 2^56 elements", name,
                  rows, stride);
    *m = (matrix){{name, data, ((rows - 1) * stride + cols) * size}, rows, cols * size, stride * size};
    return KERN_OK;
}

/* Exact, since blocks of one larger matrix can interleave without touching. */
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

kern_status kern_transpose(kern_context *ctx, size_t element_size, int64_t rows, int64_t cols,
                           const void *src, int64_t src_stride, void *dst, int64_t dst_stride)
{
    KERNI_LOG(kern_transpose, ctx, element_size, rows, cols, src, src_stride, dst, dst_stride);
    KERNI_REQUIRE(element_size == 1 || element_size == 2 || element_size == 4 || element_size == 8,
                  "element_size must be 1, 2, 4 or 8, not %zu", element_size);
    KERNI_REQUIRE_LENGTH(rows);
    KERNI_REQUIRE_LENGTH(cols);
    KERNI_REQUIRE(src_stride == 0 || src_stride >= cols,
                  "src_stride must be 0 or at least cols (%" PRId64 "), not %" PRId64, cols, src_stride);
    KERNI_REQUIRE(dst_stride == 0 || dst_stride >= rows,
                  "dst_stride must be 0 or at least rows (%" PRId64 "), not %" PRId64, rows, dst_stride);
    if (rows == 0 || cols == 0)
        return KERN_OK;

    int64_t size = (int64_t)element_size;
    matrix from, to;
    KERNI_TRY(check_matrix("src", src, size, rows, cols, src_stride, &from));
    KERNI_TRY(check_matrix("dst", dst, size, cols, rows, dst_stride, &to));
    KERNI_REQUIRE(!kerni_overlap(from.extent, to.extent) ||
                      !(rows < cols ? share_an_element(&from, &to) : share_an_element(&to, &from)),
                  "dst overlaps src");
    return KERNI_KERNEL(ctx, transpose)(
        ctx, &(kerni_transpose_job){size, rows, cols, src, dst, from.stride, to.stride});
}
