/* The microkernels for weights in groups: see kernels.h. */
#define VEC_ALWAYS_INLINE
#include "cpu/linear/groups/headers.h"
#include "cpu/linear/groups/kernels.h"
#include "cpu/vec/group_dot.h"

enum { MOST_VECTORS = 4, STEPS_PER_CHUNK = KERNI_GROUP_CHUNK / KERNI_GROUP_STEP };

/* What one copy of the loop is compiled for. Every field is a compile-time constant. */
typedef struct variant {
    int32_t bits;
    bool has_dot;          /* whether it uses dot-product instructions */
    bool has_short_groups; /* whether every group is one chunk */
    int rows, vectors;
} variant;

/* A vector for each of a tile's rows and vectors of outputs: i32, pairs of i16, or the bits of f32. */
typedef vint tile_vectors[KERNI_GROUP_TILE_ROWS][MOST_VECTORS];

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_UP_TO(i, count)                                                                                 \
    UNROLL                                                                                                   \
    for (int64_t i = 0; i < (count); i++)
#define EACH_OF_TILE(r, v, k)                                                                                \
    EACH_UP_TO(r, (k).rows)                                                                                  \
    EACH_UP_TO(v, (k).vectors)
// NOLINTEND(bugprone-macro-parentheses)

/* How far the loop has come, and where its vectors of outputs are. */
typedef struct cursor {
    const char *weights, *activations;
    int64_t strips[MOST_VECTORS]; /* in bytes from the first vector's strip */
    int64_t lanes[MOST_VECTORS];  /* within those strips */
    int64_t prefetch_offset;
} cursor;

KERNI_INLINE bool has_narrow_sums(variant k) { return VEC_SUMS_ARE_NARROW && !k.has_dot; }

/* Whether the sums of f32 stay in registers. Otherwise each group adds to them in memory. */
KERNI_INLINE bool holds_totals(variant k)
{
    return VEC_REGISTERS == 32 ? k.rows * k.vectors <= 8 : k.rows == 1;
}

/* Asks for the line that lies `prefetch_offset` after `at`, in each strip. */
VEC_INLINE void prefetch(variant k, const cursor *c, const char *at)
{
    EACH_UP_TO(v, k.vectors)
    if (VEC_LANES > 1 && v * VEC_LANES % KERNI_STRIP_OUTPUTS == 0)
        vec_prefetch(at + c->strips[v], c->prefetch_offset);
}

/* Returns the codes of a step's first or second four inputs, from their `line`. Where sums are narrow, 8-bit
 * codes come a `nibble` at a time. */
VEC_INLINE vint codes_of_quad(variant k, vint line, int64_t quad, int64_t nibble)
{
    if (k.bits == 8 && !has_narrow_sums(k))
        return VEC_WEIGHTS_SIGNED ? vint_xor(line, vint_splat((int32_t)0x80808080U)) : line;
    const bool is_high = k.bits == 4 ? quad : nibble;
    return vint_and(is_high ? vint_shift_right(line, 4) : line, vint_splat(0x0f0f0f0f));
}

/* Adds the products of the `step`-th step from the cursor on. Narrow sums start afresh at step 0. */
VEC_INLINE void add_step(variant k, tile_vectors sums, const cursor *c, int64_t step, int64_t nibble)
{
    const char *activations = c->activations + step * k.rows * KERNI_GROUP_STEP;
    vint lines[MOST_VECTORS], codes[MOST_VECTORS];
    EACH_UP_TO(quad, 2)
    {
        const char *line = c->weights + (2 * step + quad) * k.bits / 8 * KERNI_LINE;
        const bool is_new_line = k.bits == 8 || quad == 0;
        if (is_new_line && nibble == 0)
            prefetch(k, c, line);
        EACH_UP_TO(v, k.vectors)
        {
            if (VEC_REGISTERS == 16) /* too few to keep a line for its high nibbles */
                lines[v] = vint_load(line + c->strips[v] + 4 * c->lanes[v]);
            else if (is_new_line)
                lines[v] = vint_load_once(line + c->strips[v] + 4 * c->lanes[v]);
            codes[v] = vint_pin(codes_of_quad(k, lines[v], quad, nibble));
        }
        EACH_UP_TO(r, k.rows)
        {
            const char *four = activations + r * KERNI_GROUP_STEP + 4 * quad;
            const bool is_by_lane = k.has_dot && VEC_QUADS_SIGNED; /* then either factor may come first */
            const vint x = is_by_lane ? vint_load_factor(four, 0) : vint_load_splat(four);
            EACH_UP_TO(v, k.vectors)
            {
                if (is_by_lane)
                    sums[r][v] = vint_dot_quads_by(sums[r][v], x, codes[v]);
                else if (k.has_dot)
                    sums[r][v] = vint_dot_quads(sums[r][v], codes[v], x);
                else if (has_narrow_sums(k) && step == 0 && quad == 0)
                    sums[r][v] = vint_weigh(codes[v], x);
                else
                    sums[r][v] = vint_add_weighed(sums[r][v], codes[v], x);
            }
        }
    }
}

