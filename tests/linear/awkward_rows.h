/* Rows of f32 that 8-bit codes over their whole range would not serve, and some that they would. */
#ifndef TESTS_LINEAR_AWKWARD_ROWS_H
#define TESTS_LINEAR_AWKWARD_ROWS_H

#include <float.h>

#include "tests/reference/reference.h"
#include "tests/support/support.h"

typedef enum row_kind {
    BELL,
    RECTIFIED,
    FEW_OUTLIERS,
    MANY_OUTLIERS, /* nearly half */
    OUTLIERS_AT_SEVERAL_SCALES,
    RECTIFIED_WITH_OUTLIERS,
    TIED_OUTLIERS,
    SPARSE,
    ONE_HOT,
    SOFTMAX,
    OFFSET,
    OFFSET_WITH_OUTLIERS,
    CONSTANT,
    ZEROS,
    ROW_KINDS
} row_kind;

/* Near enough to normal, with a deviation of 1. */
static inline double random_bell(void)
{
    return random_real(-1, 1) + random_real(-1, 1) + random_real(-1, 1);
}

static inline double random_sign(void) { return random_in(0, 1) ? 1 : -1; }

/* `is_chosen` holds for one to three values of the row. `size` is that of its outliers or its offset. */
static inline double value_of_kind(row_kind kind, bool is_chosen, double size)
{
    const double x = random_bell();
    switch (kind) {
    case BELL: return x;
    case RECTIFIED: return x > 0 ? x : 0 * x;
    case FEW_OUTLIERS: return is_chosen ? size * x : x;
    case MANY_OUTLIERS: return random_real(0, 1) < 0.4 ? random_sign() * size * random_real(1, 2) : x;
    case OUTLIERS_AT_SEVERAL_SCALES: return random_in(0, 7) ? x : x * pow(size, random_real(0, 1.5));
    case RECTIFIED_WITH_OUTLIERS: return is_chosen ? size : fmax(x, 0);
    case TIED_OUTLIERS: return random_in(0, 9) ? random_sign() : size;
    case SPARSE: return is_chosen ? x * pow(size, random_real(0, 1)) : 0;
    case ONE_HOT: return is_chosen;
    case SOFTMAX: return exp(4 * x - 12);
    case OFFSET: return x - 10 * size;
    case OFFSET_WITH_OUTLIERS: return is_chosen ? 50 * size * x : x + 10 * size;
    case CONSTANT: return size;
    default: return 0 * x;
    }
}

/* The row's values are about `magnitude` times those above, which are below 1e7. */
static inline void fill_row(row_kind kind, double magnitude, void *row, int64_t n)
{
    const double size = pow(10, random_real(1, 4));
    const int64_t chosen[] = {random_in(0, n - 1), random_in(0, 2 * n), random_in(0, 2 * n)};
    for (int64_t i = 0; i < n; i++) {
        const double x =
            magnitude * value_of_kind(kind, i == chosen[0] || i == chosen[1] || i == chosen[2], size);
        ref_store(KERN_F32, row, i, fmax(-FLT_MAX, fmin(x, FLT_MAX)));
    }
}

/* Subnormals, both sides of the limits of codes' scales, and the largest f32. */
static const double row_magnitudes[] = {1, 1e-6, 1e-30, 1e30, 1e-36, 1e-42, 1e36};

#endif
