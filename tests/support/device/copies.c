/* Arrays on the device, each paired with one on the host. */
#include <stdarg.h>
#include <stdio.h>

#include "device.h"

enum { VECTOR_BYTES = 16 };

/* A flat array is one row. */
typedef struct device_copy {
    const char *name;
    role role;
    kern_dtype type; /* to compare as */
    int64_t count, row_bytes;
    const unsigned char *host;
    int64_t host_stride;
    unsigned char *allocation;
    int64_t start, stride, bytes; /* in the allocation, and of it */
} device_copy;

static device_copy device_copies[1024];
static int device_copy_count;
static int64_t chosen_alignment;

void align_device_copies(int64_t alignment) { chosen_alignment = alignment; }

static int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

/* A device copy ends with its allocation, where the emulator and the sanitizers catch any access. Elsewhere a
 * margin at times catches stray writes. */
static void lay_out(device_copy *t, int64_t least_alignment)
{
    static const int64_t alignments[] = {16, 16, 16, 16, 8, 4, 2, 1};
    int64_t alignment = chosen_alignment ? chosen_alignment : RANDOM_OF(alignments);
    alignment = alignment < least_alignment ? least_alignment : alignment;
    t->start = alignment * (alignment == VECTOR_BYTES ? random_in(0, 1) : 2 * random_in(0, 3) + 1);
    const int64_t gap = random_in(0, 1) ? 0 : random_in(1, 20);
    t->stride = round_up(t->row_bytes + gap, random_in(0, 3) ? alignment : VECTOR_BYTES);
    const int64_t margin = !EMULATED && random_in(0, 1) ? 64 : 0;
    t->bytes = t->start + (t->count - 1) * t->stride + t->row_bytes + margin;
}

static unsigned char *new_image(const device_copy *t)
{
    unsigned char *image = malloc((size_t)t->bytes);
    ck_assert_ptr_nonnull(image);
    return memset(image, UNTOUCHED, (size_t)t->bytes);
}

static const device_copy *find_or_make(device_copy wanted, int64_t least_alignment)
{
    for (const device_copy *t = device_copies; t < device_copies + device_copy_count; t++)
        if (t->host == wanted.host && t->role == wanted.role)
            return t;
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
    const device_copy *t = find_or_make((device_copy){.name = name,
                                                      .role = r,
                                                      .type = type == KERN_I64 ? KERN_I32 : type,
                                                      .count = 1,
                                                      .row_bytes = n * ref_size(type),
                                                      .host = host},
                                        least_alignment);
    return t->allocation + t->start;
}

kern_rows rows_on_device(kern_context *ctx, role r, const char *name, kern_rows host)
{
    if (!ctx)
        return host;
    if (host.count == 0)
        return (kern_rows){host.format, NULL, 0, host.dim, 0};
    const int64_t bytes = ref_row_bytes(host.format, host.dim);
    const device_copy *t =
        find_or_make((device_copy){.name = name,
                                   .role = r,
                                   .type = host.format <= KERN_ROW_BF16 ? (kern_dtype)host.format : KERN_U8,
                                   .count = host.count,
                                   .row_bytes = bytes,
                                   .host = host.data,
                                   .host_stride = host.stride_bytes ? host.stride_bytes : bytes},
                     1);
    return (kern_rows){host.format, t->allocation + t->start, host.count, host.dim,
                       t->stride == bytes ? 0 : t->stride};
}

static void check_device_copy(const device_copy *t, bool check_values, const char *what)
{
    unsigned char *image = new_image(t);
    ASSERT_OK(kern_copy(device, t->allocation, image, t->bytes));
    ASSERT_OK(kern_synchronize(device));
    for (int64_t r = 0; r < t->count; r++) {
        unsigned char *row = image + t->start + r * t->stride;
        const unsigned char *expected = t->host + r * t->host_stride;
        if (check_values && memcmp(row, expected, (size_t)t->row_bytes) != 0) {
            char where[500];
            snprintf(where, sizeof where, "%s: %s, at byte %" PRId64 " with stride %" PRId64 ", row %" PRId64,
                     what, t->name, t->start, t->stride, r);
            assert_same_array(t->type, row, expected, t->row_bytes / ref_size(t->type), where);
        }
        memset(row, UNTOUCHED, (size_t)t->row_bytes);
    }
    ck_assert_msg(is_untouched(image, t->bytes), "%s: bytes around %s, or between its rows, were written",
                  what, t->name);
    free(image);
}

static void check_all(bool check_outputs, const char *what)
{
    int kept = 0;
    for (const device_copy *t = device_copies; t < device_copies + device_copy_count; t++) {
        check_device_copy(t, t->role == INPUT || check_outputs, what);
        if (t->role == INPUT)
            device_copies[kept++] = *t;
        else
            kern_free(device, t->allocation);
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
