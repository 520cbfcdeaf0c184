/* Powers of two. With ldexp(), the tests would spend a tenth of their time on them. */
#ifndef TESTS_REFERENCE_POWERS_H
#define TESTS_REFERENCE_POWERS_H

#include <stdint.h>
#include <string.h>

/* For the exponents of normal doubles. */
static inline double ref_two_to(int exponent)
{
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

#endif
