/* Random numbers, quantization parameters and shapes. */
#ifndef TESTS_SUPPORT_RANDOM_H
#define TESTS_SUPPORT_RANDOM_H

#include "tests/reference/reference.h"

uint32_t random_bits(void);

/* From `least` to `most`, inclusive. */
int64_t random_in(int64_t least, int64_t most);
double random_real(double least, double most);
#define RANDOM_OF(array) ((array)[random_in(0, (int64_t)(sizeof(array) / sizeof *(array)) - 1)])

extern const kern_dtype float_types[3], code_types[3];

/* Valid parameters, with the whole range of the type's codes or a part of it. */
kern_qparams random_qparams(kern_dtype code_type);

kern_choose_options random_choose_options(kern_dtype code_type);

/* A value to quantize with `p`, whose qmin and qmax must be spelled out. It is mostly in the range of the
 * codes, often at a tie between two, and at times huge, tiny or NaN. */
float random_value_for(const kern_qparams *p);

/* A tensor as the calls that work per channel see it. */
typedef struct shape {
    int64_t outer, channels, inner;
} shape;

int64_t elements_of(shape s);
int64_t channel_of(shape s, int64_t i);

/* Small shapes of every kind, with lengths on both sides of each tier's vectors and blocks. */
shape random_shape(void);

/* Shapes that are large enough for threads and for streaming: one for each way in which a driver cuts up a
 * tensor. */
enum { LARGE_SHAPES = 12 };
extern const shape large_shapes[LARGE_SHAPES];

#endif
