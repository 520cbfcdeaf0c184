/* A model in one safetensors file, or in the shards that an index.json names. */
#ifndef EXAMPLES_QUANTIZE_MODEL_CHECKPOINT_H
#define EXAMPLES_QUANTIZE_MODEL_CHECKPOINT_H

#include "../safetensors/safetensors.h"

typedef struct checkpoint {
    tensor *tensors; /* shard by shard */
    size_t count;
    json_t *metadata; /* of all the shards */
    safetensors *shards;
    size_t shard_count;
} checkpoint;

/* Whether the path ends in .json. */
bool names_an_index(const char *path);

checkpoint checkpoint_open(const char *path);
void checkpoint_close(checkpoint *c);

#endif
