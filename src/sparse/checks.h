/* What the entry points for jagged arrays share. */
#ifndef KERNI_SPARSE_CHECKS_H
#define KERNI_SPARSE_CHECKS_H

#include "entry/arguments.h"
#include "jobs/sparse.h"

typedef enum kerni_jagged_role { KERNI_INPUT, KERNI_OUTPUT } kerni_jagged_role;

/* Where a jagged array's own arrays are. */
typedef struct kerni_jagged_arrays {
    kerni_array bounds, values, weights;
} kerni_jagged_arrays;

/* The names for messages, as in KERNI_ARRAYS_OF("src->"). */
#define KERNI_ARRAYS_OF(prefix)                                                                              \
    ((kerni_jagged_arrays){{.name = prefix "bounds"}, {.name = prefix "values"}, {.name = prefix "weights"}})

/* Copies and checks an argument, spells out its defaults, and fills in its named `arrays`. */
kern_status kerni_read_jagged(const char *name, const kern_jagged *theirs, kerni_jagged_role role,
                              kern_jagged *ours, kerni_jagged_arrays *arrays);

/* The same for a call's only input. `label` is KERNI_IN_SRC or KERNI_IN_JAGGED. */
kern_status kerni_read_source(kerni_bounds_label label, const kern_jagged *theirs, kerni_source *ours,
                              kerni_jagged_arrays *arrays);

/* Checks that `dst` has the `dim` and `type` of `src`, and so many features of its `batch`. */
kern_status kerni_check_like(const kern_jagged *src, int64_t features, const kern_jagged *dst);

#endif
