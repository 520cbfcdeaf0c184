/* The container that every stored form of weights shares: a header with a checksum, and then the form's
 * arrays. A call that packs weights takes these steps:
 *
 *     kern_weights shape = {...};     what the header will say
 *     kerni_measure_weights()
 *     kerni_create_weights()
 *     fill in every byte of the arrays, their padding included, or kern_weights_destroy() on failure
 *     kerni_seal_weights() */
#ifndef KERNI_LINEAR_STORED_FORM_H
#define KERNI_LINEAR_STORED_FORM_H

#include "jobs/weights.h"

/* Checks the shape and the other fields that the header holds, and sets `shape->bytes`. */
kern_status kerni_measure_weights(kern_weights *shape);

/* Checks the `memory` and `memory_bytes` of a call's options against the measured `shape`. */
kern_status kerni_check_weights_memory(const kern_weights *shape, const void *memory, int64_t memory_bytes);

/* Makes a handle like the measured `shape`, whose arrays are not yet filled. They lie in `memory`, or with
 * NULL in the handle's own allocation. The header is cleared, so that no reader takes them for a form. */
kern_status kerni_create_weights(kern_context *ctx, const kern_weights *shape, void *memory,
                                 kern_weights **weights);

/* Writes the header, with the checksum of the filled arrays. */
void kerni_seal_weights(const kern_weights *w);

/* Makes a handle on the form in `data`, if that passes the `check`. */
kern_status kerni_open_weights(kern_context *ctx, const char *data, int64_t bytes, kern_weights_check check,
                               kern_weights **weights);

#endif
