/* Reading and writing safetensors files: a 64-bit length, a JSON header of that length, then the tensors'
 * bytes with no gaps. Any failure prints a message and ends the program. */
#ifndef EXAMPLES_SAFETENSORS_H
#define EXAMPLES_SAFETENSORS_H

#include <jansson.h>
#include <stdint.h>

#include "../common/common.h"

/* The size of the header's length, with which a file starts. */
enum { SAFETENSORS_LENGTH_BYTES = 8 };

/* The bits of an element of a dtype such as "F32", or 0 if there is no such dtype. */
int dtype_bits(const char *dtype);

typedef struct tensor {
    const char *name, *dtype;
    const json_t *shape; /* an array of integers */
    int64_t offset, bytes;
    const void *data; /* at any address */
} tensor;

/* A file that is open for reading. */
typedef struct safetensors {
    tensor *tensors; /* in the order of their bytes */
    size_t count;
    const json_t *metadata; /* an object of strings, or NULL */
    json_t *header;
    void *file; /* mapped, read-only */
    size_t file_bytes;
} safetensors;

/* Maps a file and checks all of its header. */
safetensors safetensors_open(const char *path);
void safetensors_close(safetensors *st);

/* Whether replacing `path` would lose something other than the program's own earlier output. An earlier
 * output is a safetensors file whose metadata has `key`, with a value that matches the glob `pattern`. The
 * check is needed because an input is easily named where the output belongs. */
bool holds_something_else(const char *path, const char *key, const char *pattern);

/* Writing goes in three steps: declare each tensor, start the file, and write each tensor in any order. The
 * file appears under its name only once it is finished. */
typedef struct writer writer;

/* Ends the program at once if `path` could not be written later, but makes nothing on disk. draft.h says what
 * becomes of a file or link that is already at `path`. */
writer *writer_create(const char *path);
void writer_set_metadata(writer *w, const char *key, const char *value);

/* Takes over the reference to `shape`. */
void writer_declare(writer *w, const char *name, const char *dtype, json_t *shape, int64_t bytes);

void writer_start(writer *w);
void writer_write(writer *w, const char *name, const void *data);
void writer_finish(writer *w);

#endif
