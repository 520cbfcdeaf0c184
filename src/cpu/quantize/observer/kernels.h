/* The kernels that observers need besides min/max. */
#ifndef KERNI_CPU_QUANTIZE_OBSERVER_KERNELS_H
#define KERNI_CPU_QUANTIZE_OBSERVER_KERNELS_H

#include "cpu/quantize/kernels.h"
#include "formulas/histogram.h"

/* The finite values of each row or column of a tile. Their range is in keys of their own bits, moved to the
 * top. */
typedef struct kerni_finite {
    int64_t *counts;
    kerni_key *lowest, *highest;
} kerni_finite;

/* These add row i, or column i, to entry i. */
typedef void kerni_finite_kernel(kern_dtype type, const char *x, const kerni_tile *tile, kerni_finite found);
KERNI_DECLARE_TIERS(kerni_finite_kernel, finite_rows);
KERNI_DECLARE_TIERS(kerni_finite_kernel, finite_columns);

/* Neighbouring values count in different copies of a bin, so that a run of equal ones does not wait on one.
 */
enum { KERNI_BIN_COPIES = 4 };

/* Counts n values, the finite ones of which lie in the bins' range. `tallies` has the copies of a bin for
 * those that are not finite, and then those of each real bin. */
typedef void kerni_tally_kernel(kern_dtype type, const char *x, int64_t n, const kerni_binning *binning,
                                uint32_t *tallies);
KERNI_DECLARE_TIERS(kerni_tally_kernel, tally);

#endif
