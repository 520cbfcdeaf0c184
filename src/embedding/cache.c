#include <stdlib.h>

#include "embedding/plan.h"
#include "jobs/kernels.h"
#include "profile/logged_call.h"

static kern_status read_options(const kern_cache_options *theirs, kern_cache_options *options)
{
    KERNI_TRY(kerni_read_sized("options", theirs, options, sizeof *options));
    KERNI_REQUIRE_UNSET("options", options->reserved);
    KERNI_REQUIRE_LENGTH(options->bytes);
    KERNI_REQUIRE(options->share >= 0 && options->share <= 1, "options->share must be in [0, 1], not %g",
                  options->share);
    KERNI_REQUIRE(options->bytes == 0 || options->share == 0,
                  "options->bytes and options->share must not be given together");
    KERNI_REQUIRE_ENUM("options->policy", options->policy, KERN_CACHE_LFU);
    options->share = options->share > 0 ? options->share : 0.2;
    return KERN_OK;
}

static int compare_addresses(const void *a, const void *b)
{
    const uintptr_t x = (uintptr_t)(*(const kerni_cached_table *const *)a)->rows.data,
                    y = (uintptr_t)(*(const kerni_cached_table *const *)b)->rows.data;
    return (x > y) - (x < y);
}

static kern_status list_tables(const kern_rows *tables, kern_cache *draft)
{
    for (int64_t t = 0; t < draft->table_count; t++) {
        kern_rows rows = tables[t];
        KERNI_TRY_AS(kerni_check_rows(&rows, &(kerni_array){0}), "tables[%" PRId64 "].", t);
        draft->tables[t] =
            (kerni_cached_table){rows, kerni_layout(rows.format, rows.dim).bytes, draft->key_count};
        draft->key_count += rows.count;
        draft->table_bytes = kerni_min(draft->table_bytes + rows.count * rows.stride_bytes, KERNI_MAX_LENGTH);
        KERNI_REQUIRE(draft->key_count <= KERNI_MAX_LENGTH, "tables have more than 2^56 rows together");
        if (rows.count > 0)
            draft->by_address[draft->address_count++] = &draft->tables[t];
    }
    const kerni_cached_table **sorted = draft->by_address;
    qsort(sorted, (size_t)draft->address_count, sizeof(void *), compare_addresses);
    for (int64_t i = 1; i < draft->address_count; i++)
        KERNI_REQUIRE(kerni_end_of_rows(&sorted[i - 1]->rows) <= (uintptr_t)sorted[i]->rows.data,
                      "tables[%td] overlaps tables[%td]", sorted[i] - draft->tables,
                      sorted[i - 1] - draft->tables);
    return KERN_OK;
}

kern_status kern_cache_create(kern_context *ctx, const kern_rows *tables, int64_t table_count,
                              const kern_cache_options *options, kern_cache **cache)
{
    KERNI_IN_DEFAULT_MODE(kern_cache_create, ctx, tables, table_count, options, cache);
    KERNI_REQUIRE_PARTS(table_count);
    KERNI_REQUIRE(tables, "tables must not be NULL");
    KERNI_REQUIRE(cache, "cache must not be NULL");
    kern_cache_options ours;
    KERNI_TRY(read_options(options, &ours));
    if (kerni_on_cpu(ctx))
        return KERNI_FAIL(KERN_UNSUPPORTED, "ctx is on the CPU, which has no row cache");

    static _Atomic int64_t caches_so_far;
    kern_cache draft = {.device = ctx->device, .number = caches_so_far++, .table_count = table_count};
    void *lists;
    KERNI_TRY(kern_alloc(NULL, table_count * (int64_t)(sizeof *draft.tables + sizeof(void *)), &lists));
    draft.tables = lists;
    draft.by_address = (const kerni_cached_table **)(draft.tables + table_count);
    kern_status status = list_tables(tables, &draft);
    if (status == KERN_OK)
        status = ctx->kernels->cache_create(ctx, &draft, &ours, cache);
    if (status != KERN_OK)
        kern_free(NULL, lists);
    return status;
}

kern_status kern_cache_destroy(kern_context *ctx, kern_cache *cache)
{
    if (!cache)
        return KERN_OK;
    KERNI_TRY(kerni_check_cache(ctx, cache));
    void *lists = cache->tables;
    const kern_status status = ctx->kernels->cache_destroy(ctx, cache);
    if (status == KERN_OK || status == KERN_DEVICE_ERROR)
        kern_free(NULL, lists);
    return status;
}

static kern_status prefetch(kern_context *ctx, const kerni_lookup_arguments *arguments, int64_t *ticket)
{
    KERNI_REQUIRE(ticket, "ticket must not be NULL");
    kerni_lookup_job job;
    kerni_plan plan;
    kern_status status = kerni_plan_begin(ctx, arguments, &job, &plan);
    if (status == KERN_OK && job.cache)
        status = ctx->kernels->cache_prefetch(ctx, &job, ticket);
    else if (status == KERN_OK)
        *ticket = 0;
    kerni_plan_end(ctx, &plan);
    return status;
}

kern_status kern_cache_prefetch(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                const kern_bags *bags, int64_t *ticket)
{
    KERNI_LOG(kern_cache_prefetch, ctx, tables, table_count, bags, ticket);
    const kerni_lookup_arguments arguments = {
        .tables = tables, .table_count = table_count, .bags = bags, .call = KERNI_PREFETCH};
    return prefetch(ctx, &arguments, ticket);
}

kern_status kern_table_set_prefetch(kern_context *ctx, const kern_table_set *set, const kern_bags *bags,
                                    int64_t *ticket)
{
    KERNI_LOG(kern_table_set_prefetch, ctx, set, bags, ticket);
    KERNI_REQUIRE(set, "set must not be NULL");
    return prefetch(ctx, &(kerni_lookup_arguments){.set = set, .bags = bags, .call = KERNI_PREFETCH}, ticket);
}

kern_status kern_cache_release(kern_context *ctx, kern_cache *cache, int64_t ticket)
{
    if (ticket == 0) /* not logged, since `cache` may then be anything */
        return KERN_OK;
    KERNI_LOG(kern_cache_release, ctx, cache, ticket);
    KERNI_TRY(kerni_check_cache(ctx, cache));
    return ctx->kernels->cache_release(ctx, cache, ticket);
}

kern_status kern_cache_flush(kern_context *ctx, kern_cache *cache)
{
    KERNI_LOG(kern_cache_flush, ctx, cache);
    if (!cache)
        return KERN_OK;
    KERNI_TRY(kerni_check_cache(ctx, cache));
    return ctx->kernels->cache_flush(ctx, cache);
}

kern_status kern_cache_invalidate(kern_context *ctx, kern_cache *cache)
{
    KERNI_LOG(kern_cache_invalidate, ctx, cache);
    if (!cache)
        return KERN_OK;
    KERNI_TRY(kerni_check_cache(ctx, cache));
    return ctx->kernels->cache_invalidate(ctx, cache);
}

kern_status kern_cache_describe(kern_context *ctx, kern_cache *cache, kern_cache_info *info)
{
    KERNI_LOG(kern_cache_describe, ctx, cache, info);
    KERNI_TRY(kerni_check_cache(ctx, cache));
    KERNI_REQUIRE(info, "info must not be NULL");
    kern_cache_info ours;
    KERNI_TRY(ctx->kernels->cache_describe(ctx, cache, &ours));
    return kerni_write_sized("info", &ours, sizeof ours, info);
}
