/* Cutting a tensor of [outer, channels, inner] into a box for each thread, and a box into the matrices that
 * kernels work on. */
#ifndef KERNI_CPU_QUANTIZE_TILES_H
#define KERNI_CPU_QUANTIZE_TILES_H

#include "jobs/quantize.h"
#include "runtime/context.h"

typedef struct kerni_box {
    kerni_span outer, channels, inner;
} kerni_box;

typedef enum kerni_axis { KERNI_OUTER, KERNI_CHANNELS, KERNI_INNER } kerni_axis;

/* An axis splits evenly enough if it has at least this many indices for each share. */
enum { KERNI_EVEN_SPLIT = 8 };

/* Returns the outermost axis that splits evenly, so that shares are contiguous if they can be. */
kerni_axis kerni_axis_to_split(kerni_shape shape, int32_t shares);

kerni_box kerni_box_of_share(kerni_shape shape, kerni_axis axis, int32_t index, int32_t shares);

/* A matrix within the tensor. Offsets and the stride count elements. */
typedef struct kerni_tile {
    int64_t offset, rows, cols, stride;
    int64_t channel; /* the first element's channel */
    int64_t column;  /* the first element's index along `inner` */
    int64_t ahead;   /* if not 0, the kernel prefetches the input this many elements past each row */
} kerni_tile;

/* Whether to tile the tensor by column. Tiling by row gives each row of a tile one channel, which wastes most
 * of each vector if `inner` is short. Tiling by column lets a row run across channels, and keeps each column
 * within one channel. */
static inline bool kerni_tiles_by_column(kerni_shape shape)
{
    return shape.channels > 1 && (shape.inner < 16 || (shape.inner < 128 && shape.outer >= 64));
}

/* The most columns of a tile by column, so that the kernels' data for each column stays in L1. */
enum { KERNI_TILE_COLS = 1024 };

typedef void kerni_tile_visitor(void *state, const kerni_tile *tile);

/* Both cover the box with tiles and call `visit` on each. A tile by column starts at the start of a channel,
 * and its columns wrap around from the tensor's last channel to the first. */
void kerni_visit_by_row(kerni_shape shape, kerni_box box, kerni_tile_visitor *visit, void *state);
void kerni_visit_by_column(kerni_shape shape, kerni_box box, kerni_tile_visitor *visit, void *state);

#endif