/* Adds the products of some `steps`, which are a whole chunk if sums are narrow, and moves past them. */
VEC_INLINE void add_steps(variant k, tile_vectors sums, cursor *c, int64_t steps)
{
    const int64_t narrow_passes = has_narrow_sums(k) ? k.bits / 4 : 0;
    EACH_UP_TO(nibble, narrow_passes)
    {
        tile_vectors narrow;
        EACH_UP_TO(step, steps)
        add_step(k, narrow, c, step, nibble);
        EACH_OF_TILE(r, v, k)
        sums[r][v] = vint_add(sums[r][v], vint_widen_sums(narrow[r][v], nibble ? 16 : 1));
    }
    if (narrow_passes == 0)
        EACH_UP_TO(step, steps)
    add_step(k, sums, c, step, 0);
    c->weights += kerni_group_code_bytes(k.bits, steps * KERNI_GROUP_STEP);
    c->activations += steps * k.rows * KERNI_GROUP_STEP;
}

/* Adds the products of a group's `chunks`. A loop around one step is enough for a large tile, whose sums
 * compilers would shuffle among the registers if it were unrolled. */
VEC_INLINE void add_chunks(variant k, tile_vectors sums, cursor *c, int64_t chunks)
{
    const bool is_unrolled = has_narrow_sums(k) || (holds_totals(k) && VEC_LANES > 1);
    const char *end = c->activations + chunks * k.rows * KERNI_GROUP_CHUNK;
    while (c->activations < end)
        add_steps(k, sums, c, is_unrolled ? STEPS_PER_CHUNK : 1);
}

/* Scales a group's sums, and adds them to the `totals`, or to those `stored`. `shifts` is the middle code
 * less the zero points, or NULL if there are none. */
VEC_INLINE void add_group(variant k, tile_vectors sums, const kerni_group_terms *terms, const vf32 *scales,
                          const vf32 *shifts, tile_vectors totals, float *stored)
{
    /* Otherwise gcc would load all the totals before the branch between this function's two copies, and spill
     * them. */
    if (!holds_totals(k))
        __asm__ volatile("" : "+r"(stored) : "X"(shifts != NULL));
    EACH_OF_TILE(r, v, k)
    {
        float *total = stored + r * KERNI_GROUP_PANEL + v * VEC_LANES;
        const vf32 t = vf32_from_i32(sums[r][v]),
                   centred = shifts ? vf32_fma(shifts[v], vf32_splat(terms[r].sum), t) : t;
        const vf32 sum = vf32_fma(vf32_mul(centred, scales[v]), vf32_splat(terms[r].scale),
                                  holds_totals(k) ? vf32_from_bits(totals[r][v]) : vf32_load(total));
        if (holds_totals(k))
            totals[r][v] = vf32_bits(sum);
        else
            vf32_store(total, sum);
    }
}

/* The tile's last strip stands in for those after it. */
VEC_INLINE void place_vectors(variant k, const kerni_group_tile *tile, int64_t column, cursor *c)
{
    const bool starts_strip = k.vectors * VEC_LANES >= KERNI_STRIP_OUTPUTS;
    const int64_t last = (tile->columns - column - 1) / KERNI_STRIP_OUTPUTS;
    EACH_UP_TO(v, k.vectors)
    {
        const int64_t strip = v * VEC_LANES / KERNI_STRIP_OUTPUTS;
        c->strips[v] = strip == 0 ? 0 : kerni_min(strip, last) * tile->weights->strip_bytes;
        c->lanes[v] = ((starts_strip ? 0 : column) + v * VEC_LANES) % KERNI_STRIP_OUTPUTS;
    }
}

