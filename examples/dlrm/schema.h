/* Turns the rows of a click log into a model's batches. */
#ifndef DLRM_SCHEMA_H
#define DLRM_SCHEMA_H

#include "log.h"
#include "model.h"

typedef struct feature {
    const char *name;       /* of its column */
    const uint64_t *tokens; /* ascending hashes: token i has row i of the table; other tokens have no row */
    int64_t token_count;
} feature;

/* What a model reads from a log. It is in the host's memory. */
typedef struct schema {
    int64_t numbers, tables;
    feature *features; /* the numbers, then the tables */
} schema;

/* A schema of every column but the label, in the order of their names, with the tokens of the first `rows`
 * rows. */
schema schema_of(device *d, const click_log *log, int64_t rows);

/* The width of a batch's numbers. If there are none, a 0 stands in. */
static inline int64_t schema_width(const schema *s) { return s->numbers ? s->numbers : 1; }

/* Copies rows of a log to the device, a batch at a time. */
typedef struct feeder {
    device *device;
    const schema *schema;
    const log_column *labels, **columns; /* one for each feature */
    int64_t capacity;
    dlrm_batch staged, batch; /* on the host, and on the device */
    int64_t tokens, unknown;  /* counts of the tokens fed so far: all, and those without a row */
} feeder;

/* Makes a feeder for batches of up to `capacity` rows. */
feeder feeder_create(device *d, const schema *s, const click_log *log, int64_t capacity);

/* Returns a batch of as many of the rows [first, end) as fit. The batch lasts until the next call. */
const dlrm_batch *feed(feeder *f, int64_t first, int64_t end);

#endif
