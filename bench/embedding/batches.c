/* Draws the ring of batches of an embedding case. */
#include <math.h>
#include <stdlib.h>

#include "bench/harness/harness.h"
#include "examples/dlrm/log.h"
#include "traffic.h"

enum { ZIPF_RANKS = 1 << 23, ZIPF_RANKS_IN_SMOKE = 1 << 15 };

/* Drawing is slow, so all cases share the ranks. */
static uint32_t zipf_rank_at(int64_t i)
{
    static int32_t ranks[ZIPF_RANKS];
    static int64_t drawn;
    if (!drawn)
        bench_zipf(NULL, KERN_I32, ranks, drawn = bench_cap(ZIPF_RANKS, ZIPF_RANKS_IN_SMOKE),
                   INT64_C(1) << 31);
    return (uint32_t)ranks[i % drawn];
}

/* A growing array of the traffic's index type. */
typedef struct index_list {
    kern_dtype type;
    void *data;
    int64_t count, room;
} index_list;

static void append(index_list *list, int64_t value)
{
    if (list->count == list->room) {
        list->room = 2 * list->room + 1024;
        list->data = realloc(list->data, (size_t)(list->room * bench_size_of(list->type)));
        if (!list->data)
            bench_die("out of memory");
    }
    if (list->type == KERN_I32)
        ((int32_t *)list->data)[list->count++] = (int32_t)value;
    else
        ((int64_t *)list->data)[list->count++] = value;
}

static int64_t draw_length(const bench_traffic *traffic, int64_t table, uint64_t *seed)
{
    const int64_t length = traffic->shapes[table].length;
    if (traffic->ids == BENCH_LOPSIDED)
        return table == 0 ? length * (traffic->table_count + 1) / 2 : length / 2;
    return traffic->is_ragged && length > 1 ? bench_random(seed) % (2 * length + 1) : length;
}

static int64_t draw_row(const bench_traffic *traffic, int64_t table, int64_t position, uint64_t *seed)
{
    const int64_t rows = traffic->shapes[table].rows, large_prime = 2654435761;
    if (traffic->ids == BENCH_SCATTERED)
        return (int64_t)pow((double)rows + 1, bench_uniform(seed)) * large_prime % rows;
    if (traffic->ids == BENCH_LOPSIDED && table == 0 && position % 2)
        return 0;
    return (traffic->ids == BENCH_ZIPF ? zipf_rank_at(position) : bench_random(seed)) % rows;
}

/* `sample` counts through the whole ring. A log's tokens are hashed into their table's rows. */
static void draw_bag(const bench_traffic *traffic, int64_t table, int64_t sample, uint64_t *seed,
                     index_list *indices)
{
    if (traffic->ids == BENCH_REPLAYED) {
        const log_column *column = traffic->log_columns[table];
        const int64_t row = sample % traffic->log_rows;
        for (int64_t i = column->starts[row]; i < column->starts[row + 1]; i++)
            append(indices, (int64_t)(column->tokens[i] % (uint64_t)traffic->shapes[table].rows));
        return;
    }
    for (int64_t left = draw_length(traffic, table, seed); left > 0; left--)
        append(indices, draw_row(traffic, table, indices->count, seed));
}

static const char *move_to_device(kern_context *ctx, bench_array *to, index_list *list)
{
    const int64_t bytes = list->count * bench_size_of(list->type);
    bench_reserve(ctx, to, bytes, kern_alloc_table);
    bench_check(kern_copy(ctx, list->data, to->data, bytes));
    bench_check(kern_synchronize(ctx));
    free(list->data);
    return to->data;
}

int64_t bench_draw_batches(kern_context *ctx, bench_traffic *traffic)
{
    static bench_array all_indices, all_offsets;
    static bench_batch_arrays *ring;
    kern_free(NULL, ring);
    traffic->ring = ring = bench_host_memory(traffic->batches * (int64_t)sizeof *ring);

    const bool shares_offsets = !traffic->is_ragged && traffic->ids != BENCH_REPLAYED;
    index_list indices = {.type = traffic->index_type}, offsets = indices;
    uint64_t seed = 1;
    for (int64_t b = 0; b < traffic->batches; b++) {
        const int64_t first = indices.count;
        const bool has_own_offsets = b == 0 || !shares_offsets;
        if (has_own_offsets)
            append(&offsets, 0);
        for (int64_t t = 0; t < traffic->table_count; t++) {
            for (int64_t bag = 0; bag < traffic->feature_batches[t]; bag++) {
                draw_bag(traffic, t, b * traffic->batch + bag, &seed, &indices);
                if (has_own_offsets)
                    append(&offsets, indices.count - first);
            }
        }
        ring[b].index_count = indices.count - first;
    }

    const int64_t size = bench_size_of(traffic->index_type),
                  offsets_apart = shares_offsets ? 0 : offsets.count / traffic->batches;
    const char *next_indices = move_to_device(ctx, &all_indices, &indices),
               *next_offsets = move_to_device(ctx, &all_offsets, &offsets);
    int64_t most = 0;
    for (int64_t b = 0; b < traffic->batches; b++) {
        ring[b].indices = next_indices;
        ring[b].offsets = next_offsets;
        next_indices += ring[b].index_count * size;
        next_offsets += offsets_apart * size;
        most = ring[b].index_count > most ? ring[b].index_count : most;
    }
    return most;
}
