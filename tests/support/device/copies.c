/* Arrays on the device, each paired with one on the host. */
#include <stdarg.h>
#include <stdio.h>

#include "device.h"

enum { VECTOR_BYTES = 16 };

/* A flat array counts as one row. */
typedef struct device_copy {
    const char *name;
    role role;
    kern_dtype type; /* to compare as */
    int64_t count, row_bytes;
    const unsigned char *host;
    int64_t host_stride;
    unsigned char *allocation;
    int64_t start, stride, bytes; /* `start` is an offset into the allocation, which is `bytes` long */
} device_copy;

static device_copy device_copies[1024];
static int device_copy_count;
static int64_t chosen_alignment;

void align_device_copies(int64_t alignment) { chosen_alignment = alignment; }

static int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

/* In the emulator a copy ends where its allocation does, so that any access past it is caught. On other
 * devices half of the copies have a margin instead, which shows stray writes. */
static void lay_out(device_copy *copy, int64_t least_alignment)
{
    static const int64_t alignments[] = {16, 16, 16, 16, 8, 4, 2, 1};
    int64_t alignment = chosen_alignment ? chosen_alignment : RANDOM_OF(alignments);
    alignment = alignment < least_alignment ? least_alignment : alignment;
    copy->start = alignment * (alignment == VECTOR_BYTES ? random_in(0, 1) : 2 * random_in(0, 3) + 1);
    const int64_t gap = random_in(0, 1) ? 0 : random_in(1, 20);
    copy->stride = round_up(copy->row_bytes + gap, random_in(0, 3) ? alignment : VECTOR_BYTES);
    const int64_t margin = !EMULATED && random_in(0, 1) ? 64 : 0;
    copy->bytes = copy->start + (copy->count - 1) * copy->stride + copy->row_bytes + margin;
}

/* Host memory of the allocation's size, filled with UNTOUCHED. */
static unsigned char *new_image(const device_copy *copy)
{
    unsigned char *image = malloc((size_t)copy->bytes);
    ck_assert_ptr_nonnull(image);
    return memset(image, UNTOUCHED, (size_t)copy->bytes);
}

static const device_copy *find_or_make(device_copy wanted, int64_t least_alignment)
{
    for (const device_copy *copy = device_copies; copy < device_copies + device_copy_count; copy++)
        if (copy->host == wanted.host && copy->role == wanted.role)
            return copy;
    ck_assert_int_lt(device_copy_count, COUNT(device_copies));
    lay_out(&wanted, least_alignment);
    unsigned char *image = new_image(&wanted);
    for (int64_t r = 0; wanted.role == INPUT && r < wanted.count; r++)
        memcpy(image + wanted.start + r * wanted.stride, wanted.host + r * wanted.host_stride,
               (size_t)wanted.row_bytes);
    void *allocation = NULL;
    ASSERT_OK(kern_alloc(device, wanted.bytes, &allocation));
    ASSERT_OK(kern_copy(device, image, allocation, wanted.bytes));
    free(image);
    wanted.allocation = allocation;
    device_copies[device_copy_count] = wanted;
    return &device_copies[device_copy_count++];
}

void *array_on_device(kern_context *ctx, role r, const char *name, kern_dtype type, const void *host,
                      int64_t n, int64_t least_alignment)
{
    if (!host || n == 0)
        return NULL;
    if (!ctx)
        return (void *)host;
    const device_copy *copy = find_or_make((device_copy){.name = name,
                                                         .role = r,
                                                         .type = type == KERN_I64 ? KERN_I32 : type,
                                                         .count = 1,
                                                         .row_bytes = n * ref_size(type),
                                                         .host = host},
                                           least_alignment);
    return copy->allocation + copy->start;
}

kern_rows rows_on_device(kern_context *ctx, role r, const char *name, kern_rows host)
{
    if (!ctx)
        return host;
    if (host.count == 0)
        return (kern_rows){host.format, NULL, 0, host.dim, 0};
    const int64_t bytes = ref_row_bytes(host.format, host.dim);
    const device_copy *copy =
        find_or_make((device_copy){.name = name,
                                   .role = r,
                                   .type = host.format <= KERN_ROW_BF16 ? (kern_dtype)host.format : KERN_U8,
                                   .count = host.count,
                                   .row_bytes = bytes,
                                   .host = host.data,
                                   .host_stride = host.stride_bytes ? host.stride_bytes : bytes},
                     1);
    return (kern_rows){host.format, copy->allocation + copy->start, host.count, host.dim,
                       copy->stride == bytes ? 0 : copy->stride};
}

static void check_device_copy(const device_copy *copy, bool check_values, const char *what)
{
    unsigned char *image = new_image(copy);
    ASSERT_OK(kern_copy(device, copy->allocation, image, copy->bytes));
    ASSERT_OK(kern_synchronize(device));
    for (int64_t r = 0; r < copy->count; r++) {
        unsigned char *row = image + copy->start + r * copy->stride;
        const unsigned char *expected = copy->host + r * copy->host_stride;
        if (check_values && memcmp(row, expected, (size_t)copy->row_bytes) != 0) {
            char where[500];
            snprintf(where, sizeof where, "%s: %s, at byte %" PRId64 " with stride %" PRId64 ", row %" PRId64,
                     what, copy->name, copy->start, copy->stride, r);
            assert_same_array(copy->type, row, expected, copy->row_bytes / ref_size(copy->type), where);
        }
        memset(row, UNTOUCHED, (size_t)copy->row_bytes);
    }
    ck_assert_msg(is_untouched(image, copy->bytes), "%s: bytes around %s, or between its rows, were written",
                  what, copy->name);
    free(image);
}

/* Frees the copies of outputs once they are checked. */
static void check_all(bool check_outputs, const char *what)
{
    int kept = 0;
    for (const device_copy *copy = device_copies; copy < device_copies + device_copy_count; copy++) {
        check_device_copy(copy, copy->role == INPUT || check_outputs, what);
        if (copy->role == INPUT)
            device_copies[kept++] = *copy;
        else
            kern_free(device, copy->allocation);
    }
    device_copy_count = kept;
}

void check_device_copies(const char *format, ...)
{
    char what[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    ck_assert_msg(kern_synchronize(device) == KERN_OK, "%s: %s", what, kern_last_error());
    check_all(true, what);
}

void check_device_copies_after_fault(const char *message) { check_all(false, message); }

void release_device_copies(void)
{
    while (device_copy_count > 0)
        kern_free(device, device_copies[--device_copy_count].allocation);
    release_guarded();
}
