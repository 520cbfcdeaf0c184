/* The microkernels for weights in groups: see kernels.h. */
#define VEC_ALWAYS_INLINE
#include "cpu/linear/groups/headers.h"
#include "cpu/linear/groups/kernels.h"
#include "cpu/vec/group_dot.h"

enum { MOST_VECTORS = 4, QUADS = KERNI_GROUP_CHUNK / 4 };

/* What one copy of the loop is compiled for. Every field is a compile-time constant. */
typedef struct variant {
    int32_t bits;
    bool has_dot; /* whether it uses dot-product instructions */
    int rows, vectors;
} variant;

typedef vint int_sums[KERNI_GROUP_TILE_ROWS][MOST_VECTORS];

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_UP_TO(i, count)                                                                                 \
    UNROLL                                                                                                   \
    for (int64_t i = 0; i < (count); i++)
// NOLINTEND(bugprone-macro-parentheses)

/* Where a tile's vectors of outputs are. */
typedef struct columns {
    int64_t strips[MOST_VECTORS]; /* in bytes from the first vector's strip */
    int64_t lanes[MOST_VECTORS];  /* within those strips */
} columns;

KERNI_INLINE bool has_narrow_sums(variant k) { return VEC_SUMS_ARE_NARROW && !k.has_dot; }

/* Returns the codes of a chunk's `quad`-th four inputs, from their `line`. Where sums are narrow, 8-bit codes
 * come a `nibble` at a time. */
VEC_INLINE vint codes_of_quad(variant k, vint line, int64_t quad, int64_t nibble)
{
    if (k.bits == 8 && !has_narrow_sums(k))
        return VEC_WEIGHTS_SIGNED ? vint_xor(line, vint_splat((int32_t)0x80808080U)) : line;
    const bool is_high = k.bits == 4 ? quad % 2 : nibble;
    return vint_and(is_high ? vint_shift_right(line, 4) : line, vint_splat(0x0f0f0f0f));
}

VEC_INLINE vint add_products(variant k, vint sums, vint codes, vint activations)
{
    return k.has_dot ? vint_dot_quads(sums, codes, activations) : vint_dot_weights(sums, codes, activations);
}

/* Adds a chunk's products to `sums`. */
VEC_INLINE void add_chunk(variant k, int_sums sums, const char *lines, const columns *c,
                          const char *activations, int64_t nibble)
{
    vint line[MOST_VECTORS], codes[MOST_VECTORS];
    EACH_UP_TO(quad, QUADS)
    {
        EACH_UP_TO(v, k.vectors)
        {
            if (k.bits == 8 || quad % 2 == 0 || VEC_REGISTERS == 16)
                line[v] = vint_load(lines + c->strips[v] + quad * k.bits / 8 * KERNI_LINE + 4 * c->lanes[v]);
            codes[v] = vint_pin(codes_of_quad(k, line[v], quad, nibble));
        }
        EACH_UP_TO(r, k.rows)
        {
            const vint x = vint_splat((int32_t)kerni_index_at(KERN_I32, activations, r * QUADS + quad));
            EACH_UP_TO(v, k.vectors)
            sums[r][v] = add_products(k, sums[r][v], codes[v], x);
        }
    }
}

VEC_INLINE void multiply_chunk(variant k, int_sums sums, const char *lines, const columns *c,
                               const char *activations)
{
    if (!has_narrow_sums(k)) {
        add_chunk(k, sums, lines, c, activations, 0);
        return;
    }
    EACH_UP_TO(nibble, k.bits / 4)
    {
        int_sums narrow;
        EACH_UP_TO(r, k.rows)
        EACH_UP_TO(v, k.vectors)
        narrow[r][v] = vint_splat(0);
        add_chunk(k, narrow, lines, c, activations, nibble);
        EACH_UP_TO(r, k.rows)
        EACH_UP_TO(v, k.vectors)
        sums[r][v] = vint_add(sums[r][v], vint_widen_sums(narrow[r][v], nibble ? 16 : 1));
    }
}

/* Scales a group's sums, and adds them to the `totals`. `shifts` is NULL without zero points. */
VEC_INLINE void add_group(variant k, int_sums sums, const kerni_group_terms *terms, const vf32 *scales,
                          const vf32 *shifts, float *totals)
{
    EACH_UP_TO(r, k.rows)
    {
        const vf32 row_scale = vf32_splat(terms[r].scale), row_sum = vf32_splat(terms[r].sum);
        EACH_UP_TO(v, k.vectors)
        {
            float *total = totals + r * KERNI_GROUP_PANEL + v * VEC_LANES;
            const vf32 centred = vf32_from_i32(sums[r][v]);
            const vf32 t = shifts ? vf32_fma(shifts[v], row_sum, centred) : centred;
            vf32_store(total, vf32_fma(t, vf32_mul(scales[v], row_scale), vf32_load(total)));
        }
    }
}

/* Asks for a chunk's lines of a later panel, and one more for its share of the headers. */
VEC_INLINE void prefetch_chunk(variant k, const char *lines, const columns *c, int64_t offset)
{
    EACH_UP_TO(v, k.vectors)
    if (v * VEC_LANES % KERNI_STRIP_OUTPUTS == 0)
        EACH_UP_TO(line, k.bits + 1)
    vec_prefetch(lines + c->strips[v], offset + line * KERNI_LINE);
}

