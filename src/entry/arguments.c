/* Checks of rows, of matrices, and of structs that start with their size. */
#include "entry/arguments.h"

enum { LARGEST_STRUCT = 1024 };

kern_status kerni_check_rows(kern_rows *table, kerni_array *extent)
{
    return kerni_check_rows_inline(table, extent);
}

kern_status kerni_check_matrix(kern_rows *matrix, bool takes_halves, kerni_array *extent)
{
    KERNI_TRY(kerni_check_rows(matrix, extent));
    if (matrix->format > (takes_halves ? KERN_ROW_BF16 : KERN_ROW_F32))
        return KERNI_FAIL(KERN_UNSUPPORTED, "format must be %s, not %s",
                          takes_halves ? "f32, f16 or bf16" : "f32", kerni_traits(matrix->format)->name);
    return KERN_OK;
}

kern_status kerni_read_matrix(const kern_rows *theirs, bool takes_halves, kern_rows *ours,
                              kerni_array *extent)
{
    KERNI_REQUIRE(theirs, "%s must not be NULL", extent->name);
    *ours = *theirs;
    KERNI_TRY_AS(kerni_check_matrix(ours, takes_halves, extent), "%s->", extent->name);
    return KERN_OK;
}

kern_status kerni_check_size(const char *name, const kern_rows *matrix, int64_t count, int64_t dim)
{
    KERNI_REQUIRE(matrix->count == count && matrix->dim == dim,
                  "%s must be %" PRId64 " x %" PRId64 ", not %" PRId64 " x %" PRId64, name, count, dim,
                  matrix->count, matrix->dim);
    return KERN_OK;
}

static kern_status read_size(const char *name, const void *theirs, size_t size, size_t *their_size)
{
    memcpy(their_size, theirs, sizeof *their_size);
    KERNI_REQUIRE(*their_size > sizeof(size_t) && *their_size <= LARGEST_STRUCT &&
                      *their_size % sizeof(size_t) == 0,
                  "%s->size must be the sizeof its struct (%zu), not %zu", name, size, *their_size);
    return KERN_OK;
}

kern_status kerni_read_other_size(const char *name, const void *theirs, void *ours, size_t size)
{
    size_t their_size;
    KERNI_TRY(read_size(name, theirs, size, &their_size));
    for (size_t i = size; i < their_size; i++)
        if (((const char *)theirs)[i] != 0)
            return KERNI_FAIL(KERN_UNSUPPORTED, "%s sets a field at byte %zu that kern %s does not have",
                              name, i, kern_version());
    memset(ours, 0, size);
    memcpy(ours, theirs, their_size < size ? their_size : size);
    return KERN_OK;
}

kern_status kerni_write_sized(const char *name, const void *ours, size_t size, void *theirs)
{
    size_t their_size;
    KERNI_TRY(read_size(name, theirs, size, &their_size));
    for (size_t i = sizeof their_size; i < their_size; i++)
        ((unsigned char *)theirs)[i] = i < size ? ((const unsigned char *)ours)[i] : 0;
    return KERN_OK;
}
