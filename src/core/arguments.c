#include "core/arguments.h"

enum { LARGEST_STRUCT = 1024 };

static kern_status read_size(const char *name, const void *theirs, size_t size, size_t *their_size)
{
    memcpy(their_size, theirs, sizeof *their_size);
    KERNI_REQUIRE(*their_size > sizeof(size_t) && *their_size <= LARGEST_STRUCT &&
                      *their_size % sizeof(size_t) == 0,
                  "%s->size must be the sizeof its struct (%zu), not %zu", name, size, *their_size);
    return KERN_OK;
}

kern_status kerni_read_sized(const char *name, const void *theirs, void *ours, size_t size)
{
    size_t their_size = 0;
    if (theirs) {
        KERNI_TRY(read_size(name, theirs, size, &their_size));
        for (size_t i = size; i < their_size; i++)
            if (((const char *)theirs)[i] != 0)
                return KERNI_FAIL(KERN_UNSUPPORTED, "%s sets a field at byte %zu that kern %s does not have",
                                  name, i, kern_version());
        memcpy(ours, theirs, their_size < size ? their_size : size);
    }
    if (their_size < size)
        memset((char *)ours + their_size, 0, size - their_size);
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
