/* Checks that entry points of every family make. */
#ifndef KERNI_ENTRY_ARGUMENTS_H
#define KERNI_ENTRY_ARGUMENTS_H

#include "formulas/row_format.h"
#include "runtime/status.h"

#define KERNI_REQUIRE_FLOAT(type)                                                                            \
    KERNI_REQUIRE(kerni_is_float(type), "%s must be f32, f16 or bf16, not %s", #type, kerni_dtype_name(type))

#define KERNI_REQUIRE_CODE(type)                                                                             \
    KERNI_REQUIRE(kerni_is_code(type), "%s must be u8, i8 or i32, not %s", #type, kerni_dtype_name(type))

#define KERNI_REQUIRE_INDEX(type)                                                                            \
    KERNI_REQUIRE(kerni_is_index(type), "%s must be i32 or i64, not %s", #type, kerni_dtype_name(type))

enum { KERNI_MAX_PARTS = 1 << 24 }; /* tables, features, sources or blocks */

#define KERNI_REQUIRE_PARTS(n)                                                                               \
    KERNI_REQUIRE((n) >= 1 && (n) <= KERNI_MAX_PARTS, "%s must be in [1, 2^24], not %" PRId64, #n, (n))

/* For an enum whose values run from 0 to `last`. */
#define KERNI_REQUIRE_ENUM(name, value, last)                                                                \
    KERNI_REQUIRE((unsigned)(value) <= (last), "%s is unknown: %d", name, (int)(value))

/* Whether two valid lengths multiply to a valid length. */
static inline bool kerni_product_fits(int64_t a, int64_t b)
{
    int64_t product;
    return !__builtin_mul_overflow(a, b, &product) && product <= KERNI_MAX_LENGTH;
}

/* An array argument, under the name that the header gives it. */
typedef struct kerni_array {
    const char *name;
    const void *data;
    int64_t bytes;
} kerni_array;

/* An array that the caller may leave out by passing NULL. */
static inline kerni_array kerni_optional(const char *name, const void *data, int64_t bytes)
{
    return (kerni_array){name, data, data ? bytes : 0};
}

/* One unsigned comparison covers both orders of the arrays. */
static inline bool kerni_overlap(kerni_array a, kerni_array b)
{
    const uint64_t last_of_a = (uintptr_t)a.data + (uint64_t)a.bytes - 1;
    return last_of_a - (uintptr_t)b.data < (uint64_t)a.bytes + (uint64_t)b.bytes - 1 && a.bytes > 0 &&
           b.bytes > 0;
}

/* Checks that no array with bytes is NULL, and that none of the first `outputs` arrays overlaps any other. */
KERNI_INLINE kern_status kerni_check_arrays(const kerni_array *arrays, int count, int outputs)
{
    UNROLL
    for (int i = 0; i < count; i++) {
        KERNI_REQUIRE(arrays[i].data || arrays[i].bytes == 0, "%s must not be NULL", arrays[i].name);
        UNROLL
        for (int j = 0; j < outputs; j++)
            KERNI_REQUIRE(j >= i || !kerni_overlap(arrays[i], arrays[j]), "%s overlaps %s", arrays[j].name,
                          arrays[i].name);
    }
    return KERN_OK;
}

#define KERNI_REQUIRE_ARRAYS(arrays, outputs)                                                                \
    KERNI_TRY(kerni_check_arrays(arrays, KERNI_COUNT(arrays), outputs))

/* Checks a table, and replaces a stride of 0 by the length of a row. `extent` gets the bytes from its first
 * row to its last. Messages start with the name of a field. */
kern_status kerni_check_rows(kern_rows *table, kerni_array *extent);

/* The body of kerni_check_rows(), for an entry point whose whole work takes only tens of nanoseconds. */
KERNI_INLINE kern_status kerni_check_rows_inline(kern_rows *table, kerni_array *extent)
{
    KERNI_REQUIRE(kerni_is_row_format(table->format), "format is unknown: %d", (int)table->format);
    KERNI_REQUIRE(table->count >= 0, "count must not be negative: %" PRId64, table->count);
    KERNI_REQUIRE(table->dim > 0 && table->dim <= KERNI_MAX_LENGTH, "dim must be in [1, 2^56], not %" PRId64,
                  table->dim);
    const int64_t bytes = kerni_layout(table->format, table->dim).bytes;
    KERNI_REQUIRE(table->stride_bytes == 0 || table->stride_bytes >= bytes,
                  "stride_bytes must be 0 or at least a row's %" PRId64 " bytes, not %" PRId64, bytes,
                  table->stride_bytes);
    table->stride_bytes = table->stride_bytes ? table->stride_bytes : bytes;
    KERNI_REQUIRE(kerni_product_fits(table->count, table->stride_bytes),
                  "count is too large: %" PRId64 " rows of %" PRId64 " bytes exceed 2^56 bytes", table->count,
                  table->stride_bytes);
    KERNI_REQUIRE(table->data || table->count == 0, "data must not be NULL");
    extent->data = table->data;
    extent->bytes = table->count ? (table->count - 1) * table->stride_bytes + bytes : 0;
    return KERN_OK;
}

/* kerni_check_rows() for rows of f32, or also of f16 or bf16 if the call `takes_halves`. */
kern_status kerni_check_matrix(kern_rows *matrix, bool takes_halves, kerni_array *extent);

/* Copies a caller's matrix, and applies kerni_check_matrix() to the copy. `extent->name` is the argument's
 * name. */
kern_status kerni_read_matrix(const kern_rows *theirs, bool takes_halves, kern_rows *ours,
                              kerni_array *extent);

/* Checks that the matrix is `count` x `dim`. */
kern_status kerni_check_size(const char *name, const kern_rows *matrix, int64_t count, int64_t dim);

/* The part of kerni_read_sized() for a struct whose size is not ours. */
kern_status kerni_read_other_size(const char *name, const void *theirs, void *ours, size_t size);

/* A sized struct starts with its own size, so that versions of it may differ. This function copies the
 * caller's into `ours`, of `size` bytes. Fields that the caller's version lacks become 0, as do all if
 * `theirs` is NULL. Fields that ours lacks must be 0. */
KERNI_INLINE kern_status kerni_read_sized(const char *name, const void *theirs, void *ours, size_t size)
{
    if (!theirs)
        memset(ours, 0, size);
    else if (memcmp(theirs, &size, sizeof size) == 0)
        memcpy(ours, theirs, size);
    else
        return kerni_read_other_size(name, theirs, ours, size);
    return KERN_OK;
}

/* The reverse of kerni_read_sized(), for a result. The caller's size stays, and fields that ours lacks become
 * 0. */
kern_status kerni_write_sized(const char *name, const void *ours, size_t size, void *theirs);

/* Finds element `i` of a caller's array of sized structs. The size of element 0 gives the stride, so check
 * element 0 with kerni_read_sized() first. */
static inline kern_status kerni_find_sized(const char *name, const void *array, int64_t i,
                                           const void **element)
{
    const size_t size = *(const size_t *)array;
    *element = (const char *)array + (size_t)i * size;
    const size_t own_size = *(const size_t *)*element;
    KERNI_REQUIRE(own_size == size, "%s[%" PRId64 "].size is %zu, but that of %s[0] is %zu", name, i,
                  own_size, name, size);
    return KERN_OK;
}

/* A sized struct never ends in padding, where a later field would escape notice. It has `reserved`
 * instead. */
#define KERNI_REQUIRE_UNSET(name, reserved)                                                                  \
    do {                                                                                                     \
        if ((reserved) != 0)                                                                                 \
            return KERNI_FAIL(KERN_UNSUPPORTED, "%s->reserved must be 0 for kern %s", name, kern_version()); \
    } while (0)

#endif
