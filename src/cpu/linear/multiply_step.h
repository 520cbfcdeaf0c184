/* The step that microkernels repeat: one k-group's multiply-adds for a tile. */
#ifndef KERNI_CPU_LINEAR_MULTIPLY_STEP_H
#define KERNI_CPU_LINEAR_MULTIPLY_STEP_H

#include "cpu/linear/output_stage.h"

/* How a k-group is multiplied. The kinds with float sums come first. */
typedef enum product_kind {
    OF_F32,   /* an FMA */
    OF_F16,   /* an FMA, after widening the weights to f32 */
    OF_BF16,  /* likewise */
    OF_PAIRS, /* twice two products of i16 in each lane: of the k-group's even inputs, then of its odd ones */
    OF_QUADS, /* four products of bytes in each lane, by a dot-product instruction */
    OF_MATRICES /* two rows by two outputs by 8 inputs, by a matrix instruction, from a rearranged panel */
} product_kind;

/* How many multiply-adds a k-group takes. Each reads 4 bytes of a row. */
KERNI_INLINE int steps_of(product_kind kind) { return kind == OF_PAIRS ? 2 : 1; }

/* The bytes of an output's k-group. */
KERNI_INLINE int64_t lane_bytes(product_kind kind)
{
    return kind == OF_F16 || kind == OF_BF16 ? 2 : kind == OF_MATRICES ? 8 : 4;
}

/* Loads a vector of k-groups, widened to what a `step` of the multiply-add takes. The even bytes are the odd
 * ones of a load that starts a byte earlier, which saves a shift. The form's header precedes every strip. */
VEC_INLINE vint load_weights(product_kind kind, const char *p, int step)
{
    if (kind == OF_F16 || kind == OF_BF16)
        return vf32_bits(vf32_load_widened(kind == OF_F16 ? KERN_F16 : KERN_BF16, p));
    return kind == OF_PAIRS ? vint_odd_i8(vint_load(p + step - 1)) : vint_load_once(p);
}

/* ---- Wide tiles, which have an output in each lane ---- */

enum {
    STRIP_VECTORS = KERNI_STRIP_OUTPUTS / VEC_LANES,
    /* How many vectors of outputs are multiplied at once. With six rows, this leaves registers for the
     * factors. A single row needs MOST_TILE_VECTORS sums in flight to hide the multiply-add's latency. */
    REGISTER_VECTORS = VEC_REGISTERS == 32 ? 4 : 2,
    PANEL_VECTORS = 4
};

/* The offset of the `vector`-th vector of outputs from the start of a strip. */
KERNI_INLINE int64_t vector_offset(product_kind kind, int64_t vector, int64_t strip_bytes)
{
    const int64_t strip = (int64_t)((uint64_t)vector / STRIP_VECTORS); /* which needs no sign's correction */
    return strip * strip_bytes + (vector - strip * STRIP_VECTORS) * VEC_LANES * lane_bytes(kind);
}

/* A tile's running sums. `kind`, `rows` and `vectors` are compile-time constants wherever they appear, so the
 * sums that `kind` uses are registers and the others vanish. */
typedef struct running_sums {
    tile_sums ints;
    vf32 floats[MOST_TILE_ROWS][MOST_TILE_VECTORS];
} running_sums;

/* Where a k-group's factors lie. */
typedef struct k_group_cursor {
    const char *activations, *weights;
    int64_t row_stride, strip_bytes;
} k_group_cursor;

/* Loads `vectors` vectors of weights, and multiplies each lane of them by 4 bytes of each row. */
VEC_INLINE void multiply_step(product_kind kind, int rows, int vectors, k_group_cursor at, int step,
                              running_sums *sums)
{
    /* With 16 registers, a single row's eight vectors leave no room to load all their weights at once. */
    const bool is_cramped = 2 * vectors >= VEC_REGISTERS;
    vint weights[MOST_TILE_VECTORS];
    if (!is_cramped)
        EACH_OF_ROW (v, vectors)
            weights[v] = load_weights(kind, at.weights + vector_offset(kind, v, at.strip_bytes), step);
    EACH_OF_ROW (r, rows) {
        const vint x = kind == OF_PAIRS ? vint_load_splat(at.activations + r * at.row_stride + 4 * step)
                                        : vint_load_factor(at.activations, r * at.row_stride);
        EACH_OF_ROW (v, vectors) {
            if (is_cramped)
                weights[v] = load_weights(kind, at.weights + vector_offset(kind, v, at.strip_bytes), step);
            if (kind == OF_PAIRS)
                sums->ints[r][v] = vint_dot_pairs(sums->ints[r][v], x, weights[v]);
            else if (kind == OF_QUADS)
                sums->ints[r][v] = vint_dot_quads_by(sums->ints[r][v], x, weights[v]);
            else
                sums->floats[r][v] = vf32_fma_by(x, vf32_from_bits(weights[v]), sums->floats[r][v]);
        }
    }
}

#endif
