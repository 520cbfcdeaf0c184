/* Loading, storing and rounding single elements of any type. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "powers.h"
#include "reference.h"

int64_t ref_size(kern_dtype type)
{
    if (type == KERN_I64)
        return 8;
    return type == KERN_I8 || type == KERN_U8 ? 1 : type == KERN_F16 || type == KERN_BF16 ? 2 : 4;
}

static int fraction_bits(kern_dtype type) { return type == KERN_F16 ? 10 : 7; }
static int exponent_bias(kern_dtype type) { return type == KERN_F16 ? 15 : 127; }

static double decode(kern_dtype type, int bits)
{
    const int places = fraction_bits(type), one = 1 << places, bias = exponent_bias(type);
    const int exponent = bits % 32768 >> places, fraction = bits & (one - 1);
    double magnitude = exponent == 0 ? fraction * ref_two_to(1 - bias - places)
                                     : (one + fraction) * ref_two_to(exponent - bias - places);
    if (exponent == 2 * bias + 1)
        magnitude = fraction ? NAN : INFINITY;
    return bits >= 32768 ? -magnitude : magnitude;
}

/* The exponent of a normal double. Those of zero and of infinity lie beyond the exponents of all floats. */
static int exponent_of(double x)
{
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (int)((bits >> 52) % 2048) - 1023;
}

static uint16_t encode(kern_dtype type, double x)
{
    const int places = fraction_bits(type), one = 1 << places, bias = exponent_bias(type);
    const int infinity = (2 * bias + 1) * one;
    if (isnan(x))
        return (uint16_t)(infinity + 1);
    const int exponent = exponent_of(x) < 1 - bias ? 1 - bias : exponent_of(x);
    /* A significand that rounds up to 2 carries into the exponent, which may give infinity. */
    const int bits = exponent > bias
                         ? infinity
                         : (exponent + bias - 1) * one + (int)rint(fabs(x) * ref_two_to(places - exponent));
    return (uint16_t)(bits + (signbit(x) ? 32768 : 0));
}

/* An element may lie at any address. With memcpy(), each access would be a slow call under the sanitizers. */
typedef float __attribute__((aligned(1), may_alias)) unaligned_f32;
typedef int32_t __attribute__((aligned(1), may_alias)) unaligned_i32;
typedef uint16_t __attribute__((aligned(1), may_alias)) unaligned_half;

double ref_load(kern_dtype type, const void *array, int64_t i)
{
    switch (type) {
    case KERN_F32: return ((const unaligned_f32 *)array)[i];
    case KERN_I32: return ((const unaligned_i32 *)array)[i];
    case KERN_I8: return ((const int8_t *)array)[i];
    case KERN_U8: return ((const uint8_t *)array)[i];
    case KERN_F16:
    case KERN_BF16: return decode(type, ((const unaligned_half *)array)[i]);
    default: abort();
    }
}

void ref_store(kern_dtype type, void *array, int64_t i, double value)
{
    switch (type) {
    case KERN_F32: ((unaligned_f32 *)array)[i] = (float)value; break;
    case KERN_I32: ((unaligned_i32 *)array)[i] = (int32_t)value; break;
    case KERN_I8: ((int8_t *)array)[i] = (int8_t)value; break;
    case KERN_U8: ((uint8_t *)array)[i] = (uint8_t)value; break;
    case KERN_F16:
    case KERN_BF16: ((unaligned_half *)array)[i] = encode(type, value); break;
    default: abort();
    }
}

int64_t ref_load_integer(kern_dtype type, const void *array, int64_t i)
{
    if (type == KERN_I32)
        return (int64_t)ref_load(type, array, i);
    int64_t value;
    memcpy(&value, (const char *)array + i * ref_size(type), sizeof value);
    return value;
}

void ref_store_integer(kern_dtype type, void *array, int64_t i, int64_t value)
{
    if (type == KERN_I32)
        ref_store(type, array, i, (double)value);
    else
        memcpy((char *)array + i * ref_size(type), &value, sizeof value);
}

double ref_round(kern_dtype type, double x)
{
    return type == KERN_F32 ? (float)x : decode(type, encode(type, x));
}
