/* The microkernels, which multiply a tile: see kernels.h. A sum of floats runs through the k-groups in order,
 * whatever the tile's shape, so a row's result does not depend on the other rows. */
#include "cpu/linear/multiply_step.h"

/* ---- Wide microkernels ---- */

/* Computes `rows` x `vectors` vectors of results, from the tile's vector `first` on, which is a multiple of
 * `vectors`. */
VEC_INLINE void multiply_vectors(product_kind kind, int rows, int vectors, const kerni_tile *tile,
                                 int64_t first)
{
    const bool has_codes = kind > OF_BF16;
    const int64_t row_bytes = 4 * steps_of(kind), weight_bytes = KERNI_STRIP_OUTPUTS * lane_bytes(kind),
                  prefetch_offset = tile->prefetch_offset; /* the first two are those of a k-group */
    int64_t k_groups =
        has_codes ? (int64_t)((uint64_t)(tile->inputs + 3) / KERNI_CODE_K_GROUP) : tile->inputs;
    k_group_cursor at = {.activations = tile->activations,
                         .weights = tile->weights + vector_offset(kind, first, tile->strip_bytes),
                         .row_stride = tile->row_stride,
                         .strip_bytes = tile->strip_bytes};
    /* Cold weights are asked for a whole pass early: strips are too short for the CPU to find the streams. */
    const int strips = rows <= KERNI_MOST_STREAMING_ROWS ? vectors / STRIP_VECTORS : 0;
    const bool streams =
        strips > 0 && at.weights - tile->weights + strips * at.strip_bytes < tile->cold_bytes;
    running_sums sums;
    if (has_codes)
        start_tile(sums.ints, rows, vectors, &tile->out, first * VEC_LANES);
    EACH_SUM_VECTOR (r, rows, v, vectors)
        sums.floats[r][v] = vf32_splat(0);
    /* A last k-group of one input has no odd ones. Saving that step is worth a tenth of a short product. */
    if (kind == OF_PAIRS && (tile->inputs & 3) == 1) {
        k_group_cursor last = at;
        k_groups--;
        last.activations += k_groups * row_bytes;
        last.weights += k_groups * weight_bytes;
        multiply_step(kind, rows, vectors, last, 0, &sums);
    }
    /* If this loop were do-while, gcc would keep a second copy of each sum in it, and spill. */
    for (const char *end = at.activations + k_groups * row_bytes; at.activations < end;
         at.activations += row_bytes, at.weights += weight_bytes) {
        if (streams)
            EACH_OF_ROW (s, strips)
                vec_prefetch(at.weights, (strips + s) * at.strip_bytes);
        else if (rows > 2)
            vec_prefetch(at.weights, prefetch_offset);
        UNROLL
        for (int step = 0; step < steps_of(kind); step++)
            multiply_step(kind, rows, vectors, at, step, &sums);
    }
    EACH_SUM_VECTOR (r, rows, v, vectors)
        sums.ints[r][v] = has_codes ? sums.ints[r][v] : vf32_bits(sums.floats[r][v]);
    finish_tile(has_codes, sums.ints, rows, vectors, &tile->out, first * VEC_LANES);
}

#ifdef KERNI_TIER_neon
/* multiply_vectors() for OF_MATRICES. A vector of sums holds two rows by two outputs until the end. The last
 * row stands in for its missing partner. */
VEC_INLINE void multiply_matrices(int rows, int vectors, const kerni_tile *tile, int64_t first)
{
    enum { DEPTH = 8 };
    const int row_pairs = (rows + 1) / 2;
    const int64_t row_stride = tile->row_stride, prefetch_offset = tile->prefetch_offset;
    const char *activations = tile->activations, *end = activations + tile->inputs,
               *strip = tile->weights + vector_offset(OF_MATRICES, first, tile->strip_bytes);
    vint blocks[MOST_TILE_ROWS / 2][2 * REGISTER_VECTORS];
    EACH_SUM_VECTOR (pair, row_pairs, b, 2 * vectors)
        blocks[pair][b] = vint_splat(0);
    for (; activations < end; activations += DEPTH, strip += DEPTH * KERNI_STRIP_OUTPUTS) {
        vint x[MOST_TILE_ROWS / 2];
        EACH_OF_ROW (pair, row_pairs)
            x[pair] = vint_load_matrix(activations, 2 * pair * row_stride,
                                       kerni_min(2 * pair + 1, rows - 1) * row_stride);
        vec_prefetch_run(strip, prefetch_offset, DEPTH * KERNI_STRIP_OUTPUTS);
        EACH_OF_ROW (b, 2 * vectors) {
            const vint weights = vint_load(strip + b * VEC_BYTES);
            EACH_OF_ROW (pair, row_pairs)
                blocks[pair][b] = vint_dot_matrices(blocks[pair][b], x[pair], weights);
        }
    }
    tile_sums sums;
    start_tile(sums, rows, vectors, &tile->out, first * VEC_LANES);
    EACH_SUM_VECTOR (r, rows, v, vectors) {
        const vint left = blocks[r / 2][2 * v], right = blocks[r / 2][2 * v + 1];
        sums[r][v] =
            vint_add(sums[r][v], r % 2 ? vint_zip_high(8, left, right) : vint_zip_low(8, left, right));
    }
    finish_tile(true, sums, rows, vectors, &tile->out, first * VEC_LANES);
}
#endif

