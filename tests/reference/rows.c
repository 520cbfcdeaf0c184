/* Packing and unpacking one row of any format. */
#include <math.h>
#include <string.h>

#include "powers.h"
#include "reference.h"

static bool is_plain(kern_row_format f) { return f <= KERN_ROW_BF16; }
static bool is_fp8(kern_row_format f)
{
    return f == KERN_ROW_HFP8_E4M3 || f == KERN_ROW_HFP8_E5M2 || f == KERN_ROW_TBE_FP8;
}
static bool is_tbe(kern_row_format f) { return f >= KERN_ROW_TBE_Q8 && f <= KERN_ROW_TBE_Q2; }
static kern_dtype header_type(kern_row_format f)
{
    return f == KERN_ROW_Q8 || is_fp8(f) ? KERN_F32 : KERN_F16;
}

static int code_bits(kern_row_format f)
{
    return f == KERN_ROW_Q4 || f == KERN_ROW_TBE_Q4 ? 4 : f == KERN_ROW_Q2 || f == KERN_ROW_TBE_Q2 ? 2 : 8;
}

int64_t ref_row_bytes(kern_row_format f, int64_t dim)
{
    if (is_plain(f))
        return dim * ref_size((kern_dtype)f);
    if (f == KERN_ROW_TBE_FP8)
        return dim;
    while (dim * code_bits(f) % (is_fp8(f) ? 32 : 8) != 0)
        dim++;
    return dim * code_bits(f) / 8 + 2 * ref_size(header_type(f));
}

unsigned char *row_of(const kern_rows *table, int64_t row)
{
    return (unsigned char *)table->data +
           row * (table->stride_bytes ? table->stride_bytes : ref_row_bytes(table->format, table->dim));
}

static int64_t codes_at(kern_row_format f) { return is_tbe(f) ? 4 : 0; }

static int64_t header_at(kern_row_format f, int64_t dim)
{
    return is_tbe(f) ? 0 : ref_row_bytes(f, dim) - 2 * ref_size(header_type(f));
}

static float half(float x) { return (float)ref_round(KERN_F16, x); }

static float fp8_value(kern_row_format f, int code)
{
    const int places = f == KERN_ROW_HFP8_E5M2 ? 2 : 3, one = 1 << places;
    const int bias = f == KERN_ROW_HFP8_E5M2 ? 31 : f == KERN_ROW_HFP8_E4M3 ? 15 : 7;
    const int exponent = code % 128 >> places, fraction = code & (one - 1);
    const float magnitude = (float)(exponent ? (one + fraction) * ref_two_to(exponent - bias - places)
                                             : fraction * ref_two_to(1 - bias - places));
    return code >= 128 ? -magnitude : magnitude;
}

/* The nearest code, and of two the even one. */
static int fp8_code(kern_row_format f, float x)
{
    int below = 0;
    for (int step = 64; step > 0; step /= 2)
        below += fp8_value(f, below + step) <= fabsf(x) ? step : 0;
    float middle = (fp8_value(f, below) + fp8_value(f, below + 1)) / 2;
    return below + (fabsf(x) > middle || (fabsf(x) == middle && below % 2)) + (signbit(x) ? 128 : 0);
}

static void put_code(kern_row_format f, unsigned char *row, int64_t col, int code)
{
    const int64_t bit = col * code_bits(f);
    row[codes_at(f) + bit / 8] |= (unsigned char)(code << bit % 8);
}

static int get_code(kern_row_format f, const unsigned char *row, int64_t col)
{
    const int64_t bit = col * code_bits(f);
    return row[codes_at(f) + bit / 8] >> bit % 8 & ((1 << code_bits(f)) - 1);
}

void ref_pack_row(kern_row_format f, const float *x, int64_t dim, unsigned char *row)
{
    memset(row, 0, (size_t)ref_row_bytes(f, dim));
    float lo = INFINITY, hi = -INFINITY, top = (float)(1 << code_bits(f)) - 1, header[2];
    for (int64_t i = 0; i < dim; i++) {
        ref_widen(x[i], &lo, &hi);
        if (is_plain(f))
            ref_store((kern_dtype)f, row, i, x[i]);
        if (f == KERN_ROW_TBE_FP8)
            row[i] = (unsigned char)fp8_code(f, x[i]);
    }
    if (is_plain(f) || f == KERN_ROW_TBE_FP8)
        return;
    const bool has_pytorch_bytes = f == KERN_ROW_Q8 || f == KERN_ROW_TBE_Q8;
    if (is_fp8(f)) {
        header[0] = (f == KERN_ROW_HFP8_E4M3 ? 0.9375F : 0.875F) / (1e-20F + fmaxf(fabsf(lo), fabsf(hi)));
        header[1] = 0;
    } else if (has_pytorch_bytes) {
        header[0] = (hi - lo) / 255;
        header[1] = lo;
    } else {
        header[1] = half(lo);
        header[0] = half((hi - header[1]) / top);
        header[0] = header[0] == 0 ? 1 : header[0];
    }
    for (int64_t i = 0; i < dim; i++)
        put_code(f, row, i,
                 is_fp8(f) ? fp8_code(f, x[i] * header[0])
                 : has_pytorch_bytes
                     ? (int)rintf((x[i] - lo) * (255 / (hi - lo + 1e-8F)))
                     : (int)fminf(fmaxf(rintf((x[i] - header[1]) * (1 / header[0])), 0), top));
    for (int i = 0; i < 2; i++)
        ref_store(header_type(f), row + header_at(f, dim), i, header[i]);
}

void ref_split_row(kern_row_format f, const unsigned char *row, int64_t dim, float *codes, float *scale,
                   float *bias)
{
    *scale = 1;
    *bias = 0;
    if (is_plain(f)) {
        for (int64_t i = 0; i < dim; i++)
            codes[i] = (float)ref_load((kern_dtype)f, row, i);
        return;
    }
    float first = f == KERN_ROW_TBE_FP8 ? 1 : (float)ref_load(header_type(f), row + header_at(f, dim), 0);
    for (int64_t i = 0; i < dim; i++)
        codes[i] = is_fp8(f) ? fp8_value(f, get_code(f, row, i)) / first : (float)get_code(f, row, i);
    if (!is_fp8(f)) {
        *scale = first;
        *bias = (float)ref_load(header_type(f), row + header_at(f, dim), 1);
    }
}

void ref_unpack_row(kern_row_format f, const unsigned char *row, int64_t dim, float *x)
{
    float scale, bias;
    ref_split_row(f, row, dim, x, &scale, &bias);
    for (int64_t i = 0; i < dim && !is_plain(f) && !is_fp8(f); i++)
        x[i] = fmaf(x[i], scale, bias);
}

void ref_move_row(kern_row_format from, const unsigned char *src, kern_row_format to, unsigned char *dst,
                  int64_t dim)
{
    memset(dst, 0, (size_t)ref_row_bytes(to, dim));
    for (int64_t i = 0; i < dim; i++)
        put_code(to, dst, i, get_code(from, src, i));
    for (int i = 0; i < 2; i++)
        ref_store(header_type(to), dst + header_at(to, dim), i,
                  ref_load(header_type(from), src + header_at(from, dim), i));
}