/* Computes the tile's sums from its `column` on. */
VEC_INLINE void multiply_columns(variant k, const kerni_group_tile *tile, int64_t column)
{
    const kern_weights *w = tile->weights;
    const kern_dtype scale_type = w->scale_type;
    const int32_t zero_point_bits = w->zero_point_bits;
    const int64_t header_bytes = kerni_group_header_bytes(w), scale_bytes = kerni_group_scale_bytes(w),
                  group_chunks = w->group_size / KERNI_GROUP_CHUNK, prefetch_offset = tile->prefetch_offset;
    const bool starts_strip = k.vectors * VEC_LANES >= KERNI_STRIP_OUTPUTS,
               has_second_strip = tile->columns - column > KERNI_STRIP_OUTPUTS;
    columns c;
    EACH_UP_TO(v, k.vectors)
    { /* the first strip stands in for a second that is missing */
        c.strips[v] = v * VEC_LANES >= KERNI_STRIP_OUTPUTS && has_second_strip ? w->strip_bytes : 0;
        c.lanes[v] = ((starts_strip ? 0 : column) + v * VEC_LANES) % KERNI_STRIP_OUTPUTS;
    }
    const char *strip = tile->strips + column / KERNI_STRIP_OUTPUTS * w->strip_bytes,
               *weights = strip + KERNI_GROUP_FACTOR_BYTES, *activations = tile->activations;
    float *totals = tile->sums + column;
    EACH_UP_TO(r, k.rows)
    EACH_UP_TO(v, k.vectors)
    vf32_store(totals + r * KERNI_GROUP_PANEL + v * VEC_LANES, vf32_splat(0));

    for (int64_t left = kerni_divide_up(w->inputs, KERNI_GROUP_CHUNK); left > 0; left -= group_chunks) {
        const kerni_group_terms *terms = (const kerni_group_terms *)activations;
        const char *header = weights;
        activations += k.rows * sizeof *terms;
        weights += header_bytes;
        int_sums sums;
        EACH_UP_TO(r, k.rows)
        EACH_UP_TO(v, k.vectors)
        sums[r][v] = vint_splat(terms[r].start);
        for (int64_t chunks = kerni_min(left, group_chunks); chunks > 0; chunks--) {
            if (k.rows > 1)
                prefetch_chunk(k, weights, &c, prefetch_offset);
            multiply_chunk(k, sums, weights, &c, activations);
            weights += kerni_group_code_bytes(k.bits, KERNI_GROUP_CHUNK);
            activations += k.rows * KERNI_GROUP_CHUNK;
        }
        vf32 scales[MOST_VECTORS], shifts[MOST_VECTORS];
        EACH_UP_TO(v, k.vectors)
        scales[v] = load_group_scales(scale_type, strip + c.strips[v], header + c.strips[v], c.lanes[v]);
        if (zero_point_bits == 0) {
            add_group(k, sums, terms, scales, NULL, totals);
            continue;
        }
        EACH_UP_TO(v, k.vectors)
        shifts[v] =
            load_group_shifts(k.bits, zero_point_bits, header + c.strips[v] + scale_bytes, c.lanes[v]);
        add_group(k, sums, terms, scales, shifts, totals);
    }
}

/* A tile takes a strip at a time. Where that is one vector, several rows take two strips, to share their
 * broadcasts. One row never does, since memory is read fastest as one run. */
VEC_INLINE void multiply_rows(int32_t bits, bool has_dot, int rows, const kerni_group_tile *tile)
{
    const int vectors = VEC_LANES == 1                ? 1
                        : VEC_LANES == 16 && rows > 1 ? 2
                                                      : KERNI_STRIP_OUTPUTS / VEC_LANES;
    const variant k = {.bits = bits, .has_dot = has_dot, .rows = rows, .vectors = vectors};
    for (int64_t column = 0; column < tile->columns; column += vectors * VEC_LANES)
        multiply_columns(k, tile, column);
}

/* The most rows whose sums fit the registers. Narrow sums take as many registers again. */
#define TILE_ROWS(has_dot) (VEC_LANES == 1 ? 1 : VEC_LANES == 16 && (has_dot) ? 8 : 4)

/* Each height has a function of its own, so that the compiler allocates its registers separately. */
#define DEFINE_HEIGHT(name, bits, has_dot, rows)                                                             \
    KERNI_NOINLINE void name##_##rows(const kerni_group_tile *tile)                                          \
    {                                                                                                        \
        if ((rows) <= TILE_ROWS(has_dot))                                                                    \
            multiply_rows(bits, has_dot, rows, tile);                                                        \
    }

#define DEFINE_MICROKERNEL(name, bits, has_dot)                                                              \
    DEFINE_HEIGHT(name, bits, has_dot, 1)                                                                    \
    DEFINE_HEIGHT(name, bits, has_dot, 2)                                                                    \
    DEFINE_HEIGHT(name, bits, has_dot, 4)                                                                    \
    DEFINE_HEIGHT(name, bits, has_dot, 8)                                                                    \
    static const kerni_group_microkernel name = {                                                            \
        .multiply = {name##_1, name##_2, name##_4, name##_8},                                                \
        .tile_rows = TILE_ROWS(has_dot),                                                                     \
        .code_excess = (bits) == 8 && VEC_WEIGHTS_SIGNED ? 0 : 1 << ((bits)-1)};

DEFINE_MICROKERNEL(nibbles, 4, false)
DEFINE_MICROKERNEL(bytes, 8, false)

const kerni_group_microkernel *VEC_KERNEL(group_microkernel_for)(int32_t bits)
{
    return bits == 4 ? &nibbles : &bytes;
}

#ifdef VEC_DOT_KERNEL
DEFINE_MICROKERNEL(nibbles_by_dot, 4, true)
DEFINE_MICROKERNEL(bytes_by_dot, 8, true)

const kerni_group_microkernel *VEC_DOT_KERNEL(group_microkernel_for)(int32_t bits)
{
    return bits == 4 ? &nibbles_by_dot : &bytes_by_dot;
}
#endif
