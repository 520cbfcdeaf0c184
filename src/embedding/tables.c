#include "embedding/tables.h"

/* Messages start with the name of a field, before which the caller puts the table's. */
static kern_status check_table(int64_t number, bool trains, const kerni_table_copies *copies)
{
    kern_table *table = &copies->tables[number];
    if (table->reserved != 0)
        return KERNI_FAIL(KERN_UNSUPPORTED, "reserved must be 0 for kern %s", kern_version());
    kerni_array rows = {.name = "rows"};
    KERNI_TRY_AS(trains ? kerni_check_matrix(&table->rows, true, &rows)
                        : kerni_check_rows(&table->rows, &rows),
                 "rows.");
    KERNI_TRY(kerni_add_region(copies->rows, number, rows));
    KERNI_REQUIRE(table->remap_count >= 0 && table->remap_count <= KERNI_MAX_LENGTH,
                  "remap_count must be in [0, 2^56], not %" PRId64, table->remap_count);
    if (table->remap_count == 0)
        return KERN_OK;
    const kern_dtype remap_type = table->remap_type;
    KERNI_REQUIRE_INDEX(remap_type);
    const int64_t remap_bytes = table->remap_count * kerni_dtype_size(remap_type);
    return kerni_add_region(copies->remaps, number, (kerni_array){"remap", table->remap, remap_bytes});
}

kern_status kerni_read_tables(const kern_table *theirs, int64_t table_count, bool trains,
                              kerni_table_copies *copies)
{
    copies->cache = NULL;
    for (int64_t t = 0; t < table_count; t++) {
        const void *table;
        KERNI_TRY(kerni_find_sized("tables", theirs, t, &table));
        if (theirs->size == sizeof *theirs)
            copies->tables[t] = *(const kern_table *)table;
        else
            KERNI_TRY(kerni_read_sized("tables", table, &copies->tables[t], sizeof *theirs));
        copies->tables[t].size = sizeof *theirs;
        KERNI_TRY_AS(check_table(t, trains, copies), "tables[%" PRId64 "].", t);
        copies->cache = copies->cache ? copies->cache : copies->tables[t].cache;
    }
    return KERN_OK;
}

kern_status kerni_count_features(const int32_t *feature_tables, int64_t table_count, int64_t *features)
{
    KERNI_REQUIRE(*features >= 0 && *features <= KERNI_MAX_PARTS,
                  "features must be in [0, 2^24], not %" PRId64, *features);
    *features = *features ? *features : table_count;
    KERNI_REQUIRE(feature_tables || *features == table_count,
                  "feature_tables is needed to map %" PRId64 " features to %" PRId64 " tables", *features,
                  table_count);
    return KERN_OK;
}

kern_status kerni_lay_out_features(const kern_table *tables, int64_t table_count,
                                   const int32_t *feature_tables, int64_t count, bool is_pooled,
                                   kerni_feature_layout *layout)
{
    int64_t dim = 0;
    for (int64_t f = 0; f < count; f++) {
        const int64_t table = feature_tables ? feature_tables[f] : f;
        KERNI_REQUIRE(table >= 0 && table < table_count,
                      "feature_tables[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " tables", f,
                      table, table_count);
        layout->features[f] = (kerni_feature){.table = table, .column = is_pooled ? dim : 0};
        dim = kerni_max(dim, layout->features[f].column + tables[table].rows.dim);
        KERNI_REQUIRE(dim <= KERNI_MAX_LENGTH, "features are too wide: together they exceed 2^56 columns");
    }
    layout->dim = dim;
    return KERN_OK;
}
