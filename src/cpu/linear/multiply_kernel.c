/* The microkernels, which multiply a tile: see kernels.h. A sum of floats runs through the k-groups in order,
 * whatever the tile's shape, so a row's result does not depend on the other rows. */
#include "cpu/linear/output_stage.h"

/* How a k-group is multiplied. The kinds with float sums come first. */
typedef enum product_kind {
    OF_F32,   /* an FMA */
    OF_F16,   /* an FMA, after widening the weights to f32 */
    OF_BF16,  /* likewise */
    OF_PAIRS, /* two products of i16 in each lane, after widening the weights to i16 */
    OF_QUADS  /* four products of bytes in each lane, by a dot-product instruction */
} product_kind;

/* Loads a vector of k-groups, widened to what the multiply-add takes. */
VEC_INLINE vint load_weights(product_kind kind, const char *p)
{
    return kind == OF_F32 || kind == OF_QUADS ? vint_load_once(p)
           : kind == OF_PAIRS                 ? vint_load_pairs(p)
                              : vf32_bits(vf32_load_widened(kind == OF_F16 ? KERN_F16 : KERN_BF16, p));
}

/* The bytes that load_weights() reads. */
KERNI_INLINE int64_t weight_bytes(product_kind kind)
{
    return kind == OF_F32 || kind == OF_QUADS ? VEC_BYTES : VEC_BYTES / 2;
}

VEC_INLINE vint add_products_of_codes(product_kind kind, vint sums, vint activations, vint weights)
{
    // NOLINTNEXTLINE(bugprone-branch-clone): a tier that lacks one product names the other
    return kind == OF_QUADS ? vint_dot_quads(sums, activations, weights)
                            : vint_dot_pairs(sums, activations, weights);
}

/* ---- Wide microkernels, which have an output in each lane ---- */

/* How many strips are multiplied at once. With six rows, REGISTER_STRIPS leaves registers for the factors. A
 * single row needs MOST_TILE_VECTORS sums in flight to hide the multiply-add's latency. */
enum { REGISTER_STRIPS = VEC_REGISTERS == 32 ? 4 : 2, PANEL_STRIPS = 4 };

/* Computes `rows` x `strips` vectors of results, from the tile's strip `first_strip` on. At each k-group it
 * loads a vector from each strip, and multiplies those by each row's 4 bytes, broadcast to every lane.
 * `kind`, `rows` and `strips` are compile-time constants, so the sums that `kind` uses are registers and the
 * others vanish. */
VEC_INLINE void multiply_strips(product_kind kind, int rows, int strips, const kerni_tile *tile,
                                int64_t first_strip)
{
    const bool has_codes = kind > OF_BF16;
    /* With 16 registers, a single row's eight strips leave no room to load all their weights at once, nor for
     * an offset to each strip. So each is loaded as it is used, from one of two pointers. */
    const bool is_cramped = 2 * strips >= VEC_REGISTERS;
    const int64_t row_stride = tile->row_stride, strip_bytes = tile->strip_bytes,
                  prefetch_offset = tile->prefetch_offset;
    const char *activations = tile->activations, *strip = tile->weights + first_strip * strip_bytes;
    tile_sums sums;
    vf32 float_sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    if (has_codes)
        start_tile(sums, rows, strips, &tile->out, first_strip * VEC_LANES);
    EACH_SUM_VECTOR (r, rows, s, strips)
        float_sums[r][s] = vf32_splat(0);
    const char *end = activations + 4 * tile->k_groups; /* a row has 4 bytes for each k-group */
    const char *fifth_strip = is_cramped ? strip + 4 * strip_bytes : NULL;
    /* If this loop were do-while, gcc would keep a second copy of each sum in it, and spill. */
    for (; activations < end; activations += 4) {
        vint weights[MOST_TILE_VECTORS];
        if (!is_cramped)
            EACH_OF_ROW (s, strips)
                weights[s] = load_weights(kind, strip + s * strip_bytes);
        if (rows > 2)
            vec_prefetch(strip, prefetch_offset);
        UNROLL
        for (int r = 0; r < rows; r++) {
            /* The row's 4 bytes, whatever their type, go to every lane. */
            const vint x = vint_splat((int32_t)kerni_index_at(KERN_I32, activations + r * row_stride, 0));
            EACH_OF_ROW (s, strips) {
                if (is_cramped)
                    weights[s] = load_weights(kind, (s < 4 ? strip : fifth_strip) + s % 4 * strip_bytes);
                if (has_codes)
                    sums[r][s] = add_products_of_codes(kind, sums[r][s], x, weights[s]);
                else
                    float_sums[r][s] =
                        vf32_fma(vf32_from_bits(x), vf32_from_bits(weights[s]), float_sums[r][s]);
            }
        }
        strip += weight_bytes(kind);
        if (is_cramped) {
            fifth_strip += weight_bytes(kind);
            VEC_OPAQUE(fifth_strip);
        }
    }
    EACH_SUM_VECTOR (r, rows, s, strips)
        sums[r][s] = has_codes ? sums[r][s] : vf32_bits(float_sums[r][s]);
    finish_tile(has_codes, sums, rows, strips, &tile->out, first_strip * VEC_LANES);
}

