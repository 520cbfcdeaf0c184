/* The tables of a lookup, as the embedding bindings read them. */
#ifndef KERN_PYTHON_TABLES_H
#define KERN_PYTHON_TABLES_H

#include "binding.h"

/* The positions in a table's tuple, which _tables.py makes. read_rows() reads the first three fields. */
enum {
    TABLE_ROWS,
    TABLE_FORMAT,
    TABLE_DIM,
    TABLE_REMAP,
    TABLE_MOMENTUM,
    TABLE_VARIANCE,
    TABLE_CACHE,
    TABLE_FIELDS
};

/* How many values of state an optimizer keeps: none, one for each row, or one for each weight. Python reads
 * these numbers as the state's dimensions. */
typedef enum state_extent { UNUSED, PER_ROW, PER_WEIGHT } state_extent;
typedef struct state_extents {
    state_extent momentum, variance;
} state_extents;

/* A call's tables and features. All of it lasts as long as the call. */
typedef struct tables {
    const kern_table_set *set; /* if not NULL, it stands for `list` and `feature_tables` */
    const kern_table *list;
    const int32_t *feature_tables;
    int64_t count, features;
    const int64_t *feature_dims;
    int64_t total_dim, widest_feature, widest_table, total_rows;
} tables;

/* ---- tables.c ---- */

/* Reads `count` tables, each from TABLE_FIELDS objects in `fields`, and the features' tables. `trained` is
 * the state that the optimizer needs, here and below, or NULL if the call only reads the tables. */
tables read_table_fields(call *c, PyObject *const *fields, int64_t count, PyObject *feature_tables,
                         const state_extents *trained);

/* Reads a list of tables' tuples, or the tuple of a Preparation. */
tables read_tables(call *c, PyObject *object, PyObject *feature_tables, const state_extents *trained);

/* ---- table_set.c ---- */

/* Reads the tuple of a Preparation. The call's device must be known. */
tables read_prepared_tables(call *c, PyObject *object, PyObject *feature_tables,
                            const state_extents *trained);

/* ---- cache.c ---- */

extern const handle_kind CACHE;

#endif
