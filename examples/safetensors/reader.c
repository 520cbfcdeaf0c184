/* Maps a safetensors file, and checks its header against its size. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "safetensors.h"

/* The format's own limit. */
enum { MAX_HEADER_BYTES = 100000000 };

static void map_file(const char *path, safetensors *st)
{
    struct stat about;
    int file = open(path, O_RDONLY | O_NONBLOCK);
    if (file < 0 || fstat(file, &about) != 0)
        die("cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(about.st_mode))
        die("%s is not a regular file", path);
    if (about.st_size < SAFETENSORS_LENGTH_BYTES)
        die("%s is too short to be a safetensors file", path);
    st->file_bytes = (size_t)about.st_size;
    st->file = mmap(NULL, st->file_bytes, PROT_READ, MAP_PRIVATE, file, 0);
    if (st->file == MAP_FAILED)
        die("cannot map %s: %s", path, strerror(errno));
    close(file);
}

/* Returns where the tensors' bytes start. */
static size_t parse_header(const char *path, safetensors *st)
{
    const char *text = st->file;
    uint64_t length;
    memcpy(&length, text, sizeof length);
    length = le64toh(length);
    if (memcmp(text, "version ", 8) == 0)
        die("%s is a Git LFS pointer, not the model itself; run `git lfs pull`", path);
    if (length > MAX_HEADER_BYTES)
        die("%s is not a safetensors file: it does not start with the length of a header of up to 100 MB",
            path);
    if (length > st->file_bytes - SAFETENSORS_LENGTH_BYTES)
        die("%s is truncated: it ends within its header of %" PRIu64 " bytes", path, length);
    json_error_t error;
    st->header = json_loadb(text + SAFETENSORS_LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &error);
    if (!st->header)
        die("%s: cannot parse the header: %s", path, error.text);
    if (!json_is_object(st->header))
        die("%s: the header is not a JSON object", path);
    return SAFETENSORS_LENGTH_BYTES + length;
}

static const json_t *check_metadata(const char *path, json_t *metadata)
{
    if (json_is_null(metadata))
        return NULL;
    if (!json_is_object(metadata))
        die("%s: __metadata__ is not an object", path);
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value)
        if (!json_is_string(value))
            die("%s: the metadata '%s' is not a string", path, key);
    return metadata;
}

static tensor parse_tensor(const char *path, const char *name, json_t *entry)
{
    tensor t = {.name = name};
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &t.dtype, "shape", &t.shape,
                       "data_offsets", &begin, &end) != 0)
        die("%s: '%s' needs a dtype, a shape and two data_offsets: %s", path, name, error.text);
    int64_t bits = dtype_bits(t.dtype);
    if (bits == 0)
        die("%s: '%s' has the unknown dtype '%s'", path, name, t.dtype);
    if (!json_is_array(t.shape))
        die("%s: the shape of '%s' is not an array", path, name);
    for (size_t axis = 0; axis < json_array_size(t.shape); axis++) {
        const json_t *length = json_array_get(t.shape, axis);
        if (!json_is_integer(length) || json_integer_value(length) < 0 ||
            __builtin_mul_overflow(bits, json_integer_value(length), &bits))
            die("%s: the shape of '%s' has an impossible length at axis %zu", path, name, axis);
    }
    if (begin < 0 || end < begin || bits % 8 != 0 || end - begin != bits / 8)
        die("%s: the shape and dtype of '%s' need %.15g bytes, but its data_offsets are [%lld, %lld]", path,
            name, (double)bits / 8, begin, end);
    t.offset = begin;
    t.bytes = end - begin;
    return t;
}

static int by_position(const void *left, const void *right)
{
    const tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return a->bytes != b->bytes ? (a->bytes < b->bytes ? -1 : 1) : strcmp(a->name, b->name);
}

/* The tensors must fill the rest of the file exactly. */
static void locate_tensors(const char *path, safetensors *st, size_t start)
{
    int64_t available = (int64_t)(st->file_bytes - start), used = 0;
    qsort(st->tensors, st->count, sizeof *st->tensors, by_position);
    for (tensor *t = st->tensors; t < st->tensors + st->count; t++) {
        if (t->offset != used)
            die("%s: '%s' starts at byte %" PRId64 " of the data, but what precedes it ends at %" PRId64,
                path, t->name, t->offset, used);
        if (t->bytes > available - used)
            die("%s is truncated: '%s' lacks %" PRId64 " bytes", path, t->name,
                t->bytes - (available - used));
        t->data = (const char *)st->file + start + used;
        used += t->bytes;
    }
    if (used < available)
        die("%s has %" PRId64 " bytes after its last tensor", path, available - used);
}

safetensors safetensors_open(const char *path)
{
    safetensors st = {0};
    map_file(path, &st);
    size_t start = parse_header(path, &st);
    st.tensors = allocated(calloc(json_object_size(st.header) + 1, sizeof *st.tensors));
    const char *name;
    json_t *entry;
    json_object_foreach (st.header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            st.metadata = check_metadata(path, entry);
        else
            st.tensors[st.count++] = parse_tensor(path, name, entry);
    }
    locate_tensors(path, &st, start);
    return st;
}

bool holds_something_else(const char *path, const char *key, const char *pattern)
{
    struct stat about;
    if (stat(path, &about) != 0 || about.st_size == 0)
        return false;
    FILE *file = fopen(path, "rb");
    json_t *header = file && fseek(file, SAFETENSORS_LENGTH_BYTES, SEEK_SET) == 0
                         ? json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL)
                         : NULL;
    const char *value = json_string_value(json_object_get(json_object_get(header, "__metadata__"), key));
    const bool matches = value && fnmatch(pattern, value, 0) == 0;
    json_decref(header);
    if (file)
        fclose(file);
    return !matches;
}

void safetensors_close(safetensors *st)
{
    free(st->tensors);
    json_decref(st->header);
    munmap(st->file, st->file_bytes);
}
