/* Loading, storing and rounding single elements of any type. */
#include <math.h>
#include <string.h>

#include "reference.h"

int64_t ref_size(kern_dtype type)
{
    if (type == KERN_I64)
        return 8;
    return type == KERN_I8 || type == KERN_U8 ? 1 : type == KERN_F16 || type == KERN_BF16 ? 2 : 4;
}

static int fraction_bits(kern_dtype type) { return type == KERN_F16 ? 10 : 7; }
static int exponent_bias(kern_dtype type) { return type == KERN_F16 ? 15 : 127; }

/* For the exponents of normal doubles. With ldexp(), the tests would spend a tenth of their time here. */
static double two_to(int exponent)
{
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static double decode(kern_dtype type, int bits)
{
    int one = 1 << fraction_bits(type), bias = exponent_bias(type);
    int exponent = bits % 32768 / one, fraction = bits % one;
    double magnitude = exponent == 0 ? (double)fraction / one * two_to(1 - bias)
                                     : (1 + (double)fraction / one) * two_to(exponent - bias);
    if (exponent == 2 * bias + 1)
        magnitude = fraction ? NAN : INFINITY;
    return bits >= 32768 ? -magnitude : magnitude;
}

static uint16_t encode(kern_dtype type, double x)
{
    int one = 1 << fraction_bits(type), bias = exponent_bias(type), infinity = (2 * bias + 1) * one;
    if (isnan(x))
        return (uint16_t)(infinity + 1);
    double bits = infinity;
    if (fabs(x) < two_to(bias + 1)) {
        int exponent = fabs(x) < two_to(1 - bias) ? 1 - bias : ilogb(x);
        bits = fmin(infinity, (exponent + bias - 1) * one + nearbyint(fabs(x) * two_to(-exponent) * one));
    }
    return (uint16_t)(bits + (signbit(x) ? 32768 : 0));
}

typedef union element {
    float f32;
    int32_t i32;
    int64_t i64;
    uint16_t half;
    int8_t i8;
    uint8_t u8;
} element;

double ref_load(kern_dtype type, const void *array, int64_t i)
{
    element e = {0};
    memcpy(&e, (const char *)array + i * ref_size(type), (size_t)ref_size(type));
    switch (type) {
    case KERN_F32: return e.f32;
    case KERN_I32: return e.i32;
    case KERN_I8: return e.i8;
    case KERN_U8: return e.u8;
    default: return decode(type, e.half);
    }
}

void ref_store(kern_dtype type, void *array, int64_t i, double value)
{
    element e;
    switch (type) {
    case KERN_F32: e.f32 = (float)value; break;
    case KERN_I32: e.i32 = (int32_t)value; break;
    case KERN_I8: e.i8 = (int8_t)value; break;
    case KERN_U8: e.u8 = (uint8_t)value; break;
    default: e.half = encode(type, value);
    }
    memcpy((char *)array + i * ref_size(type), &e, (size_t)ref_size(type));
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
