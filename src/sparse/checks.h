/* Argument checks that the entry points for jagged arrays share. */
#ifndef KERNI_SPARSE_CHECKS_H
#define KERNI_SPARSE_CHECKS_H

#include "entry/arguments.h"
#include "jobs/sparse.h"

typedef enum kerni_jagged_role { KERNI_INPUT, KERNI_OUTPUT } kerni_jagged_role;

/* The memory that a jagged array covers, for the checks of overlap. */
typedef struct kerni_jagged_arrays {
    kerni_array bounds, values, weights;
} kerni_jagged_arrays;

/* A kerni_jagged_arrays with only its names set, as in KERNI_ARRAYS_OF("src->"). */
#define KERNI_ARRAYS_OF(prefix)                                                                              \
    ((kerni_jagged_arrays){{.name = prefix "bounds"}, {.name = prefix "values"}, {.name = prefix "weights"}})

/* Copies the argument `name` to `ours`, checks it and fills in its defaults. Also fills in `arrays`, whose
 * names must already be set. */
kern_status kerni_read_jagged(const char *name, const kern_jagged *theirs, kerni_jagged_role role,
                              kern_jagged *ours, kerni_jagged_arrays *arrays);

/* kerni_read_jagged() for a call's only input. `label`, KERNI_IN_SRC or KERNI_IN_JAGGED, gives the names. */
kern_status kerni_read_source(kerni_bounds_label label, const kern_jagged *theirs, kerni_source *ours,
                              kerni_jagged_arrays *arrays);

/* Checks that `dst` has `features` features, and the `batch`, `dim` and `type` of `src`. */
kern_status kerni_check_like(const kern_jagged *src, int64_t features, const kern_jagged *dst);

/* Checks that a list in host memory has 1 to 2^24 `sizes`, which add up to the `total` `things` of `src`. */
kern_status kerni_check_split(const char *name, const int64_t *sizes, const char *count_name, int64_t count,
                              const char *things, int64_t total);

#endif
