/* Making and freeing a set of tables. The calls on a set are beside their namesakes. */
#include "embedding/table_set.h"

#include "kern/context.h"
#include "runtime/arena.h"

enum { TRAINED_PER_TABLE = 3 }; /* the rows, the momentum and the variance */

/* The lists that follow a set in its one allocation. */
typedef struct lists {
    kern_table *tables;
    int32_t *feature_tables;
} lists;

static lists lay_out_lists(kerni_arena *a, kerni_checked_set *checked)
{
    const int64_t tables = checked->set.table_count, features = checked->set.features;
    kerni_take(a, 1, sizeof *checked);
    checked->pooled.features = kerni_take(a, features, sizeof(kerni_feature));
    checked->unpooled.features = kerni_take(a, features, sizeof(kerni_feature));
    checked->trained.at = kerni_take(a, TRAINED_PER_TABLE * tables, sizeof(kerni_region));
    checked->remaps.at = kerni_take(a, tables, sizeof(kerni_region));
    lists own = {.tables = kerni_take(a, tables, sizeof *own.tables)};
    own.feature_tables = kerni_take(a, features, sizeof *own.feature_tables);
    return own;
}

/* As much of a state as any optimizer would use. */
static kerni_array used_state(const char *name, const float *data, int64_t room, const kern_rows *rows)
{
    const int64_t weights = rows->format <= KERN_ROW_BF16 ? rows->count * rows->dim : 0;
    return kerni_optional(name, data, 4 * kerni_max(0, kerni_min(room, weights)));
}

static kern_status note_states(kerni_checked_set *checked)
{
    for (int64_t t = 0; t < checked->set.table_count; t++) {
        const kern_table *table = &checked->set.tables[t];
        KERNI_TRY(
            kerni_add_region(&checked->trained, t,
                             used_state("momentum", table->momentum, table->momentum_count, &table->rows)));
        KERNI_TRY(
            kerni_add_region(&checked->trained, t,
                             used_state("variance", table->variance, table->variance_count, &table->rows)));
    }
    return KERN_OK;
}

static void sort_regions(kerni_checked_set *checked)
{
    const kerni_clash clash = kerni_find_clash(checked->trained, checked->remaps);
    checked->has_clash = clash.output != NULL;
    if (checked->has_clash) {
        checked->clashing_output = *clash.output;
        checked->clashing_other = *clash.other;
    }
    checked->trained = kerni_keep_outermost(checked->trained);
    checked->remaps = kerni_keep_outermost(checked->remaps);
}

static bool lacks_state(const float *data, int64_t room, int64_t needed)
{
    return needed > 0 && (!data || room < needed);
}

/* The tables are taken from the last, so that the first to fail a demand stays. */
static void find_weakest(kerni_checked_set *checked)
{
    int64_t most_rows = 0;
    for (int64_t t = checked->set.table_count - 1; t >= 0; t--) {
        const kern_table *table = &checked->set.tables[t];
        const int64_t rows = table->rows.count, weights = rows * table->rows.dim;
        const bool is_weakest[KERNI_DEMANDS] = {
            [KERNI_WEAKEST_FORMAT] = table->rows.format > KERN_ROW_BF16,
            [KERNI_WEAKEST_ROW_COUNT] = rows >= most_rows,
            [KERNI_WEAKEST_MOMENTUM] = lacks_state(table->momentum, table->momentum_count, weights),
            [KERNI_WEAKEST_WEIGHT_VARIANCE] = lacks_state(table->variance, table->variance_count, weights),
            [KERNI_WEAKEST_ROW_VARIANCE] = lacks_state(table->variance, table->variance_count, rows)};
        for (int demand = 0; demand < KERNI_DEMANDS; demand++)
            checked->weakest[demand] = is_weakest[demand] ? t : checked->weakest[demand];
        most_rows = kerni_max(most_rows, rows);
    }
}

/* A map of each feature to the table of its number is dropped, since a backward is cheaper without one. */
static const int32_t *copy_feature_tables(const kerni_checked_set *checked, int32_t *copy)
{
    bool is_needed = checked->set.features != checked->set.table_count;
    for (int64_t f = 0; f < checked->set.features; f++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only an arena that measures gives NULL */
        copy[f] = (int32_t)checked->pooled.features[f].table;
        is_needed |= copy[f] != f;
    }
    return is_needed ? copy : NULL;
}

static kern_status fill_set(kern_context *ctx, const kern_table *tables, const int32_t *feature_tables,
                            lists own, kerni_checked_set *checked)
{
    kern_table_set *set = &checked->set;
    kerni_table_copies copies = {.tables = own.tables, .rows = &checked->trained, .remaps = &checked->remaps};
    KERNI_TRY(kerni_read_tables(tables, set->table_count, false, &copies));
    set->tables = own.tables;
    set->cache = copies.cache;
    KERNI_TRY(kerni_lay_out_features(set->tables, set->table_count, feature_tables, set->features, true,
                                     &checked->pooled));
    KERNI_TRY(kerni_lay_out_features(set->tables, set->table_count, feature_tables, set->features, false,
                                     &checked->unpooled));
    set->feature_tables = copy_feature_tables(checked, own.feature_tables);
    set->summary = kerni_summarize_tables(set->tables, set->table_count, set->feature_tables, set->features);
    if (set->cache)
        KERNI_TRY(kerni_check_cached_tables(ctx, set->tables, set->table_count, set->cache));
    KERNI_TRY(note_states(checked));
    sort_regions(checked);
    find_weakest(checked);
    return KERN_OK;
}

kern_status kern_table_set_create(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                  const int32_t *feature_tables, int64_t features, kern_table_set **set)
{
    KERNI_REQUIRE_PARTS(table_count);
    KERNI_REQUIRE(tables, "tables must not be NULL");
    KERNI_REQUIRE(set, "set must not be NULL");
    KERNI_TRY(kerni_count_features(feature_tables, table_count, &features));

    static _Atomic int64_t sets_so_far;
    kerni_checked_set draft = {
        .set = {.number = ++sets_so_far, .table_count = table_count, .features = features}};
    kerni_arena needed = {0};
    lay_out_lists(&needed, &draft);
    void *memory;
    KERNI_TRY(kern_alloc(NULL, needed.used, &memory));
    const lists own = lay_out_lists(&(kerni_arena){memory, 0}, &draft);
    const kern_status status = fill_set(ctx, tables, feature_tables, own, &draft);
    if (status != KERN_OK) {
        kern_free(NULL, memory);
        return status;
    }
    *set = memcpy(memory, &draft, sizeof draft);
    return KERN_OK;
}

void kern_table_set_destroy(kern_table_set *set) { kern_free(NULL, set); }
