/* The microkernels, which multiply a tile: see kernels.h. Each sum runs through the k-groups in order,
 * whatever the tile's shape, so a row's result does not depend on the other rows. */
#include "cpu/linear/kernels.h"
#include "cpu/vec/dot.h"

/* How a k-group is multiplied. The kinds with float sums come first. */
typedef enum product_kind {
    OF_F32,   /* an FMA */
    OF_F16,   /* an FMA, after widening the weights to f32 */
    OF_BF16,  /* likewise */
    OF_PAIRS, /* two products of i16 in each lane, after widening the weights to i16 */
    OF_QUADS  /* four products of bytes in each lane, by a dot-product instruction */
} product_kind;

/* How many strips a microkernel takes at once. With six rows, REGISTER_STRIPS leaves registers for the
 * factors. A single row needs MOST_REGISTER_STRIPS sums in flight to hide the multiply-add's latency. */
enum { REGISTER_STRIPS = VEC_REGISTERS == 32 ? 4 : 2, MOST_REGISTER_STRIPS = 8 };

kerni_linear_tier VEC_KERNEL(describe_linear)(void)
{
    return (kerni_linear_tier){
        .lanes = VEC_LANES, .k_group_size = 2, .converts_freely = VEC_LANES >= 8 && !kerni_on_intel()};
}

/* Loads one k-group of a strip, widened to what the multiply-add takes. */
VEC_INLINE vint load_weights(product_kind kind, const char *p)
{
    return kind == OF_F32 || kind == OF_QUADS ? vint_load_once(p)
           : kind == OF_PAIRS                 ? vint_load_pairs(p)
                              : vf32_bits(vf32_load_widened(kind == OF_F16 ? KERN_F16 : KERN_BF16, p));
}

/* Computes `rows` x `strips` vectors of sums, from the tile's strip `first_strip` on. `kind`, `rows` and
 * `strips` are compile-time constants, so the sums that `kind` uses are registers and the others vanish. */
VEC_INLINE void microkernel(product_kind kind, int rows, int strips, const kerni_linear_tile *tile,
                            int first_strip)
{
    const int64_t k_group_bytes = kind == OF_F32 || kind == OF_QUADS ? VEC_BYTES : VEC_BYTES / 2;
    const int64_t row_stride = tile->row_stride, strip_bytes = tile->strip_bytes;
    const char *activations = tile->activations, *strip = tile->weights + first_strip * strip_bytes;
    const int64_t prefetch_offset = tile->prefetch - strip;
    vint sums[KERNI_TILE_ROWS][MOST_REGISTER_STRIPS];
    vf32 float_sums[KERNI_TILE_ROWS][MOST_REGISTER_STRIPS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int s = 0; s < strips; s++) {
            sums[r][s] = vint_splat(0);
            float_sums[r][s] = vf32_splat(0);
        }
    }
    const char *end = activations + 4 * tile->k_groups; /* a row has 4 bytes for each k-group */
    do {
        vint weights[MOST_REGISTER_STRIPS];
        UNROLL
        for (int s = 0; s < strips; s++)
            weights[s] = load_weights(kind, strip + s * strip_bytes);
        if (rows > 2)
            vec_prefetch(strip, prefetch_offset);
        UNROLL
        for (int r = 0; r < rows; r++) {
            /* The row's 4 bytes, whatever their type, go to every lane. */
            const vint x = vint_splat((int32_t)kerni_index_at(KERN_I32, activations + r * row_stride, 0));
            UNROLL
            for (int s = 0; s < strips; s++) {
                if (kind <= OF_BF16)
                    float_sums[r][s] =
                        vf32_fma(vf32_from_bits(x), vf32_from_bits(weights[s]), float_sums[r][s]);
                else // NOLINTNEXTLINE(bugprone-branch-clone): a tier that lacks one product names the other
                    sums[r][s] = kind == OF_QUADS ? vint_dot_quads(sums[r][s], x, weights[s])
                                                  : vint_dot_pairs(sums[r][s], x, weights[s]);
            }
        }
        strip += k_group_bytes;
    } while ((activations += 4) < end);
    char *to = tile->sums + first_strip * VEC_BYTES;
    const int64_t sums_stride = tile->sums_stride;
    UNROLL
    for (int r = 0; r < rows; r++, to += sums_stride) {
        UNROLL
        for (int s = 0; s < strips; s++)
            vint_store(to + s * VEC_BYTES, kind <= OF_BF16 ? vf32_bits(float_sums[r][s]) : sums[r][s]);
    }
}

/* Covers the tile's strips with the widest microkernels that fit the registers. */
VEC_INLINE void multiply_rows(product_kind kind, int rows, const kerni_linear_tile *tile)
{
    int strip = 0;
    for (; rows == 1 && strip + MOST_REGISTER_STRIPS <= tile->strips; strip += MOST_REGISTER_STRIPS)
        microkernel(kind, rows, MOST_REGISTER_STRIPS, tile, strip);
    const int width = rows == 2 ? 4 : REGISTER_STRIPS;
    for (; strip + width <= tile->strips; strip += width)
        microkernel(kind, rows, width, tile, strip);
    for (; strip < tile->strips; strip++)
        microkernel(kind, rows, 1, tile, strip);
}

VEC_INLINE void multiply_any(product_kind kind, const kerni_linear_tile *tile)
{
    _Static_assert(KERNI_TILE_ROWS <= 6, "each lower tile needs a case");
    switch (tile->rows) {
    case 1: multiply_rows(kind, 1, tile); break;
    case 2: multiply_rows(kind, 2, tile); break;
    case 3: multiply_rows(kind, 3, tile); break;
    case 4: multiply_rows(kind, 4, tile); break;
    case 5: multiply_rows(kind, 5, tile); break;
    default: multiply_rows(kind, KERNI_TILE_ROWS, tile);
    }
}

/* Each kind has a function of its own, so that the compiler allocates its registers separately. */
KERNI_NOINLINE void multiply_f32(const kerni_linear_tile *tile) { multiply_any(OF_F32, tile); }
KERNI_NOINLINE void multiply_f16(const kerni_linear_tile *tile) { multiply_any(OF_F16, tile); }
KERNI_NOINLINE void multiply_bf16(const kerni_linear_tile *tile) { multiply_any(OF_BF16, tile); }
KERNI_NOINLINE void multiply_pairs(const kerni_linear_tile *tile) { multiply_any(OF_PAIRS, tile); }

void VEC_KERNEL(multiply_tile)(const kerni_linear_tile *tile)
{
    if (tile->type == KERN_I8)
        multiply_pairs(tile);
    else if (tile->type == KERN_F32)
        multiply_f32(tile);
    else if (tile->type == KERN_F16)
        multiply_f16(tile);
    else
        multiply_bf16(tile);
}

#ifdef VEC_DOT_KERNEL
kerni_linear_tier VEC_DOT_KERNEL(describe_linear)(void)
{
    kerni_linear_tier tier = VEC_KERNEL(describe_linear)();
    tier.k_group_size = 4;
    tier.is_signed = VEC_QUADS_SIGNED;
    return tier;
}

KERNI_NOINLINE void multiply_quads(const kerni_linear_tile *tile) { multiply_any(OF_QUADS, tile); }

void VEC_DOT_KERNEL(multiply_tile)(const kerni_linear_tile *tile)
{
    if (tile->k_group_size == 4)
        multiply_quads(tile);
    else
        VEC_KERNEL(multiply_tile)(tile);
}
#endif
