/* What the row formats are made of, and where the parts of a row lie. */
#ifndef KERNI_FORMULAS_ROW_FORMAT_H
#define KERNI_FORMULAS_ROW_FORMAT_H

#include <math.h>

#include "formulas/floats.h"
#include "kern/rows.h"

/* What a row's elements are. A row that is not bare also has a header of two numbers. */
typedef enum kerni_coding {
    KERNI_PLAIN,  /* the values */
    KERNI_AFFINE, /* integer codes; the header is a scale and a bias */
    KERNI_FP8     /* small floats; the header is their divisor and a zero. See KERNI_BARE_FP8_DIVISOR. */
} kerni_coding;

typedef struct kerni_row_traits {
    char name[12];
    kerni_coding coding;
    int bits;        /* of an element */
    kern_dtype type; /* of the header's numbers, or of plain elements */
    bool header_first;
    bool fits_stored_header; /* whether affine codes are found after the header has been rounded */
    bool is_bare;            /* whether it lacks a header and padding */
    int mantissa_bits;       /* of FP8, whose exponent bias is the largest exponent field */
} kerni_row_traits;

KERNI_SHARED bool kerni_is_row_format(kern_row_format format)
{
    return format >= KERN_ROW_F32 && format <= KERN_ROW_TBE_FP8;
}

/* `format` must be valid. */
KERNI_SHARED const kerni_row_traits *kerni_traits(kern_row_format format)
{
    /* In the order of kern_row_format. CUDA compiles this as C++, which cannot name the rows. */
    /* clang-format off */
    static const kerni_row_traits traits[] = {
     /*  name         coding        bits  type       header_first  fits_stored_header  is_bare  mantissa_bits */
        {"f32",       KERNI_PLAIN,  32,   KERN_F32,  false,        false,              true,    0},
        {"f16",       KERNI_PLAIN,  16,   KERN_F16,  false,        false,              true,    0},
        {"bf16",      KERNI_PLAIN,  16,   KERN_BF16, false,        false,              true,    0},
        {"q8",        KERNI_AFFINE, 8,    KERN_F32,  false,        false,              false,   0},
        {"q4",        KERNI_AFFINE, 4,    KERN_F16,  false,        true,               false,   0},
        {"q2",        KERNI_AFFINE, 2,    KERN_F16,  false,        true,               false,   0},
        {"tbe_q8",    KERNI_AFFINE, 8,    KERN_F16,  true,         false,              false,   0},
        {"tbe_q4",    KERNI_AFFINE, 4,    KERN_F16,  true,         true,               false,   0},
        {"tbe_q2",    KERNI_AFFINE, 2,    KERN_F16,  true,         true,               false,   0},
        {"hfp8_e4m3", KERNI_FP8,    8,    KERN_F32,  false,        false,              false,   3},
        {"hfp8_e5m2", KERNI_FP8,    8,    KERN_F32,  false,        false,              false,   2},
        {"q8_f16",    KERNI_AFFINE, 8,    KERN_F16,  false,        true,               false,   0},
        {"tbe_fp8",   KERNI_FP8,    8,    KERN_F32,  false,        false,              true,    3},
    };
    /* clang-format on */
    return &traits[format - KERN_ROW_F32];
}

/* Where things lie in a row, in bytes. */
typedef struct kerni_row_layout {
    int64_t elements;      /* the offset of the first element */
    int64_t element_bytes; /* of all elements and their padding, which is zero */
    int64_t header;        /* the offset of the header */
    int64_t bytes;         /* of the whole row */
} kerni_row_layout;

KERNI_SHARED kerni_row_layout kerni_layout(kern_row_format format, int64_t dim)
{
    const kerni_row_traits *t = kerni_traits(format);
    int64_t body = t->coding == KERNI_FP8 && !t->is_bare ? (dim + 3) / 4 * 4 : (dim * t->bits + 7) / 8;
    int64_t header = t->is_bare ? 0 : 2 * kerni_dtype_size(t->type);
    return (kerni_row_layout){.elements = t->header_first ? header : 0,
                              .element_bytes = body,
                              .header = t->header_first ? 0 : body,
                              .bytes = body + header};
}

/* The address of a row. The table's stride must be spelled out, not 0. */
KERNI_SHARED char *kerni_row(const kern_rows *table, int64_t row)
{
    return (char *)table->data + row * table->stride_bytes;
}

/* A row of floats, and the header that its extremes gave. */
typedef struct kerni_row_fit {
    kern_dtype type;
    const char *values;
    int64_t dim;
    int bits;
    float min, max, scale, bias;
} kerni_row_fit;

/* The highest affine code. */
KERNI_SHARED int32_t kerni_top_code(int bits) { return (1 << bits) - 1; }

/* What packing scales a row's largest magnitude to: the FP8 value just below 1. */
KERNI_SHARED float kerni_fp8_top(int mantissa_bits) { return 1 - 0.5F / (float)(1 << mantissa_bits); }

/* The smallest normal FP8 value. */
KERNI_SHARED float kerni_fp8_least_normal(int mantissa_bits)
{
    return kerni_f32_from_bits((uint32_t)(127 + 2 - (128 >> mantissa_bits)) << 23);
}

/* The divisor of FP8 rows that store none. It turns their exponent bias from 15 into 7. */
#define KERNI_BARE_FP8_DIVISOR 0x1p-8F

/* Added to a divisor, so that a constant row or a row of zeros does not divide by zero. */
#define KERNI_Q8_EPSILON 1e-8F
#define KERNI_FP8_EPSILON 1e-20F

/* The least magnitude that rounds to infinity in a float type. */
KERNI_SHARED float kerni_overflowing(kern_dtype type)
{
    return type == KERN_F16 ? 65520 : type == KERN_BF16 ? 0x1.ffp127F : INFINITY;
}

#endif
