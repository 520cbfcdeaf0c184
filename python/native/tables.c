/* Reading tables from their fields, which is done at each call unless they are prepared. */
#include "tables.h"

static float *read_state(call *c, PyObject *object, const char *name, state_extent kept,
                         const kern_table *table, int64_t *count)
{
    const int flags = WRITTEN | OPTIONAL | (table->cache ? OR_ON_HOST : 0);
    *count = table->rows.count * (kept == PER_WEIGHT ? table->rows.dim : 1);
    return kept == UNUSED ? NULL : read_values(c, object, name, flags, KERN_F32, *count);
}

static kern_table read_table(call *c, PyObject *const *fields, const state_extents *trained)
{
    kern_table table = {.size = sizeof table};
    table.cache = fields[TABLE_CACHE] == Py_None ? NULL : read_handle(c, fields[TABLE_CACHE], &CACHE);
    table.rows = read_rows(c, fields, (trained ? WRITTEN : 0) | (table.cache ? OR_ON_HOST : 0));
    const array *remap = read_array(c, fields[TABLE_REMAP], "remap", OPTIONAL);
    REQUIRE(c, !remap->object || remap->count > 0, "remap must not be empty");
    table.remap = remap->data;
    table.remap_count = remap->count;
    table.remap_type = remap->type;
    if (trained) {
        table.momentum = read_state(c, fields[TABLE_MOMENTUM], "momentum", trained->momentum, &table,
                                    &table.momentum_count);
        table.variance = read_state(c, fields[TABLE_VARIANCE], "variance", trained->variance, &table,
                                    &table.variance_count);
    }
    return table;
}

static void read_features(call *c, PyObject *object, tables *t)
{
    const items list =
        object == Py_None ? (items){NULL, t->count} : read_items(c, object, "feature_tables", -1);
    int32_t *numbers = scratch(c, list.count, sizeof *numbers);
    int64_t *dims = scratch(c, list.count, sizeof *dims);
    REQUIRE(c, list.count > 0, "there must be at least one table and one feature");
    for (int64_t f = 0; numbers && dims && f < list.count; f++) {
        numbers[f] = list.at ? read_i32(c, list.at[f], "an entry of feature_tables") : (int32_t)f;
        REQUIRE(c, numbers[f] >= 0 && numbers[f] < t->count,
                "feature_tables[%" PRId64 "] is %d, but there are %" PRId64 " tables", f, numbers[f],
                t->count);
        dims[f] = c->failed || !t->list ? 0 : t->list[numbers[f]].rows.dim;
        t->total_dim += dims[f];
        t->widest_feature = dims[f] > t->widest_feature ? dims[f] : t->widest_feature;
    }
    t->features = list.count;
    t->feature_tables = list.at ? numbers : NULL;
    t->feature_dims = dims;
}

tables read_table_fields(call *c, PyObject *const *fields, int64_t count, PyObject *feature_tables,
                         const state_extents *trained)
{
    kern_table *list = scratch(c, count, sizeof *list);
    tables t = {.list = list};
    for (; list && fields && !c->failed && t.count < count; t.count++) {
        list[t.count] = read_table(c, fields + t.count * TABLE_FIELDS, trained);
        const kern_rows *rows = &list[t.count].rows;
        t.widest_table = rows->dim > t.widest_table ? rows->dim : t.widest_table;
        t.total_rows += rows->count;
    }
    read_features(c, feature_tables, &t);
    return t;
}

tables read_tables(call *c, PyObject *object, PyObject *feature_tables, const state_extents *trained)
{
    if (PyTuple_Check(object))
        return read_prepared_tables(c, object, feature_tables, trained);
    const items list = read_items(c, object, "tables", -1);
    PyObject **fields = scratch(c, list.count, TABLE_FIELDS * sizeof(PyObject *));
    for (int64_t t = 0; fields && t < list.count; t++) {
        PyObject *const *own = read_items(c, list.at[t], "a table", TABLE_FIELDS).at;
        if (own)
            memcpy(fields + t * TABLE_FIELDS, own, TABLE_FIELDS * sizeof(PyObject *));
    }
    return read_table_fields(c, fields, list.count, feature_tables, trained);
}
