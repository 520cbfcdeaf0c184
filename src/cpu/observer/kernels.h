/* The kernels that observers need besides min/max. */
#ifndef KERNI_CPU_OBSERVER_KERNELS_H
#define KERNI_CPU_OBSERVER_KERNELS_H

#include "core/histogram.h"
#include "cpu/quantize/kernels.h"

/* Widens [*lowest, *highest] to hold the finite ones of n values, and returns how many those are. */
typedef int64_t kerni_finite_range_kernel(kern_dtype type, const char *x, int64_t n, kerni_key *lowest,
                                          kerni_key *highest);
KERNI_DECLARE_TIERS(kerni_finite_range_kernel, finite_range);

/* Neighbouring values count in different copies of a bin, so that a run of equal ones does not wait on one.
 */
enum { KERNI_BIN_COPIES = 4 };

/* Counts n values, the finite ones of which lie in the bins' range. `tallies` has the copies of a bin for
 * those that are not finite, and then those of each real bin. */
typedef void kerni_tally_kernel(kern_dtype type, const char *x, int64_t n, const kerni_binning *binning,
                                uint32_t *tallies);
KERNI_DECLARE_TIERS(kerni_tally_kernel, tally);

#endif
