/* The microkernels, which multiply a tile: see kernels.h. A sum of floats runs through the k-groups in order,
 * whatever the tile's shape, so a row's result does not depend on the other rows. */
#include "cpu/linear/output_stage.h"

/* How a k-group is multiplied. The kinds with float sums come first. */
typedef enum product_kind {
    OF_F32,   /* an FMA */
    OF_F16,   /* an FMA, after widening the weights to f32 */
    OF_BF16,  /* likewise */
    OF_PAIRS, /* twice two products of i16 in each lane: of the k-group's even inputs, then of its odd ones */
    OF_QUADS  /* four products of bytes in each lane, by a dot-product instruction */
} product_kind;

/* How many multiply-adds a k-group takes. Each reads 4 bytes of a row. */
KERNI_INLINE int steps_of(product_kind kind) { return kind == OF_PAIRS ? 2 : 1; }

/* The bytes of an output's k-group. */
KERNI_INLINE int64_t lane_bytes(product_kind kind) { return kind == OF_F16 || kind == OF_BF16 ? 2 : 4; }

/* Loads a vector of k-groups, widened to what a `step` of the multiply-add takes. The even bytes are the odd
 * ones of a load that starts a byte earlier, which saves a shift. The form's header precedes every strip. */
VEC_INLINE vint load_weights(product_kind kind, const char *p, int step)
{
    return kind == OF_F32 || kind == OF_QUADS ? vint_load_once(p)
           : kind == OF_PAIRS                 ? vint_odd_i8(vint_load(p + step - 1))
                              : vf32_bits(vf32_load_widened(kind == OF_F16 ? KERN_F16 : KERN_BF16, p));
}

VEC_INLINE vint add_products_of_codes(product_kind kind, vint sums, vint activations, vint weights)
{
    // NOLINTNEXTLINE(bugprone-branch-clone): a tier that lacks one product names the other
    return kind == OF_QUADS ? vint_dot_quads(sums, activations, weights)
                            : vint_dot_pairs(sums, activations, weights);
}

/* ---- Wide microkernels, which have an output in each lane ---- */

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
    return vector / STRIP_VECTORS * strip_bytes + vector % STRIP_VECTORS * VEC_LANES * lane_bytes(kind);
}

/* Computes `rows` x `vectors` vectors of results, from the tile's vector `first` on, which is a multiple of
 * `vectors`. At each step it loads those vectors of weights, and multiplies them by each row's 4 bytes,
 * broadcast to every lane. `kind`, `rows` and `vectors` are compile-time constants, so the sums that `kind`
 * uses are registers and the others vanish. */
VEC_INLINE void multiply_vectors(product_kind kind, int rows, int vectors, const kerni_tile *tile,
                                 int64_t first)
{
    const bool has_codes = kind > OF_BF16;
    /* With 16 registers, a single row's eight vectors leave no room to load all their weights at once. */
    const bool is_cramped = 2 * vectors >= VEC_REGISTERS;
    const int64_t row_stride = tile->row_stride, strip_bytes = tile->strip_bytes,
                  prefetch_offset = tile->prefetch_offset;
    const char *activations = tile->activations,
               *strip = tile->weights + vector_offset(kind, first, strip_bytes);
    tile_sums sums;
    vf32 float_sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    if (has_codes)
        start_tile(sums, rows, vectors, &tile->out, first * VEC_LANES);
    EACH_SUM_VECTOR (r, rows, v, vectors)
        float_sums[r][v] = vf32_splat(0);
    const char *end = activations + 4 * steps_of(kind) * tile->k_groups;
    /* If this loop were do-while, gcc would keep a second copy of each sum in it, and spill. */
    for (; activations < end; activations += 4 * steps_of(kind)) {
        UNROLL
        for (int step = 0; step < steps_of(kind); step++) {
            vint weights[MOST_TILE_VECTORS];
            if (!is_cramped)
                EACH_OF_ROW (v, vectors)
                    weights[v] = load_weights(kind, strip + vector_offset(kind, v, strip_bytes), step);
            if (rows > 2 && step == 0)
                vec_prefetch(strip, prefetch_offset);
            UNROLL
            for (int r = 0; r < rows; r++) {
                /* The row's 4 bytes, whatever their type, go to every lane. */
                const vint x =
                    vint_splat((int32_t)kerni_index_at(KERN_I32, activations + r * row_stride, step));
                EACH_OF_ROW (v, vectors) {
                    if (is_cramped)
                        weights[v] = load_weights(kind, strip + vector_offset(kind, v, strip_bytes), step);
                    if (has_codes)
                        sums[r][v] = add_products_of_codes(kind, sums[r][v], x, weights[v]);
                    else
                        float_sums[r][v] =
                            vf32_fma(vf32_from_bits(x), vf32_from_bits(weights[v]), float_sums[r][v]);
                }
            }
        }
        strip += KERNI_STRIP_OUTPUTS * lane_bytes(kind);
    }
    EACH_SUM_VECTOR (r, rows, v, vectors)
        sums[r][v] = has_codes ? sums[r][v] : vf32_bits(float_sums[r][v]);
    finish_tile(has_codes, sums, rows, vectors, &tile->out, first * VEC_LANES);
}

