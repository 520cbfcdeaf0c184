/* What the drivers of linear layers and of convolutions share: how wide a panel is, and how tiles cover a
 * block's rows. */
#ifndef KERNI_CPU_LINEAR_TILES_H
#define KERNI_CPU_LINEAR_TILES_H

#include "cpu/linear/kernels.h"

enum { KERNI_PRODUCTS_AS_SLOW_AS_A_BYTE = 4 };

/* With few inputs, a panel widens while it still stays in L1. A tile then writes long runs of each row, which
 * the CPU prefetches. */
KERNI_INLINE int64_t kerni_panel_strips(const kerni_microkernel *microkernel, int64_t all_strips,
                                        int64_t strip_outputs, int64_t strip_bytes)
{
    enum { PANEL_BYTES = 20 << 10 };
    int64_t strips = microkernel->panel_strips;
    while (strips < all_strips && 2 * strips * strip_bytes <= PANEL_BYTES &&
           2 * strips * strip_outputs <= KERNI_MOST_PANEL_COLUMNS)
        strips *= 2;
    return strips;
}

/* Whether the microkernel multiplies codes of this type as they are. */
KERNI_INLINE bool kerni_has_format(const kerni_microkernel *microkernel, kern_dtype type)
{
    return (microkernel->activations == KERNI_ACTIVATIONS_U8 && type == KERN_U8) ||
           (microkernel->activations == KERNI_ACTIVATIONS_I8 && type == KERN_I8);
}

/* Whether the microkernel can read a caller's rows of codes, `stride` bytes apart, at full speed. */
KERNI_INLINE bool kerni_reads_codes_in_place(const kerni_microkernel *microkernel, kern_dtype type,
                                             int64_t inputs, int64_t stride)
{
    enum { CROWDED_STRIDE = 4096 }; /* rows that are a multiple of this far apart share a set of L1 */
    return kerni_has_format(microkernel, type) && (inputs & (microkernel->depth - 1)) == 0 &&
           stride % CROWDED_STRIDE != 0;
}

/* Copies the tile's strips to `room`, in the layout that the microkernel reads, and points the tile there. */
KERNI_INLINE void kerni_rearrange_panel(const kerni_microkernel *microkernel, const kern_weights *w,
                                        char *room, int64_t strip_bytes, kerni_tile *tile)
{
    for (int64_t s = 0; s < tile->strips; s++)
        microkernel->rearrange(w, tile->weights + s * tile->strip_bytes, room + s * strip_bytes);
    tile->weights = room;
    tile->strip_bytes = strip_bytes;
}

/* The stored strips that are needed after a panel. */
typedef struct kerni_next_panel {
    const char *first;
    int64_t strips, strip_bytes;
} kerni_next_panel;

/* How much of a block is left, the current tile included. */
typedef struct kerni_tile_walk {
    int64_t rows, tiles;
    kerni_next_panel next; /* with only the strips to prefetch */
} kerni_tile_walk;

KERNI_INLINE void kerni_fit_tile(const kerni_tile_walk *walk, kerni_tile *tile)
{
    /* A tile of very few rows is slow, so the last tiles share the shortfall of rows evenly. */
    while ((tile->rows - 1) * walk->tiles >= walk->rows)
        tile->rows--;
    /* Each of the last tiles prefetches one of every `tile_strips` strips of the next panel. */
    tile->prefetch_offset = walk->tiles <= walk->next.strips
                                ? (int64_t)((uintptr_t)walk->next.first - (uintptr_t)tile->weights) +
                                      (walk->tiles - 1) * walk->next.strip_bytes
                                : 0;
}

/* Makes `tile`, which points at the first of some `rows`, the first tile of them. */
KERNI_INLINE kerni_tile_walk kerni_start_walk(const kerni_microkernel *microkernel, int64_t rows,
                                              kerni_next_panel next, kerni_tile *tile)
{
    tile->rows = (int)kerni_min(rows, microkernel->tile_rows);
    next.strips = kerni_min(next.strips, microkernel->tile_strips);
    const kerni_tile_walk walk = {
        .rows = rows, .tiles = rows == tile->rows ? 1 : kerni_divide_up(rows, tile->rows), .next = next};
    kerni_fit_tile(&walk, tile);
    return walk;
}

KERNI_INLINE void kerni_skip_rows(kerni_tile *tile, int64_t rows)
{
    kerni_tile_output *out = &tile->out;
    tile->activations += rows * tile->row_stride;
    out->dst += rows * out->dst_stride;
    out->residual = out->residual ? out->residual + rows * out->residual_stride : NULL;
    out->rows = out->rows ? out->rows + rows : NULL;
}

/* Moves `tile` on to the next rows. Returns false if there are none. */
KERNI_INLINE bool kerni_next_tile(kerni_tile_walk *walk, kerni_tile *tile)
{
    if (--walk->tiles == 0)
        return false;
    walk->rows -= tile->rows;
    kerni_skip_rows(tile, tile->rows);
    kerni_fit_tile(walk, tile);
    return true;
}

/* Multiplies most of some `rows` if `multiply_plain` can, and moves `tile` past them. Returns how many are
 * left. If those tiles prefetched the `next` panel, this function sets its `strips` to 0. */
KERNI_INLINE int64_t kerni_run_plain_tiles(const kerni_microkernel *microkernel, int64_t rows,
                                           kerni_next_panel *next, kerni_tile *tile)
{
    if (!tile->out.panel->has_plain_codes || !microkernel->multiply_plain)
        return rows;
    /* A tile of one or two rows is slow. If so few would be left, a full tile's rows are left with them. */
    const int64_t tile_rows = microkernel->tile_rows, over = rows % tile_rows,
                  count = rows / tile_rows - (over > 0 && 2 * over < tile_rows);
    if (count <= 0)
        return rows;
    const kerni_plain_tiles tiles = {count, kerni_min(next->strips, microkernel->tile_strips)};
    tile->prefetch_offset = (int64_t)((uintptr_t)next->first - (uintptr_t)tile->weights);
    microkernel->multiply_plain(tile, tiles);
    if (count >= tiles.prefetching)
        next->strips = 0;
    if (over > 0)
        kerni_skip_rows(tile, count * tile_rows);
    return rows - count * tile_rows;
}

#endif