/* Computes the tile's sums from its `column` on. */
VEC_INLINE void multiply_columns(variant k, const kerni_group_tile *tile, int64_t column)
{
    const kern_weights *w = tile->weights;
    const kern_dtype scale_type = w->scale_type;
    const int32_t zero_point_bits = w->zero_point_bits;
    const int64_t header_bytes = kerni_group_header_bytes(w), scale_bytes = kerni_group_scale_bytes(w),
                  group_chunks = k.has_short_groups ? 1 : w->group_size / KERNI_GROUP_CHUNK;
    const char *strip = tile->strips + column / KERNI_STRIP_OUTPUTS * w->strip_bytes;
    /* The CPU's own prefetchers keep up with four runs, which gain most from asking only a little ahead. */
    enum { NEAR_PREFETCH_BYTES = 1024 };
    const bool reads_four_strips = k.vectors * VEC_LANES == 4 * KERNI_STRIP_OUTPUTS;
    cursor c = {.weights = strip + kerni_group_factor_bytes(w),
                .activations = tile->activations,
                .prefetch_offset = reads_four_strips ? NEAR_PREFETCH_BYTES : tile->prefetch_offset};
    place_vectors(k, tile, column, &c);
    float *stored = tile->sums + column;
    tile_vectors sums, totals;
    EACH_OF_TILE(r, v, k)
    {
        totals[r][v] = vint_splat(0);
        if (!holds_totals(k))
            vint_store(stored + r * KERNI_GROUP_PANEL + v * VEC_LANES, totals[r][v]);
    }
    for (int64_t left = kerni_divide_up(w->inputs, KERNI_GROUP_CHUNK); left > 0; left -= group_chunks) {
        const kerni_group_terms *terms = (const kerni_group_terms *)c.activations;
        const char *header = c.weights;
        prefetch(k, &c, header);
        c.activations += k.rows * sizeof *terms;
        c.weights += header_bytes;
        EACH_OF_TILE(r, v, k)
        sums[r][v] = vint_splat(terms[r].start);
        add_chunks(k, sums, &c, k.has_short_groups ? 1 : kerni_min(left, group_chunks));

        vf32 scales[MOST_VECTORS], shifts[MOST_VECTORS];
        EACH_UP_TO(v, k.vectors)
        scales[v] = load_group_scales(scale_type, strip + c.strips[v], header + c.strips[v], c.lanes[v]);
        if (zero_point_bits == 0) {
            add_group(k, sums, terms, scales, NULL, totals, stored);
            continue;
        }
        EACH_UP_TO(v, k.vectors)
        shifts[v] = less_zero_points(vf32_splat((float)kerni_middle_code(k.bits)), k.bits, zero_point_bits,
                                     header + c.strips[v] + scale_bytes, c.lanes[v]);
        add_group(k, sums, terms, scales, shifts, totals, stored);
    }
    if (holds_totals(k))
        EACH_OF_TILE(r, v, k)
    vint_store(stored + r * KERNI_GROUP_PANEL + v * VEC_LANES, totals[r][v]);
}

VEC_INLINE void multiply_tile(variant k, const kerni_group_tile *tile)
{
    for (int64_t column = 0; column < tile->columns; column += k.vectors * VEC_LANES)
        multiply_columns(k, tile, column);
}

/* With AVX-512, one row takes four strips at a time, since memory is read faster in several runs. The most
 * common form, 4 bits in groups of one chunk, gains a tenth or more from a copy without the inner loop, where
 * that loop is unrolled anyway. */
VEC_INLINE void multiply_rows(int32_t bits, bool has_dot, int rows, const kerni_group_tile *tile)
{
    variant k = {.bits = bits,
                 .has_dot = has_dot,
                 .rows = rows,
                 .vectors = VEC_LANES == 1                                     ? 1
                            : VEC_LANES == 4 || (VEC_LANES == 16 && rows == 1) ? 4
                                                                               : 2};
    const bool gains = bits == 4 && (has_dot ? holds_totals(k) : VEC_LANES == 8);
    if (gains && tile->weights->group_size == KERNI_GROUP_CHUNK) {
        k.has_short_groups = true;
        multiply_tile(k, tile);
    } else {
        multiply_tile(k, tile);
    }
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
