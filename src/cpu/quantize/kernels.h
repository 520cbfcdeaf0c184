/* The quantize family's kernels, which are compiled for each tier. A tile passed to them is never empty. */
#ifndef KERNI_CPU_QUANTIZE_KERNELS_H
#define KERNI_CPU_QUANTIZE_KERNELS_H

#include "cpu/quantize/tiles.h"
#include "cpu/tier.h"
#include "formulas/floats.h"

/* ---- Min/max ---- */

/* A key is an f32's bits, changed by kerni_flip_key() to sort as a signed integer. Keys are kept in the
 * arrays that will hold the floats, so the type may alias. */
typedef int32_t __attribute__((may_alias)) kerni_key;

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

#endif
