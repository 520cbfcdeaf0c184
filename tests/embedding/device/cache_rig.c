/* Placing tables, putting a cache before them, and checking both. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_GPU
#include "cache_rig.h"

cache_rig rig;

static cudaStream_t streams[2];

/* Rows or state outside the device. They end with their allocation, and UNTOUCHED fills the rest of it. */
typedef struct host_rows {
    kern_rows rows, expected;
    placement place;
    unsigned char *allocation;
} host_rows;

static host_rows on_host[256];
static int on_host_count;

static bool is_cached(placement place) { return place == CACHED || place == CACHED_MANAGED; }

static int64_t bytes_of_a_row(const kern_rows *rows) { return ref_row_bytes(rows->format, rows->dim); }

static kern_rows copy_to_host(kern_rows rows, placement place, int64_t start, int64_t stride)
{
    const int64_t row_bytes = bytes_of_a_row(&rows), bytes = start + (rows.count - 1) * stride + row_bytes;
    void *memory = NULL;
    if (place == CACHED_MANAGED)
        ASSERT_CUDA(cudaMallocManaged(&memory, (size_t)bytes, cudaMemAttachGlobal));
    else
        ASSERT_OK(kern_alloc_host(device, bytes, &memory));
    memset(memory, UNTOUCHED, (size_t)bytes);
    const kern_rows copy = {rows.format, (char *)memory + start, rows.count, rows.dim,
                            stride == row_bytes ? 0 : stride};
    for (int64_t r = 0; r < rows.count; r++)
        memcpy(row_of(&copy, r), row_of(&rows, r), (size_t)row_bytes);
    ck_assert_int_lt(on_host_count, COUNT(on_host));
    on_host[on_host_count++] = (host_rows){copy, rows, place, memory};
    return copy;
}

static kern_rows place_rows(kern_rows rows, placement place, int64_t alignment)
{
    static const int64_t alignments[] = {16, 16, 8, 4, 2, 1};
    if (place == IN_DEVICE_MEMORY || rows.count == 0)
        return ROWS_ON_DEVICE(device, INPUT, rows);
    const int64_t unit = alignment == ANY_ALIGNMENT ? RANDOM_OF(alignments) : alignment;
    const int64_t least_stride = bytes_of_a_row(&rows) + random_in(0, 1) * random_in(1, 20);
    return copy_to_host(rows, place, unit * (2 * random_in(0, 3) + 1),
                        (least_stride + unit - 1) / unit * unit);
}

static float *place_state(kern_rows state)
{
    float *values = state.data;
    if (state.count == 0 || random_in(0, 1))
        return TYPED_ON_DEVICE(device, INPUT, values, state.count * state.dim);
    return copy_to_host(state, IN_HOST_MEMORY, 0, bytes_of_a_row(&state)).data;
}

/* The cache's list of tables is the calls' in reverse. */
static void number_keys(const placement *places)
{
    int64_t keys = 0;
    rig.first_keys = GUARDED(int64_t, rig.uncached.table_count);
    for (int64_t t = rig.uncached.table_count - 1; t >= 0; t--) {
        const bool cached = !places || is_cached(places[t]);
        rig.first_keys[t] = cached ? keys : -1;
        keys += cached ? rig.tables[t].rows.count : 0;
    }
}

const kern_rows *cached_rows(int64_t *count)
{
    kern_rows *rows = GUARDED(kern_rows, rig.uncached.table_count);
    *count = 0;
    for (int64_t t = rig.uncached.table_count - 1; t >= 0; t--) {
        kern_rows same = rig.tables[t].rows;
        same.stride_bytes = same.stride_bytes ? same.stride_bytes : bytes_of_a_row(&same);
        if (rig.first_keys[t] >= 0)
            rows[(*count)++] = same;
    }
    return rows;
}

void place_tables(const ref_batch *b, const placement *places, int64_t alignment, kern_optimizer optimizer)
{
    rig = (cache_rig){.optimizer = optimizer, .uncached = copy_tables(b, KERN_OPTIMIZER_SGD)};
    ASSERT_OK(create_gpu_context(device_number, streams[0] = new_stream(), &rig.trainer));
    ASSERT_OK(create_gpu_context(device_number, streams[1] = new_stream(), &rig.fetcher));
    align_device_copies(alignment);
    rig.tables = GUARDED(kern_table, b->table_count);
    for (int64_t t = 0; t < b->table_count; t++) {
        kern_table *copy = &rig.uncached.tables[t], *table = &rig.tables[t];
        add_state(copy, optimizer.kind);
        *table = *copy;
        table->rows = place_rows(copy->rows, places ? places[t] : CACHED, alignment);
        table->remap = ON_DEVICE(device, INPUT, copy->remap_type, copy->remap, copy->remap_count);
        table->momentum = place_state(part_of(copy, optimizer.kind, MOMENTUM));
        table->variance = place_state(part_of(copy, optimizer.kind, VARIANCE));
    }
    number_keys(places);
}

/* ---- The cache ---- */

typedef struct extent {
    int64_t rows, widest_bytes;
} extent;

static extent cached_extent(void)
{
    extent all = {0, 0};
    for (int64_t t = 0; t < rig.uncached.table_count; t++) {
        const kern_rows *rows = &rig.tables[t].rows;
        if (rig.first_keys[t] < 0)
            continue;
        all.rows += rows->count;
        all.widest_bytes = bytes_of_a_row(rows) > all.widest_bytes ? bytes_of_a_row(rows) : all.widest_bytes;
    }
    return all;
}