VEC_INLINE void multiply_part(product_kind kind, int rows, int vectors, const kerni_tile *tile, int64_t first)
{
#ifdef KERNI_TIER_neon
    if (kind == OF_MATRICES) {
        multiply_matrices(rows, vectors, tile, first);
        return;
    }
#endif
    multiply_vectors(kind, rows, vectors, tile, first);
}

/* Covers the panel's columns, taking as many vectors at once as fit the registers. */
VEC_INLINE void multiply_rows(product_kind kind, int rows, const kerni_tile *tile)
{
    const int64_t vectors = (int64_t)((uint64_t)(tile->out.panel->columns + VEC_LANES - 1) / VEC_LANES);
    int64_t vector = 0;
    for (; rows == 1 && kind != OF_MATRICES && vector + MOST_TILE_VECTORS <= vectors;
         vector += MOST_TILE_VECTORS)
        multiply_vectors(kind, rows, MOST_TILE_VECTORS, tile, vector);
    const int width = rows <= 2 ? 4 : REGISTER_VECTORS;
    for (; vector + width <= vectors; vector += width)
        multiply_part(kind, rows, width, tile, vector);
    for (; vector < vectors; vector++)
        multiply_part(kind, rows, 1, tile, vector);
}

/* Defines `name`, which multiplies a tile of any height. Each height has a function of its own, so that the
 * compiler allocates its registers separately. */
#define DEFINE_HEIGHT(name, kind, rows)                                                                      \
    KERNI_NOINLINE void name##_##rows(const kerni_tile *tile) { multiply_rows(kind, rows, tile); }

