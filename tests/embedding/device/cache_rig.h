/* The rig for testing a cache: tables behind the cache, a copy of them that a NULL context uses without one,
 * and a model of the cache's policy. Results must equal the copy's, and counters the model's.
 *
 * Calls go to two contexts, each with a stream of its own, and nothing waits for the streams until a check
 * does. `device` only makes the device copies. */
#ifndef TESTS_EMBEDDING_DEVICE_CACHE_RIG_H
#define TESTS_EMBEDDING_DEVICE_CACHE_RIG_H

#include "tests/reference/cache.h"
#include "tests/support/device/with_gpu.h"

enum { POLICIES = 2, MOST_HELD = 8 };

/* Where a table's rows lie. Its optimizer's state is on the device or the host, at random. */
typedef enum placement { IN_DEVICE_MEMORY, IN_HOST_MEMORY, CACHED, CACHED_MANAGED } placement;

typedef struct cache_rig {
    kern_context *trainer, *fetcher;
    kern_cache *cache;
    kern_table *tables;
    const kern_table_set *set; /* of those tables; if not NULL, the calls through the cache use it */
    kern_optimizer optimizer;

    ref_batch uncached; /* the NULL context's tables. A batch is a copy of this, with other bags. */
    ref_cache model;
    int64_t *first_keys; /* of each table; -1 if it is not cached */
} cache_rig;

extern cache_rig rig;

/* Copies the tables of `b` to their places, at a multiple of `alignment` as align_device_copies() has it. A
 * NULL `places` caches them all. */
void place_tables(const ref_batch *b, const placement *places, int64_t alignment, kern_optimizer optimizer);

/* The tables to create the cache for: in another order than the calls have, and with dense strides spelled
 * out. */
const kern_rows *cached_rows(int64_t *count);

/* Gives the tables a cache that was created for cached_rows(), and starts its model. */
void attach_cache(kern_cache *cache, kern_cache_options options);
void create_cache(kern_cache_options options);

/* The options for a cache of so many sets, if the tables can fill them. */
kern_cache_options with_sets(int64_t sets, kern_cache_policy policy);

/* Places one table of f32 rows and creates its cache, for plain SGD. */
void open_simple_rig(int64_t rows, int64_t sets, kern_cache_policy policy);

/* Destroys the cache, if there is one, checks all tables and outputs, and frees everything. */
void close_rig(void);

/* ---- Calls ---- */

/* A bag for each of `count` rows of the first table, which is the only one that its calls name. */
ref_batch batch_of_rows(int64_t first, int64_t count);

enum { PREFETCH = CALLS, CACHE_CALLS };

typedef struct call_arguments {
    kern_table *tables;
    kern_bags bags;
    kern_rows rows; /* the output or its gradient */
    float *weight_gradient;
    kern_row_gradients found;
} call_arguments;

typedef struct cache_call {
    int kind;
    ref_batch batch;
    kern_optimizer optimizer;
    call_arguments on_host, on_device;
    int64_t ticket; /* that a prefetch gave */
} cache_call;

/* The three steps of a call: prepare() draws its arguments, launch() makes it through the cache, and mirror()
 * makes it on the copy and in the model. A call uses the ticket in its batch's bags. It can be launched until
 * the next check, which expects the outputs of mirror(), or UNTOUCHED without one. */
cache_call prepare(int kind, const ref_batch *b);
kern_status launch(kern_context *ctx, cache_call *call);
kern_status mirror(const cache_call *call);

/* run() and prefetch() take all three steps. prefetch() returns the batch with its ticket. */
void run(kern_context *ctx, int kind, const ref_batch *b);
ref_batch prefetch(kern_context *ctx, const ref_batch *b);
void release(kern_context *ctx, const ref_batch *held);

/* A forward and an update on the trainer. */
void train(const ref_batch *b);

void invalidate(kern_context *ctx);

/* Gives a cached table's row new values on the host, and in the copy. */
void overwrite_row(int64_t table, int64_t row);

/* The model's key for a position, or -1 if the position names no row of a cached table. */
int64_t key_at(const ref_batch *b, int64_t position);

/* ---- Checks ---- */

/* Waits for both contexts, and checks the device copies. */
void check_outputs(void);

/* The counters must be the model's. */
kern_cache_info check_stats(kern_context *ctx);

/* Flushes, waits for that context alone, and checks the cached tables. */
void check_flush(kern_context *ctx);

#endif
