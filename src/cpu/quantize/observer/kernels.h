/* The kernels that observers need besides min/max. */
#ifndef KERNI_CPU_QUANTIZE_OBSERVER_KERNELS_H
#define KERNI_CPU_QUANTIZE_OBSERVER_KERNELS_H

#include "cpu/quantize/kernels.h"
#include "formulas/histogram.h"

/* The count and the range of the finite values of each row or column of a tile. The keys are made from the
 * values' own bits, aligned to the top of 32 bits, so an f16 is not converted. */
typedef struct kerni_finite {
    int64_t *counts;
    kerni_key *lowest, *highest;
} kerni_finite;

/* Adds row i, or column i, of the tile to entry i of `found`. */
typedef void kerni_finite_kernel(kern_dtype type, const char *x, const kerni_tile *tile, kerni_finite found);
KERNI_DECLARE_TIERS(kerni_finite_kernel, finite_rows);
KERNI_DECLARE_TIERS(kerni_finite_kernel, finite_columns);

/* Each bin has several counters, which neighbouring values take in turn. A run of equal values would
 * otherwise wait on a single counter. */
enum { KERNI_BIN_COPIES = 4 };

/* Counts `n` values, of which the finite ones must lie in the bins' range. `tallies` has KERNI_BIN_COPIES
 * counters for the values that are not finite, followed by as many for each bin. */
typedef void kerni_tally_kernel(kern_dtype type, const char *x, int64_t n, const kerni_binning *binning,
                                uint32_t *tallies);
KERNI_DECLARE_TIERS(kerni_tally_kernel, tally);

#endif
