#include "checkpoint.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

bool names_an_index(const char *path) { return fnmatch("*.json", path, FNM_CASEFOLD) == 0; }

static const safetensors *add_shard(checkpoint *c, const char *path)
{
    const safetensors shard = safetensors_open(path);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)shard.metadata, key, value) {
        const json_t *earlier = json_object_get(c->metadata, key);
        if (earlier && !json_equal(earlier, value))
            die("%s disagrees with an earlier shard on the metadata '%s'", path, key);
        if (json_object_set(c->metadata, key, value) != 0)
            die("out of memory");
    }
    c->tensors = allocated(realloc(c->tensors, (c->count + shard.count + 1) * sizeof *c->tensors));
    memcpy(c->tensors + c->count, shard.tensors, shard.count * sizeof *c->tensors);
    c->count += shard.count;
    c->shards = allocated(realloc(c->shards, (c->shard_count + 1) * sizeof *c->shards));
    c->shards[c->shard_count] = shard;
    return &c->shards[c->shard_count++];
}

/* Opens a shard that lies beside the index. */
static const safetensors *add_indexed_shard(checkpoint *c, const char *index_path, const char *file)
{
    const char *slash = strrchr(index_path, '/');
    const int folder = slash ? (int)(slash + 1 - index_path) : 0;
    char *path;
    if (asprintf(&path, "%.*s%s", folder, index_path, file) < 0)
        die("out of memory");
    const safetensors *shard = add_shard(c, path);
    free(path);
    return shard;
}

typedef struct index_entry {
    const char *tensor, *file;
} index_entry;

static int by_file(const void *left, const void *right)
{
    return strcmp(((const index_entry *)left)->file, ((const index_entry *)right)->file);
}

/* The index's `weight_map` names the file of each tensor. Shards are taken in the order of their names. */
static void add_indexed_shards(checkpoint *c, const char *path)
{
    json_error_t error;
    json_t *index = json_load_file(path, JSON_REJECT_DUPLICATES, &error);
    if (!index && error.line < 0)
        die("%s", error.text);
    if (!index)
        die("%s, line %d: it is not plain JSON in UTF-8: %s", path, error.line, error.text);
    json_t *files = json_object_get(index, "weight_map"), *file;
    const size_t count = json_object_size(files);
    if (count == 0)
        die("%s is not the index of a sharded model: it has no weight_map of tensors", path);

    index_entry *entries = allocated(calloc(count, sizeof *entries)), *end = entries;
    const char *name;
    json_object_foreach (files, name, file) {
        if (!json_is_string(file))
            die("%s: the file of '%s' is not a string", path, name);
        *end++ = (index_entry){.tensor = name, .file = json_string_value(file)};
    }
    qsort(entries, count, sizeof *entries, by_file);
    const safetensors *shard = NULL;
    for (const index_entry *e = entries; e < end; e++) {
        if (e == entries || by_file(e - 1, e) != 0)
            shard = add_indexed_shard(c, path, e->file);
        if (!json_object_get(shard->header, e->tensor))
            die("%s lacks the tensor '%s', which %s puts there", e->file, e->tensor, path);
    }
    free(entries);
    json_decref(index);
}

checkpoint checkpoint_open(const char *path)
{
    checkpoint c = {.metadata = allocated(json_object())};
    if (names_an_index(path))
        add_indexed_shards(&c, path);
    else
        add_shard(&c, path);
    return c;
}

void checkpoint_close(checkpoint *c)
{
    json_decref(c->metadata);
    for (size_t i = 0; i < c->shard_count; i++)
        safetensors_close(&c->shards[i]);
    free(c->shards);
    free(c->tensors);
}
