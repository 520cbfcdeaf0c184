/* Checking a matrix argument whose stride counts elements. */
#ifndef KERNI_ENTRY_STRIDES_H
#define KERNI_ENTRY_STRIDES_H

#include "entry/arguments.h"

/* `rows` and `cols` must be valid lengths, and an element has `size` bytes. Converts `*stride` from elements,
 * or 0 for a dense matrix, to bytes. Sets `extent->bytes` to the bytes from the first element to the last. */
KERNI_INLINE kern_status kerni_check_stride(const char *name, int64_t size, int64_t rows, int64_t cols,
                                            int64_t *stride, kerni_array *extent)
{
    KERNI_REQUIRE(*stride == 0 || *stride >= cols,
                  "%s must be 0 or at least a row's %" PRId64 " elements, not %" PRId64, name, cols, *stride);
    const int64_t elements = *stride ? *stride : cols;
    KERNI_REQUIRE(kerni_product_fits(kerni_max(rows, 1), elements),
                  "%s is too large: %" PRId64 " rows at a stride of %" PRId64 " exceed 2^56 elements",
                  extent->name, rows, elements);
    extent->bytes = rows > 0 && cols > 0 ? ((rows - 1) * elements + cols) * size : 0;
    *stride = elements * size;
    return KERN_OK;
}

#endif
