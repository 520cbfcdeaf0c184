/* The wide microkernels for panels that have plain codes: see kernels.h. One call runs through many tiles and
 * has only one output stage, which matters where rows are many and inputs few. */
#include "cpu/linear/multiply_step.h"

#ifndef KERNI_TIER_scalar /* which is built for size */

/* The constants that a pass is compiled for. */
typedef struct plain_shape {
    product_kind kind;
    bool has_residual;
    int vectors;
} plain_shape;

VEC_INLINE void move_down_a_tile(plain_shape shape, kerni_tile *tile)
{
    tile->activations += MOST_TILE_ROWS * tile->row_stride;
    tile->out.dst += MOST_TILE_ROWS * tile->out.dst_stride;
    if (shape.has_residual)
        tile->out.residual += MOST_TILE_ROWS * tile->out.residual_stride;
}

/* The images of a batch come from memory, in runs that are too short for the CPU to foresee. So each tile
 * prefetches the rows and the results of the tile that comes this many tiles after it. */
enum { TILES_AHEAD = 2 };

VEC_INLINE void prefetch_results(plain_shape shape, const kerni_tile *tile, int64_t column)
{
    const char *at = (shape.has_residual ? tile->out.residual : tile->out.dst) + column;
    const int64_t stride = shape.has_residual ? tile->out.residual_stride : tile->out.dst_stride;
    EACH_OF_ROW (r, MOST_TILE_ROWS)
        vec_prefetch_near(at, (TILES_AHEAD * MOST_TILE_ROWS + r) * stride);
}

/* multiply_vectors() for a `stack` of full tiles, each below the one before. */
VEC_INLINE void multiply_stack(plain_shape shape, int stack, kerni_tile tile, int64_t first)
{
    const product_kind kind = shape.kind;
    const bool is_widest = shape.vectors == REGISTER_VECTORS;
    const int64_t row_bytes = 4 * steps_of(kind),
                  k_groups = (int64_t)((uint64_t)(tile.inputs + 3) / KERNI_CODE_K_GROUP);
    const char *weights = tile.weights + vector_offset(kind, first, tile.strip_bytes);
    const char *activations[REGISTER_VECTORS];
    running_sums sums[REGISTER_VECTORS];
    EACH_OF_ROW (s, stack) {
        activations[s] = tile.activations + s * MOST_TILE_ROWS * tile.row_stride;
        start_tile(sums[s].ints, MOST_TILE_ROWS, shape.vectors, &tile.out, first * VEC_LANES);
    }
    if (is_widest)
        prefetch_results(shape, &tile, first * VEC_LANES);
    int64_t later_rows = TILES_AHEAD * MOST_TILE_ROWS * tile.row_stride;
    for (const char *end = weights + k_groups * KERNI_LINE; weights < end; weights += KERNI_LINE) {
        if (is_widest) {
            vec_prefetch(weights, tile.prefetch_offset);
            vec_prefetch(activations[0], later_rows);
            /* `activations` advances by one row's bytes, so the prefetch advances by those of all six. */
            later_rows += (MOST_TILE_ROWS - 1) * row_bytes;
        }
        EACH_SUM_VECTOR (step, steps_of(kind), s, stack) {
            const k_group_cursor at = {activations[s], weights, tile.row_stride, tile.strip_bytes};
            multiply_step(kind, MOST_TILE_ROWS, shape.vectors, at, (int)step, &sums[s]);
        }
        EACH_OF_ROW (s, stack) {
            activations[s] += row_bytes;
            VEC_OPAQUE(activations[s]);
        }
    }
    EACH_OF_ROW (s, stack) {
        finish_plain_tile(shape.has_residual, sums[s].ints, shape.vectors, &tile.out, first * VEC_LANES);
        if (s + 1 < stack)
            move_down_a_tile(shape, &tile);
    }
}

/* Multiplies the `tiles` by some of a panel's `vectors`. Dot products are so quick that a narrow tile would
 * wait for its loads and its output stage, so such tiles are stacked until they fill the registers. */
