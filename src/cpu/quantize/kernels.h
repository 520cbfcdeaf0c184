/* The quantize family's kernels, which are compiled for each tier. A tile passed to them is never empty. */
#ifndef KERNI_CPU_QUANTIZE_KERNELS_H
#define KERNI_CPU_QUANTIZE_KERNELS_H

#include "cpu/quantize/tiles.h"
#include "cpu/tier.h"
#include "formulas/floats.h"

/* A flat kernel does all the work of a call on one array of at most KERNI_MOST_FLAT values, which is too few
 * to share among threads or to stream. It takes the call's checked arguments in place of a job, and returns
 * KERN_OK so that an entry point can jump to it. The scalar tier has none. */
enum { KERNI_MOST_FLAT = KERNI_BYTES_PER_SHARE / 16 };

static inline bool kerni_suits_flat_kernel(int64_t n) { return n > 0 && n <= KERNI_MOST_FLAT; }

/* ---- Min/max ---- */

/* A key is an f32's bits, changed by kerni_flip_key() to sort as a signed integer. Keys are kept in the
 * arrays that will hold the floats, so the type may alias. */
typedef int32_t __attribute__((may_alias)) kerni_key;

/* A key beyond these two belongs to a NaN. */
enum { KERNI_PLUS_INFINITY_KEY = KERNI_F32_INFINITY, KERNI_MINUS_INFINITY_KEY = -KERNI_F32_INFINITY - 1 };

/* Replaces the keys of a range by the bits of its floats. If either end is a NaN, both become NaNs. */
KERNI_INLINE void kerni_keys_to_floats(kerni_key *lowest, kerni_key *highest)
{
    enum { QUIET_NAN = 0x7fc00000 }; /* the bits that make any f32 a NaN */
    const int32_t low = *lowest, high = *highest;
    const int32_t nan = -((low < KERNI_MINUS_INFINITY_KEY) | (high > KERNI_PLUS_INFINITY_KEY)) & QUIET_NAN;
    *lowest = kerni_flip_key(low) | nan;
    *highest = kerni_flip_key(high) | nan;
}

typedef kern_status kerni_flat_min_max_kernel(const void *x, int64_t n, float *min, float *max);

KERNI_DECLARE_TIERS(kerni_flat_min_max_kernel, min_max_flat); /* of f32 */

typedef void kerni_min_max_run_kernel(kern_dtype type, const char *x, int64_t n, kerni_key *lowest,
                                      kerni_key *highest);

/* Widens [*lowest, *highest] to hold n > 0 values. */
KERNI_DECLARE_TIERS(kerni_min_max_run_kernel, min_max_run);

typedef void kerni_min_max_kernel(kern_dtype type, const char *x, const kerni_tile *tile, kerni_key *lowest,
                                  kerni_key *highest);

/* Widen [lowest[i], highest[i]] to hold row i, or column i, of the tile. */
KERNI_DECLARE_TIERS(kerni_min_max_kernel, min_max_rows);
KERNI_DECLARE_TIERS(kerni_min_max_kernel, min_max_columns);

/* ---- Elementwise operations, called maps ---- */

/* The parameters of each column of a tile. */
typedef struct kerni_columns {
    _Alignas(KERNI_LINE) float scales[KERNI_TILE_COLS];
    float inverses[KERNI_TILE_COLS];
    int32_t zero_points[KERNI_TILE_COLS];
} kerni_columns;

/* Processes one tile of the job. `columns` is NULL if each row is one channel. With `stream`, stores may
 * bypass the cache. */
typedef void kerni_map_kernel(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                              bool stream);

KERNI_DECLARE_TIERS(kerni_map_kernel, quantize);
KERNI_DECLARE_TIERS(kerni_map_kernel, dequantize);
KERNI_DECLARE_TIERS(kerni_map_kernel, fake_quantize);
KERNI_DECLARE_TIERS(kerni_map_kernel, fake_quantize_backward);
KERNI_DECLARE_TIERS(kerni_map_kernel, requantize);
KERNI_DECLARE_TIERS(kerni_map_kernel, convert);

/* `params` is the caller's own, so its range of codes may still be [0, 0]. Conversion ignores it. */
typedef kern_status kerni_flat_map_kernel(kern_dtype src_type, const void *src, kern_dtype dst_type,
                                          void *dst, int64_t n, const kern_qparams *params);

KERNI_DECLARE_TIERS(kerni_flat_map_kernel, quantize_flat);
KERNI_DECLARE_TIERS(kerni_flat_map_kernel, dequantize_flat);
KERNI_DECLARE_TIERS(kerni_flat_map_kernel, convert_flat);

#endif
