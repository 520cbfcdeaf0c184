#include "small_floats.h"

#include <math.h>
#include <string.h>

#include "powers.h"

typedef struct format {
    int steps, bias; /* the codes for each power of two, and the exponent's bias */
    int top;         /* the highest code that is a number */
} format;

static const format e2m1 = {.steps = 2, .bias = 1, .top = 7};

static format format_of(kern_dtype type, const kern_float_qparams *p)
{
    switch (type) {
    case KERN_F8_E4M3FN: return (format){.steps = 8, .bias = 7, .top = 0x7e};
    case KERN_F8_E5M2: return (format){.steps = 4, .bias = 15, .top = 0x7b};
    case KERN_F16: return (format){.steps = 1024, .bias = 15, .top = 0x7bff};
    case KERN_BF16: return (format){.steps = 128, .bias = 127, .top = 0x7f7f};
    default: return (format){.steps = 128 >> p->exponent_bits, .bias = p->exponent_bias, .top = 0x7f};
    }
}

/* Past the top it goes on as if there were more numbers. */
static double magnitude_of(format f, int code)
{
    const int exponent = code / f.steps;
    return ((double)(code % f.steps) / f.steps + (exponent > 0)) *
           ref_two_to((exponent > 0 ? exponent : 1) - f.bias);
}

/* The code nearest to a magnitude, or one past the top. */
static int nearest_code(format f, double x, bool ties_away)
{
    int below = 0;
    for (int step = f.top > 0x7f ? 0x4000 : 0x40; step > 0; step /= 2)
        below += below + step <= f.top && magnitude_of(f, below + step) <= x ? step : 0;
    const double middle = (magnitude_of(f, below) + magnitude_of(f, below + 1)) / 2;
    return below + (x > middle || (x == middle && (ties_away || below % 2)));
}

int64_t ref_code_size(kern_dtype code_type)
{
    return code_type == KERN_F16 || code_type == KERN_BF16 ? 2 : 1;
}

void ref_store_small_float(kern_dtype code_type, const kern_float_qparams *p, void *codes, int64_t i, float x)
{
    const format f = format_of(code_type, p);
    const int sign = ref_code_size(code_type) == 2 ? 0x8000 : 0x80;
    const double limit = p->overflow == KERN_OVERFLOW_SHOWS ? INFINITY
                         : p->largest > 0                   ? p->largest
                                                            : magnitude_of(f, f.top);
    int code = nearest_code(f, fmin(fabsf(x), limit), p->ties == KERN_TIES_AWAY);
    if (isnan(x))
        code = code_type == KERN_U8 ? code : sign - 1;
    else if (signbit(x))
        code += sign;
    if (sign == 0x80)
        ((uint8_t *)codes)[i] = (uint8_t)code;
    else
        memcpy((char *)codes + 2 * i, &(uint16_t){(uint16_t)code}, 2);
}

float ref_load_small_float(kern_dtype code_type, const kern_float_qparams *p, const void *codes, int64_t i)
{
    if (ref_code_size(code_type) == 2)
        return (float)ref_load(code_type, codes, i);
    const format f = format_of(code_type, p);
    const int byte = ((const uint8_t *)codes)[i], code = byte % 128;
    const float magnitude = code <= f.top                                    ? (float)magnitude_of(f, code)
                            : code_type == KERN_F8_E5M2 && code == f.top + 1 ? INFINITY
                                                                             : NAN;
    return byte >= 128 ? -magnitude : magnitude;
}

int64_t ref_mx4_row_bytes(int64_t cols, int64_t group_size)
{
    return (cols + group_size - 1) / group_size * (group_size / 2 + 1);
}

static int scale_exponent(double largest, kern_mx4_scale rule)
{
    if (largest == 0)
        return -127;
    int exponent = ilogb(largest);
    const double mantissa = ldexp(largest, -exponent);
    exponent += rule == KERN_MX4_EVEN      ? mantissa > 1.75
                : rule == KERN_MX4_NEAREST ? mantissa * mantissa > 2
                                           : rule == KERN_MX4_CEIL && mantissa > 1;
    return (int)fmin(fmax(exponent - 2, -127), 125);
}

void ref_mx4_quantize(kern_dtype type, const void *x, unsigned char *bytes, int64_t rows, int64_t cols,
                      const kern_mx4_options *o)
{
    const int64_t size = o->group_size;
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t first = 0; first < cols; first += size, bytes += size / 2 + 1) {
            const int64_t count = cols - first < size ? cols - first : size, at = r * cols + first;
            double largest = 0;
            for (int64_t i = 0; i < count; i++)
                largest = isnan(ref_load(type, x, at + i)) ? INFINITY
                                                           : fmax(largest, fabs(ref_load(type, x, at + i)));
            memset(bytes, 0, (size_t)size / 2);
            const int exponent = isinf(largest) ? 128 : scale_exponent(largest, o->scale);
            bytes[size / 2] = (unsigned char)(exponent + 127);
            for (int64_t i = 0; i < count && !isinf(largest); i++) {
                const double value = ref_load(type, x, at + i);
                const int code =
                    nearest_code(e2m1, fmin(ldexp(fabs(value), -exponent), 6), o->ties != KERN_TIES_TO_EVEN);
                bytes[i / 2] |= (unsigned char)((code + (signbit(value) ? 8 : 0)) << i % 2 * 4);
            }
        }
    }
}

void ref_mx4_dequantize(const unsigned char *bytes, kern_dtype type, void *x, int64_t rows, int64_t cols,
                        const kern_mx4_options *o)
{
    const int64_t size = o->group_size;
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t col = 0; col < cols; col++) {
            const unsigned char *group =
                bytes + r * ref_mx4_row_bytes(cols, size) + col / size * (size / 2 + 1);
            const int code = (group[col % size / 2] >> col % 2 * 4) % 16, byte = group[size / 2];
            const double magnitude = byte == 255 ? NAN : ldexp(magnitude_of(e2m1, code % 8), byte - 127);
            ref_store(type, x, r * cols + col,
                      magnitude >= 0x1p128 ? copysign(INFINITY, 7.5 - code)
                                           : copysign(magnitude, 7.5 - code));
        }
    }
}