/* Covers the tile's strips, taking as many at once as fit the registers. */
VEC_INLINE void multiply_rows(product_kind kind, int rows, const kerni_tile *tile)
{
    int64_t strip = 0;
    for (; rows == 1 && strip + MOST_TILE_VECTORS <= tile->strips; strip += MOST_TILE_VECTORS)
        multiply_strips(kind, rows, MOST_TILE_VECTORS, tile, strip);
    const int width = rows <= 2 ? 4 : REGISTER_STRIPS;
    for (; strip + width <= tile->strips; strip += width)
        multiply_strips(kind, rows, width, tile, strip);
    for (; strip < tile->strips; strip++)
        multiply_strips(kind, rows, 1, tile, strip);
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
    MOST_NARROW_OUTPUTS = (VEC_LANES + 1) / 2,
    ROWS_AT_ONCE = 4,
    RUNS_PER_VECTOR = (VEC_LANES + 3) / ROWS_AT_ONCE
};

/* Whether a narrow microkernel takes fewer instructions for a row than a wide one, which takes one for each
 * k-group. With one lane it never does. */
static bool narrow_pays(int64_t outputs, int64_t k_groups)
{
    enum { COST_OF_TOTAL = 5 };
    return outputs <= MOST_NARROW_OUTPUTS && outputs * (k_groups / VEC_LANES + COST_OF_TOTAL) < k_groups;
}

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

/* Multiplies a strip by four rows from `first_row` on, and gives each row a quarter of the lanes. The tile's
 * last row stands in for those past it. */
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
    for (int64_t at = 0; at < 4 * tile->k_groups; at += VEC_BYTES, strip += weight_bytes(kind)) {
        const vint weights = load_weights(kind, strip);
        UNROLL
        for (int r = 0; r < ROWS_AT_ONCE; r++)
            sums[r] = add_products_of_codes(kind, sums[r], vint_load(rows[r] + at), weights);
    }
    return join_sums(sums, ROWS_AT_ONCE);
}

VEC_INLINE void multiply_narrow(product_kind kind, const kerni_tile *tile)
{
    _Alignas(KERNI_LINE) int32_t totals[MOST_NARROW_OUTPUTS][KERNI_NARROW_TILE_ROWS];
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
        .multiply = (function), .lanes = VEC_LANES, .k_group_size = (k_group), .activations = (format),      \
        .depth = (k_group), .tile_rows = MOST_TILE_ROWS, .tile_strips = REGISTER_STRIPS,                     \
        .panel_strips = PANEL_STRIPS                                                                         \
    }

/* Its one panel holds all the outputs. */
#define NARROW(function, k_group, format)                                                                    \
    {                                                                                                        \
        .multiply = (function), .lanes = 1, .k_group_size = (k_group), .activations = (format),              \
        .depth = (k_group)*VEC_LANES, .tile_rows = KERNI_NARROW_TILE_ROWS, .tile_strips = 1,                 \
        .panel_strips = VEC_LANES                                                                            \
    }

const kerni_microkernel *VEC_KERNEL(microkernel_for)(kern_dtype type, int64_t outputs, int64_t inputs)
{
    static const kerni_microkernel f32 = WIDE(multiply_f32, 1, KERNI_ACTIVATIONS_F32),
                                   f16 = WIDE(multiply_f16, 1, KERNI_ACTIVATIONS_F32),
                                   bf16 = WIDE(multiply_bf16, 1, KERNI_ACTIVATIONS_F32),
                                   pairs = WIDE(multiply_pairs, 2, KERNI_ACTIVATIONS_WIDE_U8),
                                   narrow = NARROW(multiply_narrow_pairs, 2, KERNI_ACTIVATIONS_WIDE_U8);
    if (type == KERN_I8)
        return narrow_pays(outputs, inputs / 2) ? &narrow : &pairs;
    return type == KERN_F32 ? &f32 : type == KERN_F16 ? &f16 : &bf16;
}

#ifdef VEC_DOT_KERNEL
DEFINE_WIDE(multiply_quads, OF_QUADS)

static void multiply_narrow_quads(const kerni_tile *tile) { multiply_narrow(OF_QUADS, tile); }

const kerni_microkernel *VEC_DOT_KERNEL(microkernel_for)(kern_dtype type, int64_t outputs, int64_t inputs)
{
    enum { FORMAT = VEC_QUADS_SIGNED ? KERNI_ACTIVATIONS_I8 : KERNI_ACTIVATIONS_U8 };
    static const kerni_microkernel quads = WIDE(multiply_quads, 4, (kerni_activation_format)FORMAT),
                                   narrow = NARROW(multiply_narrow_quads, 4, (kerni_activation_format)FORMAT);
    if (type == KERN_I8)
        return narrow_pays(outputs, inputs / 4) ? &narrow : &quads;
    return VEC_KERNEL(microkernel_for)(type, outputs, inputs);
}
#endif