#define DEFINE_WIDE(name, kind)                                                                              \
    DEFINE_HEIGHT(name, kind, 1)                                                                             \
    DEFINE_HEIGHT(name, kind, 2)                                                                             \
    DEFINE_HEIGHT(name, kind, 3)                                                                             \
    DEFINE_HEIGHT(name, kind, 4)                                                                             \
    DEFINE_HEIGHT(name, kind, 5)                                                                             \
    DEFINE_HEIGHT(name, kind, 6)                                                                             \
    static void name(const kerni_tile *tile)                                                                 \
    {                                                                                                        \
        static void (*const of_height[MOST_TILE_ROWS])(const kerni_tile *) = {name##_1, name##_2, name##_3,  \
                                                                              name##_4, name##_5, name##_6}; \
        of_height[tile->rows - 1](tile);                                                                     \
    }

DEFINE_WIDE(multiply_f32, OF_F32)
DEFINE_WIDE(multiply_f16, OF_F16)
DEFINE_WIDE(multiply_bf16, OF_BF16)
DEFINE_WIDE(multiply_pairs, OF_PAIRS)

/* ---- Narrow microkernels, for codes with too few outputs to fill the lanes ----
 *
 * A strip is one output's weights, and the lanes hold consecutive k-groups. That changes the order of a sum,
 * which only integers allow. */

enum {
    ROWS_AT_ONCE = VEC_LANES < 4 ? VEC_LANES : 4,
    RUNS_PER_VECTOR = VEC_LANES / ROWS_AT_ONCE,
    OUTPUTS_AT_ONCE = 2
};

/* Returns the sums of neighbouring lanes: those of `a` in the first half, and those of `b` in the second. */
VEC_INLINE vint add_neighbours(vint a, vint b)
{
    vint even, odd;
    vint_deinterleave(4, a, b, &even, &odd);
    return vint_add(even, odd);
}

/* Joins 1, 2 or 4 vectors, so that the lanes of each add up to those of its part of the result. */
VEC_INLINE vint join_sums(const vint *v, int count)
{
    return count == 1   ? v[0]
           : count == 2 ? add_neighbours(v[0], v[1])
                        : add_neighbours(add_neighbours(v[0], v[1]), add_neighbours(v[2], v[3]));
}

/* Multiplies `outputs` strips from `first_output` on by `rows` rows from `first_row` on. Each of `joined`
 * gets an output's sums, and gives each of ROWS_AT_ONCE rows its part of the lanes. The tile's last row
 * stands in for those past it. */
VEC_INLINE void multiply_along_rows(product_kind kind, int rows, int outputs, const kerni_tile *tile,
                                    int64_t first_row, int64_t first_output, vint *joined)
{
    const char *starts[ROWS_AT_ONCE], *strip = tile->weights + first_output * tile->strip_bytes;
    vint sums[OUTPUTS_AT_ONCE][ROWS_AT_ONCE];
    EACH_OF_ROW (r, ROWS_AT_ONCE)
        starts[r] = tile->activations + kerni_min(first_row + r, tile->rows - 1) * tile->row_stride;
    EACH_SUM_VECTOR (j, outputs, r, ROWS_AT_ONCE)
        sums[j][r] = vint_splat(0);
    for (int64_t at = 0; at < tile->inputs; at += VEC_BYTES) {
        EACH_OF_ROW (step, steps_of(kind)) {
            vint weights[OUTPUTS_AT_ONCE];
            EACH_OF_ROW (j, outputs)
                weights[j] = load_weights(kind, strip + j * tile->strip_bytes + at, (int)step);
            EACH_OF_ROW (r, rows) {
                const vint codes = vint_load(starts[r] + at);
                const vint x = kind == OF_QUADS ? codes
                               : step == 0      ? vint_even_u8(codes)
                                                : vint_odd_u8(codes);
                EACH_OF_ROW (j, outputs)
                    sums[j][r] = kind == OF_QUADS ? vint_dot_quads(sums[j][r], x, weights[j])
                                                  : vint_dot_pairs(sums[j][r], x, weights[j]);
            }
        }
    }
    EACH_OF_ROW (j, outputs)
        joined[j] = join_sums(sums[j], ROWS_AT_ONCE);
}

/* Stores the totals of `outputs` strips for a vector of rows from `first_row` on, `rows` at a time. */
VEC_INLINE void total_rows(product_kind kind, int rows, int outputs, const kerni_tile *tile,
                           int64_t first_row, int64_t first_output, int32_t *totals)
{
    vint runs[OUTPUTS_AT_ONCE][RUNS_PER_VECTOR];
    EACH_OF_ROW (run, RUNS_PER_VECTOR) {
        const int64_t row = first_row + run * ROWS_AT_ONCE;
        vint joined[OUTPUTS_AT_ONCE] = {vint_splat(0), vint_splat(0)};
        if (run == 0 || (rows > 1 && row < tile->rows))
            multiply_along_rows(kind, rows, outputs, tile, row, first_output, joined);
        EACH_OF_ROW (j, outputs)
            runs[j][run] = joined[j];
    }
    EACH_OF_ROW (j, outputs)
        vint_store(totals + (first_output + j) * KERNI_NARROW_TILE_ROWS + first_row,
                   join_sums(runs[j], RUNS_PER_VECTOR));
}

VEC_INLINE void multiply_narrow(product_kind kind, const kerni_tile *tile)
{
    _Alignas(KERNI_LINE) int32_t totals[KERNI_MOST_NARROW_OUTPUTS * KERNI_NARROW_TILE_ROWS];
    for (int64_t row = 0; row < tile->rows; row += VEC_LANES) {
        int64_t output = 0;
        for (; row + 1 == tile->rows && output < tile->strips; output++)
            total_rows(kind, 1, 1, tile, row, output, totals);
        for (; output + OUTPUTS_AT_ONCE <= tile->strips; output += OUTPUTS_AT_ONCE)
            total_rows(kind, ROWS_AT_ONCE, OUTPUTS_AT_ONCE, tile, row, output, totals);
        if (output < tile->strips)
            total_rows(kind, ROWS_AT_ONCE, 1, tile, row, output, totals);
    }
    VEC_KERNEL(write_narrow)(&tile->out, tile->rows, totals);
}

static void multiply_narrow_pairs(const kerni_tile *tile) { multiply_narrow(OF_PAIRS, tile); }

/* ---- Their descriptions ---- */

/* The fields that the wide microkernels share. */
#define WIDE(function, inputs, format)                                                                       \
    .multiply = (function), .activations = (kerni_activation_format)(format),                                \
    .k_group_bytes = (kerni_activation_format)(format) == KERNI_ACTIVATIONS_WIDE_U8 ? 8 : 4,                 \
    .depth = (inputs), .tile_rows = MOST_TILE_ROWS,                                                          \
    .tile_strips = (REGISTER_VECTORS + STRIP_VECTORS - 1) / STRIP_VECTORS,                                   \
    .panel_strips = (PANEL_VECTORS + STRIP_VECTORS - 1) / STRIP_VECTORS

/* A narrow microkernel's one panel holds all the outputs. */
#define NARROW(function, format)                                                                             \
    .multiply = (function), .activations = (kerni_activation_format)(format),                                \
    .k_group_bytes = KERNI_CODE_K_GROUP, .depth = VEC_BYTES, .tile_rows = KERNI_NARROW_TILE_ROWS,            \
    .tile_strips = 1, .panel_strips = KERNI_MOST_NARROW_OUTPUTS

#ifdef KERNI_TIER_scalar
#define PLAIN_PAIRS NULL
#else
#define PLAIN_PAIRS VEC_KERNEL(multiply_plain)
#endif

/* From so many rows on, rearranging each panel costs less than it saves. */
enum { LEAST_ROWS_TO_WIDEN = 48, LEAST_ROWS_FOR_MATRICES = 12 };

static const kerni_microkernel *microkernel_for_floats(kern_dtype type, int64_t rows)
{
    static const kerni_microkernel f32 = {WIDE(multiply_f32, 1, KERNI_ACTIVATIONS_F32)},
                                   f16 = {WIDE(multiply_f16, 1, KERNI_ACTIVATIONS_F32)},
                                   bf16 = {WIDE(multiply_bf16, 1, KERNI_ACTIVATIONS_F32)},
                                   widened = {WIDE(multiply_f32, 1, KERNI_ACTIVATIONS_F32),
                                              .rearrange = VEC_KERNEL(widen_floats), .rearranged_size = 4};
    if (type == KERN_F32)
        return &f32;
    /* AMD's cores widen on pipes that the multiply-adds do not use. */
    if (rows >= LEAST_ROWS_TO_WIDEN && (VEC_LANES < 8 || kerni_on_intel()))
        return &widened;
    return type == KERN_F16 ? &f16 : &bf16;
}

const kerni_microkernel *VEC_KERNEL(microkernel_for)(const kern_weights *w, int64_t rows)
{
    static const kerni_microkernel pairs = {WIDE(multiply_pairs, KERNI_CODE_K_GROUP,
                                                 KERNI_ACTIVATIONS_WIDE_U8),
                                            .multiply_plain = PLAIN_PAIRS},
                                   narrow = {NARROW(multiply_narrow_pairs, KERNI_ACTIVATIONS_U8)};
    if (w->type != KERN_I8)
        return microkernel_for_floats(w->type, rows);
    return w->strip_outputs == 1 ? &narrow : &pairs;
}

#ifdef VEC_DOT_KERNEL
DEFINE_WIDE(multiply_quads, OF_QUADS)

static void multiply_narrow_quads(const kerni_tile *tile) { multiply_narrow(OF_QUADS, tile); }

const kerni_microkernel *VEC_DOT_KERNEL(microkernel_for)(const kern_weights *w, int64_t rows)
{
    enum { FORMAT = VEC_QUADS_SIGNED ? KERNI_ACTIVATIONS_I8 : KERNI_ACTIVATIONS_U8 };
    static const kerni_microkernel quads = {WIDE(multiply_quads, KERNI_CODE_K_GROUP, FORMAT),
                                            .multiply_plain = VEC_DOT_KERNEL(multiply_plain)},
                                   narrow = {NARROW(multiply_narrow_quads, FORMAT)};
    if (w->type != KERN_I8)
        return microkernel_for_floats(w->type, rows);
    return w->strip_outputs == 1 ? &narrow : &quads;
}
#endif

#ifdef KERNI_TIER_neon
DEFINE_WIDE(multiply_by_matrices, OF_MATRICES)

const kerni_microkernel *kerni_microkernel_for_i8mm(const kern_weights *w, int64_t rows)
{
    static const kerni_microkernel matrices = {
        WIDE(multiply_by_matrices, 2 * KERNI_CODE_K_GROUP, KERNI_ACTIVATIONS_U8),
        .rearrange = kerni_join_k_groups_neon, .rearranged_size = 1};
    if (w->type == KERN_I8 && w->strip_outputs > 1 && rows >= LEAST_ROWS_FOR_MATRICES)
        return &matrices;
    return KERNI_BEST_WITH_DOT(microkernel_for)(w, rows);
}
#endif
