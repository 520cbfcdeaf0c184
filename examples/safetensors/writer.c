/* Writes a safetensors file through a draft. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../common/draft.h"
#include "safetensors.h"

struct writer {
    const char *path;
    json_t *header;
    FILE *draft;
    int64_t data_start;
};

static void set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0)
        die("out of memory");
}

writer *writer_create(const char *path)
{
    if (!is_replaced_whole(path))
        die("cannot write %s: it is not a regular file of its own", path);
    check_output(path);
    writer *w = allocated(malloc(sizeof *w));
    *w = (writer){.path = path, .header = allocated(json_pack("{s:{}}", "__metadata__"))};
    return w;
}

void writer_set_metadata(writer *w, const char *key, const char *value)
{
    set(json_object_get(w->header, "__metadata__"), key, json_string(value));
}

/* Every tensor begins at offset 0, until writer_start() places them. */
void writer_declare(writer *w, const char *name, const char *dtype, json_t *shape, int64_t bytes)
{
    if (json_object_get(w->header, name))
        die("%s would have two tensors named '%s'", w->path, name);
    set(w->header, name,
        json_pack("{s:s, s:o, s:[iI]}", "dtype", dtype, "shape", shape, "data_offsets", 0,
                  (json_int_t)bytes));
}

/* The two data_offsets of a tensor. */
enum { BEGIN, END };

static json_t *offset_of(const json_t *entry, size_t which)
{
    return json_array_get(json_object_get(entry, "data_offsets"), which);
}

/* The widest elements go first, so that every tensor is aligned to its element size. */
static void place_tensors(writer *w)
{
    json_int_t used = 0;
    for (int width = 64; width >= 8; width /= 2) {
        const char *name;
        json_t *entry;
        json_object_foreach (w->header, name, entry) {
            if (strcmp(name, "__metadata__") == 0)
                continue;
            int bits = dtype_bits(json_string_value(json_object_get(entry, "dtype")));
            if ((bits < 8 ? 8 : bits) != width)
                continue;
            json_integer_set(offset_of(entry, BEGIN), used);
            used += json_integer_value(offset_of(entry, END));
            json_integer_set(offset_of(entry, END), used);
        }
    }
}

static void write_at(const writer *w, int64_t position, const void *data, int64_t bytes)
{
    for (int64_t done = 0; done < bytes;) {
        ssize_t written =
            pwrite(fileno(w->draft), (const char *)data + done, (size_t)(bytes - done), position + done);
        if (written <= 0)
            die("cannot write %s: %s", w->path, strerror(errno));
        done += written;
    }
}

void writer_start(writer *w)
{
    place_tensors(w);
    w->draft = draft_open(w->path);
    char *text = allocated(json_dumps(w->header, JSON_COMPACT));
    int64_t length = (int64_t)strlen(text), padded = (length + 7) / 8 * 8;
    uint64_t prefix = htole64((uint64_t)padded);
    write_at(w, 0, &prefix, SAFETENSORS_LENGTH_BYTES);
    write_at(w, SAFETENSORS_LENGTH_BYTES, text, length);
    write_at(w, SAFETENSORS_LENGTH_BYTES + length, "       ", padded - length);
    w->data_start = SAFETENSORS_LENGTH_BYTES + padded;
    free(text);
}

void writer_write(writer *w, const char *name, const void *data)
{
    const json_t *entry = json_object_get(w->header, name);
    json_int_t begin = json_integer_value(offset_of(entry, BEGIN)),
               end = json_integer_value(offset_of(entry, END));
    write_at(w, w->data_start + begin, data, end - begin);
}

void writer_finish(writer *w)
{
    draft_finish(w->draft, w->path);
    json_decref(w->header);
    free(w);
}
