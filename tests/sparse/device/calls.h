/* Calls of the sparse operators on a device. Each function takes a call on host arrays, and runs it on their
 * device copies. */
#ifndef TESTS_SPARSE_DEVICE_CALLS_H
#define TESTS_SPARSE_DEVICE_CALLS_H

#include "tests/sparse/calls.h"
#include "tests/support/device/device.h"

/* The call with device copies in place of its arrays, unless the context is NULL. */
sparse_call call_on_device(kern_context *ctx, const sparse_call *c);

/* Runs the call on the device, which must give what the call's output arrays hold. */
void check_call(const sparse_call *c, const char *what);

/* Like check_call(), but first fills the outputs from the reference. */
void check_against_reference(const sparse_call *c, const char *what);

/* Checks a random call against the reference, and returns the call with its outputs filled in. */
sparse_call check_random_call(sparse_operator op, sparse_plan plan);

/* The call must fail alike on both devices, with a message that holds these words. */
__attribute__((format(printf, 2, 3))) void check_fault(const sparse_call *c, const char *format, ...);

/* ---- For examples ---- */

/* Takes the fields of a call, whose outputs hold what it should give. It releases the device copies. */
#define EXAMPLE(what, ...)                                                                                   \
    do {                                                                                                     \
        check_call(&(sparse_call){__VA_ARGS__}, what);                                                       \
        release_device_copies();                                                                             \
    } while (0)

#define I32(...) ((int32_t[]){__VA_ARGS__})
#define I64(...) ((int64_t[]){__VA_ARGS__})
#define F32(...) ((float[]){__VA_ARGS__})

#define TYPE_OF(array) _Generic(*(array), float : KERN_F32, int32_t : KERN_I32, int64_t : KERN_I64)

/* The arrays give their own types and counts. */
#define JAGGED(features, form, bounds, values)                                                               \
    jagged_of(features, form, TYPE_OF(bounds), bounds, COUNT(bounds), TYPE_OF(values), values, COUNT(values))

kern_jagged jagged_of(int64_t features, kern_bounds_form form, kern_dtype bounds_type, void *bounds,
                      int64_t bound_count, kern_dtype type, void *values, int64_t count);

#endif