kern_cache_options with_sets(int64_t sets, kern_cache_policy policy)
{
    return (kern_cache_options){.size = sizeof(kern_cache_options),
                                .bytes = sets * ref_set_bytes(cached_extent().widest_bytes),
                                .policy = policy};
}

void attach_cache(kern_cache *cache, kern_cache_options options)
{
    rig.cache = cache;
    for (int64_t t = 0; t < rig.uncached.table_count; t++)
        rig.tables[t].cache = rig.first_keys[t] < 0 ? NULL : cache;
    const extent all = cached_extent();
    const int64_t sets = options.bytes
                             ? ref_sets_for_bytes(all.rows, options.bytes, all.widest_bytes)
                             : ref_sets_for_share(all.rows, options.share > 0 ? options.share : 0.2);
    rig.model = ref_cache_create(options.policy == KERN_CACHE_LFU ? REF_LFU : REF_LRU, all.rows, sets);
}

void create_cache(kern_cache_options options)
{
    int64_t count = 0;
    const kern_rows *rows = cached_rows(&count);
    kern_cache *cache = NULL;
    options.size = sizeof options;
    ASSERT_OK(kern_cache_create(rig.trainer, rows, count, &options, &cache));
    attach_cache(cache, options);
}

void open_simple_rig(int64_t rows, int64_t sets, kern_cache_policy policy)
{
    kern_table table = {.size = sizeof table, .rows = uniform_table(KERN_ROW_F32, rows, 4)};
    place_tables(&(ref_batch){.tables = &table, .table_count = 1}, NULL, 16,
                 (kern_optimizer){.size = sizeof(kern_optimizer)});
    create_cache(with_sets(sets, policy));
}

void invalidate(kern_context *ctx)
{
    ASSERT_OK(kern_cache_invalidate(ctx, rig.cache));
    ref_cache_invalidate(&rig.model);
}

void overwrite_row(int64_t table, int64_t row)
{
    const kern_rows *rows = &rig.tables[table].rows;
    float values[REF_MAX_DIM];
    for (int64_t i = 0; i < rows->dim; i++)
        values[i] = (float)random_real(-1, 1);
    ref_pack_row(rows->format, values, rows->dim, row_of(rows, row));
    ref_pack_row(rows->format, values, rows->dim, row_of(&rig.uncached.tables[table].rows, row));
}

/* ---- Checks ---- */

static void check_host_rows(const host_rows *h)
{
    for (int64_t r = 0; r < h->rows.count; r++)
        if (memcmp(row_of(&h->rows, r), row_of(&h->expected, r), (size_t)bytes_of_a_row(&h->rows)) != 0)
            ck_abort_msg("row %" PRId64 " of %" PRId64
                         " differs, with placement %d, format %d and dim %" PRId64,
                         r, h->rows.count, h->place, h->rows.format, h->rows.dim);
    assert_gaps_untouched(&h->rows);
    ck_assert(is_untouched(h->allocation, row_of(&h->rows, 0) - h->allocation));
}

static void check_on_host(bool cached)
{
    for (const host_rows *h = on_host; h < on_host + on_host_count; h++)
        if (is_cached(h->place) == cached)
            check_host_rows(h);
}

/* In the emulator the stream that is waited for first runs ahead as far as it may. */
void check_outputs(void)
{
    const bool trainer_first = random_in(0, 1);
    ASSERT_OK(kern_synchronize(trainer_first ? rig.trainer : rig.fetcher));
    ASSERT_OK(kern_synchronize(trainer_first ? rig.fetcher : rig.trainer));
    check_device_copies("%" PRId64 " sets, policy %d, optimizer %d, " BATCH_FORMAT, rig.model.sets,
                        rig.model.policy, rig.optimizer.kind, BATCH_FIELDS(&rig.uncached));
    check_on_host(false);
}

kern_cache_info check_stats(kern_context *ctx)
{
    kern_cache_info stats = {.size = sizeof stats};
    ASSERT_OK(kern_cache_describe(ctx, rig.cache, &stats));
    ck_assert_int_eq(stats.slots, REF_WAYS * rig.model.sets);
    ck_assert_int_eq(stats.hits, rig.model.hits);
    ck_assert_int_eq(stats.misses, rig.model.misses);
    ck_assert_int_eq(stats.conflict_misses, rig.model.conflict_misses);
    ck_assert_int_eq(stats.evictions, rig.model.evictions);
    return stats;
}

void check_flush(kern_context *ctx)
{
    ASSERT_OK(kern_cache_flush(ctx, rig.cache));
    ASSERT_OK(kern_synchronize(ctx));
    check_on_host(true);
}

void close_rig(void)
{
    ASSERT_OK(kern_cache_destroy(random_in(0, 1) ? rig.trainer : rig.fetcher, rig.cache));
    check_on_host(true);
    check_outputs();
    while (on_host_count > 0) {
        const host_rows *h = &on_host[--on_host_count];
        if (h->place == CACHED_MANAGED)
            ASSERT_CUDA(cudaFree(h->allocation));
        else
            kern_free(device, h->allocation);
    }
    kern_context_destroy(rig.trainer);
    kern_context_destroy(rig.fetcher);
    ASSERT_CUDA(cudaStreamDestroy(streams[0]));
    ASSERT_CUDA(cudaStreamDestroy(streams[1]));
    ref_cache_destroy(&rig.model);
    release_device_copies();
}
#endif