/* Covers the panel's columns, taking as many vectors at once as fit the registers. */
VEC_INLINE void multiply_rows(product_kind kind, int rows, const kerni_tile *tile)
{
    const int64_t vectors = (int64_t)((uint64_t)(tile->out.panel->columns + VEC_LANES - 1) / VEC_LANES);
    int64_t vector = 0;
    for (; rows == 1 && vector + MOST_TILE_VECTORS <= vectors; vector += MOST_TILE_VECTORS)
        multiply_vectors(kind, rows, MOST_TILE_VECTORS, tile, vector);
    const int width = rows <= 2 ? 4 : REGISTER_VECTORS;
    for (; vector + width <= vectors; vector += width)
        multiply_vectors(kind, rows, width, tile, vector);
    for (; vector < vectors; vector++)
        multiply_vectors(kind, rows, 1, tile, vector);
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

enum { ROWS_AT_ONCE = VEC_LANES < 4 ? VEC_LANES : 4, RUNS_PER_VECTOR = VEC_LANES / ROWS_AT_ONCE };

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

/* Multiplies a strip by ROWS_AT_ONCE rows from `first_row` on, and gives each row its part of the lanes. The
 * tile's last row stands in for those past it. */
VEC_INLINE vint multiply_along_rows(product_kind kind, const kerni_tile *tile, const char *strip,
                                    int64_t first_row)
{
    const char *rows[ROWS_AT_ONCE];
    vint sums[ROWS_AT_ONCE];
    UNROLL
    for (int r = 0; r < ROWS_AT_ONCE; r++) {
        rows[r] = tile->activations + kerni_min(first_row + r, tile->rows - 1) * tile->row_stride;
        sums[r] = vint_splat(0);
    }
    for (int64_t at = 0; at < KERNI_CODE_K_GROUP * tile->k_groups; at += VEC_BYTES) {
        UNROLL
        for (int step = 0; step < steps_of(kind); step++) {
            const vint weights = load_weights(kind, strip + at, step);
            UNROLL
            for (int r = 0; r < ROWS_AT_ONCE; r++) {
                const vint codes = vint_load(rows[r] + at);
                const vint x = kind == OF_QUADS ? codes
                               : step == 0      ? vint_even_u8(codes)
                                                : vint_odd_u8(codes);
                sums[r] = add_products_of_codes(kind, sums[r], x, weights);
            }
        }
    }
    return join_sums(sums, ROWS_AT_ONCE);
}

VEC_INLINE void multiply_narrow(product_kind kind, const kerni_tile *tile)
{
    _Alignas(KERNI_LINE) int32_t totals[KERNI_MOST_NARROW_OUTPUTS][KERNI_NARROW_TILE_ROWS];
    for (int64_t first = 0; first < tile->rows; first += VEC_LANES) {
        for (int64_t output = 0; output < tile->strips; output++) {
            const char *strip = tile->weights + output * tile->strip_bytes;
            vint runs[RUNS_PER_VECTOR];
            UNROLL
            for (int64_t run = 0; run < RUNS_PER_VECTOR; run++) {
                const int64_t row = first + run * ROWS_AT_ONCE;
                runs[run] = row < tile->rows ? multiply_along_rows(kind, tile, strip, row) : vint_splat(0);
            }
            vint_store(&totals[output][first], join_sums(runs, RUNS_PER_VECTOR));
        }
    }
    VEC_KERNEL(write_narrow)(&tile->out, tile->rows, &totals[0][0]);
}

static void multiply_narrow_pairs(const kerni_tile *tile) { multiply_narrow(OF_PAIRS, tile); }

/* ---- Their descriptions ---- */

#define WIDE(function, k_group, format)                                                                      \
    {                                                                                                        \
        .multiply = (function), .activations = (format),                                                     \
        .k_group_bytes = (format) == KERNI_ACTIVATIONS_WIDE_U8 ? 8 : 4, .widens_freely = VEC_LANES >= 8,     \
        .depth = (k_group), .tile_rows = MOST_TILE_ROWS,                                                     \
        .tile_strips = (REGISTER_VECTORS + STRIP_VECTORS - 1) / STRIP_VECTORS,                               \
        .panel_strips = (PANEL_VECTORS + STRIP_VECTORS - 1) / STRIP_VECTORS                                  \
    }

/* Its one panel holds all the outputs. */
#define NARROW(function, format)                                                                             \
    {                                                                                                        \
        .multiply = (function), .activations = (format), .k_group_bytes = KERNI_CODE_K_GROUP,                \
        .depth = VEC_BYTES, .tile_rows = KERNI_NARROW_TILE_ROWS, .tile_strips = 1,                           \
        .panel_strips = KERNI_MOST_NARROW_OUTPUTS                                                            \
    }

const kerni_microkernel *VEC_KERNEL(microkernel_for)(kern_dtype type, int strip_outputs)
{
    static const kerni_microkernel f32 = WIDE(multiply_f32, 1, KERNI_ACTIVATIONS_F32),
                                   f16 = WIDE(multiply_f16, 1, KERNI_ACTIVATIONS_F32),
                                   bf16 = WIDE(multiply_bf16, 1, KERNI_ACTIVATIONS_F32),
                                   pairs =
                                       WIDE(multiply_pairs, KERNI_CODE_K_GROUP, KERNI_ACTIVATIONS_WIDE_U8),
                                   narrow = NARROW(multiply_narrow_pairs, KERNI_ACTIVATIONS_U8);
    if (type == KERN_I8)
        return strip_outputs == 1 ? &narrow : &pairs;
    return type == KERN_F32 ? &f32 : type == KERN_F16 ? &f16 : &bf16;
}

#ifdef VEC_DOT_KERNEL
DEFINE_WIDE(multiply_quads, OF_QUADS)

static void multiply_narrow_quads(const kerni_tile *tile) { multiply_narrow(OF_QUADS, tile); }

const kerni_microkernel *VEC_DOT_KERNEL(microkernel_for)(kern_dtype type, int strip_outputs)
{
    enum { FORMAT = VEC_QUADS_SIGNED ? KERNI_ACTIVATIONS_I8 : KERNI_ACTIVATIONS_U8 };
    static const kerni_microkernel quads = WIDE(multiply_quads, KERNI_CODE_K_GROUP,
                                                (kerni_activation_format)FORMAT),
                                   narrow = NARROW(multiply_narrow_quads, (kerni_activation_format)FORMAT);
    if (type == KERN_I8)
        return strip_outputs == 1 ? &narrow : &quads;
    return VEC_KERNEL(microkernel_for)(type, strip_outputs);
}
#endif
