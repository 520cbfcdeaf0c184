/* What the whole calls of kern.torch's converted layers share: reading their buffers, and 16-bit floats. */
#ifndef KERN_PYTHON_MODULES_H
#define KERN_PYTHON_MODULES_H

#include "binding.h"

/* A float array, and its values as f32: in the array itself, or else in scratch. */
typedef struct widened {
    const array *array;
    float *values;
} widened;

/* Fails unless `a` is absent or has a float type. */
void require_any_float(call *c, const array *a);

widened make_room_to_widen(call *c, const array *a);

/* Copy from the array to its values, and back. They do nothing if those are the same memory. */
kern_status widen(kern_context *ctx, widened w);
kern_status narrow(kern_context *ctx, widened w);

/* Opens the stored form in a layer's buffer until the call ends, so the call sees every write to it. */
const kern_weights *read_stored_form(call *c, PyObject *object);

/* Reads a layer's bias of any float type, or None. */
widened read_float_bias(call *c, PyObject *object, int64_t outputs);

#endif
