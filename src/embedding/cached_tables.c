/* Checks that a call and a cache agree. It is apart from cache.c, which a program without caches need not
 * link. */
#include "embedding/tables.h"
#include "jobs/cache.h"
#include "runtime/context.h"

kern_status kerni_check_cache(const kern_context *ctx, const kern_cache *cache)
{
    KERNI_REQUIRE(cache, "cache must not be NULL");
    KERNI_REQUIRE(!kerni_on_cpu(ctx) && ctx->device == cache->device,
                  "cache is on GPU %d, but ctx is not on that device", cache->device);
    return KERN_OK;
}

static bool are_same(const kern_rows *a, const kern_rows *b)
{
    return a->format == b->format && a->data == b->data && a->count == b->count && a->dim == b->dim &&
           a->stride_bytes == b->stride_bytes;
}

/* Messages start with the name of a field, before which the caller puts the table's. */
static kern_status check_table(const kern_context *ctx, const kern_cache *cache, const kern_table *table)
{
    const kerni_cached_table *found = kerni_cached_table_at(cache, &table->rows);
    if (!table->cache) {
        KERNI_REQUIRE(!found, "cache is NULL, but the call's cache stands in front of its rows");
        return KERN_OK;
    }
    KERNI_REQUIRE(table->cache == cache, "cache is not that of the other tables: a call takes one cache");
    KERNI_REQUIRE(table->rows.count == 0 || (found && are_same(&found->rows, &table->rows)),
                  "cache was not created for these rows");
    return kerni_check_cache(ctx, cache);
}

kern_status kerni_check_cached_tables(const kern_context *ctx, const kern_table *tables, int64_t table_count,
                                      const kern_cache *cache)
{
    for (int64_t t = 0; t < table_count; t++)
        KERNI_TRY_AS(check_table(ctx, cache, &tables[t]), "tables[%" PRId64 "].", t);
    return KERN_OK;
}