VEC_INLINE void multiply_plain_tiles(plain_shape shape, kerni_tile tile, kerni_plain_tiles tiles,
                                     kerni_span vectors)
{
    const int stack = shape.kind == OF_QUADS ? REGISTER_VECTORS / shape.vectors : 1;
    const int64_t next_panel = tile.prefetch_offset;
    int64_t i = 0;
    for (; stack > 1 && i + stack <= tiles.count; i += stack) {
        multiply_stack(shape, stack, tile, vectors.begin);
        EACH_OF_ROW (s, stack)
            move_down_a_tile(shape, &tile);
    }
    for (; i < tiles.count; i++, move_down_a_tile(shape, &tile)) {
        tile.prefetch_offset = i < tiles.prefetching ? next_panel + i * tile.strip_bytes : 0;
        for (int64_t vector = vectors.begin; vector < vectors.end; vector += shape.vectors)
            multiply_stack(shape, 1, tile, vector);
    }
}

/* A pass multiplies the tiles by a constant number of vectors at a time. Only the widest pass may be given
 * more `vectors` than that number. */
typedef void plain_pass(const kerni_tile *tile, kerni_plain_tiles tiles, kerni_span vectors);

KERNI_INLINE void cover_plain_panel(plain_pass *widest, plain_pass *by_two, plain_pass *by_one,
                                    const kerni_tile *tile, kerni_plain_tiles tiles)
{
    const int64_t vectors = kerni_divide_up(tile->out.panel->columns, VEC_LANES),
                  after_widest = vectors - vectors % REGISTER_VECTORS, after_two = vectors - vectors % 2;
    if (after_widest > 0)
        widest(tile, tiles, (kerni_span){0, after_widest});
    if (REGISTER_VECTORS > 2 && after_two > after_widest)
        by_two(tile, tiles, (kerni_span){after_widest, after_two});
    if (vectors > after_two)
        by_one(tile, tiles, (kerni_span){after_two, vectors});
}

/* Each pass is a function of its own, so that its few values all stay in registers. */
#define DEFINE_PLAIN_PASS(name, kind, has_residual, width)                                                   \
    KERNI_NOINLINE void name(const kerni_tile *tile, kerni_plain_tiles tiles, kerni_span vectors)            \
    {                                                                                                        \
        multiply_plain_tiles((plain_shape){kind, has_residual, width}, *tile, tiles, vectors);               \
    }

/* Defines `function`, a kerni_multiply_plain_kernel, and its passes, whose names start with `name`. */
#define DEFINE_PLAIN(function, name, kind)                                                                   \
    DEFINE_PLAIN_PASS(name##_1, kind, false, 1)                                                              \
    DEFINE_PLAIN_PASS(name##_2, kind, false, 2)                                                              \
    DEFINE_PLAIN_PASS(name##_all, kind, false, REGISTER_VECTORS)                                             \
    DEFINE_PLAIN_PASS(name##_adding_1, kind, true, 1)                                                        \
    DEFINE_PLAIN_PASS(name##_adding_2, kind, true, 2)                                                        \
    DEFINE_PLAIN_PASS(name##_adding_all, kind, true, REGISTER_VECTORS)                                       \
    void function(const kerni_tile *tile, kerni_plain_tiles tiles)                                           \
    {                                                                                                        \
        if (tile->out.residual)                                                                              \
            cover_plain_panel(name##_adding_all, name##_adding_2, name##_adding_1, tile, tiles);             \
        else                                                                                                 \
            cover_plain_panel(name##_all, name##_2, name##_1, tile, tiles);                                  \
    }

DEFINE_PLAIN(VEC_KERNEL(multiply_plain), pairs, OF_PAIRS)

#ifdef VEC_DOT_KERNEL
DEFINE_PLAIN(VEC_DOT_KERNEL(multiply_plain), quads, OF_QUADS)
#endif

#endif
