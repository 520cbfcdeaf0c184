/* How the bindings of the sparse operators read jagged arrays and lists of integers. */
#ifndef KERN_PYTHON_JAGGED_H
#define KERN_PYTHON_JAGGED_H

#include "binding.h"

/* A jagged array, and the arrays that it views. Values of a type that kern lacks are described as bytes. */
typedef struct jagged {
    kern_jagged view;
    const array *values, *bounds;
} jagged;

/* Reads the arguments (bounds, form) as the segments of `features` features, without values. If `features` is
 * None, it is the first dimension of the segments. If it is NULL, all segments are one feature's. */
jagged read_bounds(call *c, PyObject *const *args, PyObject *features);

/* Reads the arguments (values, bounds, form). The values lie along the first dimension. */
jagged read_jagged(call *c, PyObject *const *args, PyObject *features);

/* Gives `j` the values, which may have any type. */
void set_values(call *c, jagged *j, const array *values);

/* The array for a result that has `count` values like those of `like`, whose first `dropped` dimensions count
 * its own values. `like` must be the call's first array. */
const array *output_values(call *c, PyObject *out, const array *like, int dropped, int64_t count);

/* The items of `out` for any number of results. All are None if it is. NULL if the call has failed. */
PyObject *const *read_output_list(call *c, PyObject *out, int64_t count);

static inline bool has_floats(const array *a) { return a->type >= KERN_F32 && a->type <= KERN_BF16; }
void require_floats(call *c, const array *a);
void require_same_type(call *c, const array *a, const array *like);

/* The C API moves rows of floats. Elements of any other type of 2 bytes or more move as so many f16 each. */
static inline int64_t floats_per_element(const array *a) { return has_floats(a) ? 1 : a->element.bits / 16; }

/* An array as such rows, which lie along its first dimension. */
kern_rows movable_rows(call *c, const array *a);

/* An array of int32 or int64. */
const array *read_indices(call *c, PyObject *object, const char *name, int flags);

/* Copies a sequence of integers, or an array of them in host memory. */
typedef struct integers {
    int64_t *at;
    int64_t count;
} integers;
integers read_integers(call *c, PyObject *object, const char *name);

#endif
