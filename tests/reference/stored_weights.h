/* The stored form of packed weights, as docs/linear.md gives it. */
#ifndef TESTS_REFERENCE_STORED_WEIGHTS_H
#define TESTS_REFERENCE_STORED_WEIGHTS_H

#include "linear.h"

/* Where the header's fields lie. */
enum {
    REF_AT_CHECKSUM = 8,
    REF_AT_VERSION = 16,
    REF_AT_FORM = 20,
    REF_AT_BYTES = 24,
    REF_AT_OUTPUTS = 32,
    REF_AT_INPUTS = 40,
    REF_AT_TYPE = 48,
    REF_AT_BITS = 49,
    REF_AT_SCALE_TYPE = 50,
    REF_AT_FLAGS = 51,
    REF_AT_GROUP_SIZE = 52,
    REF_AT_RESERVED = 56,
    REF_HEADER_BYTES = 64
};

/* Writes the layer's stored form unless `form` is NULL, and returns its bytes. */
int64_t ref_store_weights(const ref_layer *layer, unsigned char *form);

/* Writes a little-endian number of `bytes`. */
void ref_put_number(unsigned char *at, int bytes, uint64_t number);

/* Sets the checksum of a form whose `bytes` are a multiple of 64. */
void ref_sign_weights(unsigned char *form, int64_t bytes);

#endif
