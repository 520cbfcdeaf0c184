/* The part of the output stage that a microkernel inlines: it turns a tile's sums into elements of `dst`.
 *
 * For codes a and w, with the zero points zA of the row and zB of the output, a tile multiplies a * w. The
 * sum that is wanted is
 *
 *     t = sum((a - zA) * (w - zB)) + integer_bias
 *       = sum(a * w) - zB * sum(a) - zA * sum(w - zB) + integer_bias
 *
 * where the activation packer found sum(a), and packing the weights found sum(w - zB). With p as the product
 * of the row's and the output's scales, the result is
 *
 *     i32:    t
 *     f32:    t * p + bias
 *     u8, i8: round((t + bias / p) * (p / dst's scale)) + dst's zero point, saturated
 *
 * and ReLU raises the lower limit. docs/linear.md gives the exact roundings. Float weights take the same
 * path, with t as the tile's sum and p = 1. A convolution may add a residual of codes r to a result of codes.
 * It then adds (r - r's zero point) * (r's scale / dst's scale) just before the rounding.
 *
 * A dynamic row's scale sA can be any f32, so p could underflow or overflow where the result does not. Such a
 * row takes the scales in turn, with its extras between them, and gives f32:
 *
 *     (t * sA + sum(outlier * (w - zB)) + offset * sum(w - zB)) * (unit * the output's scale) + bias
 *
 * The choices among these are branches after a microkernel's loop, which go the same way throughout a call.
 * So one copy of that loop serves them all. */
#ifndef KERNI_CPU_LINEAR_OUTPUT_STAGE_H
#define KERNI_CPU_LINEAR_OUTPUT_STAGE_H

#include <float.h>
#include <math.h>

#include "cpu/linear/kernels.h"
#include "cpu/vec/dot.h"
#include "cpu/vec/zipped.h"

/* The constants of the formulas for a vector of columns. An f32 result is fma(t, factor, addend). A code,
 * before its zero point, is round(fma(fma(addend, addend_scale, t), factor, late_addend)).
 *
 * If the rows differ, the terms leave the row out: `factor` is the output's scale, and `addend` is the bias.
 */
typedef struct __attribute__((may_alias)) column_terms {
    vf32 factor, addend, addend_scale, late_addend;
} column_terms;

_Static_assert(sizeof(column_terms) == KERNI_TERMS_PER_COLUMN * VEC_BYTES, "a panel has room for the terms");

VEC_INLINE const column_terms *terms_at(const kerni_output_panel *panel, int64_t column)
{
    return (const column_terms *)(panel->terms + KERNI_TERMS_PER_COLUMN * column);
}

/* A tile's sums, or what has become of them so far: i32, or the bits of f32. `rows` and `vectors` must be
 * compile-time constants wherever they appear below, so that these stay in registers. */
enum { MOST_TILE_ROWS = 6, MOST_TILE_VECTORS = 8 };
typedef vint tile_sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_OF_ROW(v, vectors)                                                                              \
    UNROLL                                                                                                   \
    for (int64_t v = 0; v < (vectors); v++)
#define EACH_SUM_VECTOR(r, rows, v, vectors)                                                                 \
    UNROLL                                                                                                   \
    for (int64_t r = 0; r < (rows); r++)                                                                     \
        EACH_OF_ROW (v, vectors)
// NOLINTEND(bugprone-macro-parentheses)

/* p. The largest f32 replaces infinity, so that a sum of 0 times p is still 0. */
VEC_INLINE vf32 product_of_scales(vf32 row_scales, vf32 scales)
{
    return vf32_capped(vf32_mul(row_scales, scales), vf32_splat(FLT_MAX));
}

/* The lower limits of i32 and of f32 results. No result compares as <= NaN. */
KERNI_INLINE int32_t least_sum(const kerni_tile_output *out)
{
    return out->panel->has_relu && !out->leaves_sums ? 0 : INT32_MIN;
}
VEC_INLINE vf32 relu_limit(const kerni_output_panel *panel) { return vf32_splat(panel->has_relu ? 0 : NAN); }

/* Returns one lane of a vector in memory, in every lane. */
VEC_INLINE vint splat_lane(const void *vector, int64_t lane)
{
    return vint_splat((int32_t)kerni_index_at(KERN_I32, vector, lane));
}

/* Returns the bits of f32 results. `limit` comes from relu_limit(). */
VEC_INLINE vint scale_to_f32(vf32 t, vf32 p, vf32 bias, vf32 limit)
{
    return vf32_bits(vf32_zero_up_to(vf32_fma(t, p, bias), limit));
}

/* Returns codes less their zero point, which are limited above but not yet below. A NaN gives the highest. */
VEC_INLINE vint scale_to_codes(vf32 t, const column_terms *c, vf32 most)
{
    const vf32 biased = vf32_fma(c->addend, c->addend_scale, t);
    return vf32_to_i32(vf32_at_most(vf32_fma(biased, c->factor, c->late_addend), most));
}

KERNI_INLINE kerni_residual_terms residual_terms_of(kern_dtype type, const kern_qparams *residual,
                                                    float dst_scale)
{
    /* An integer below 2^23 becomes the f32 that is 2^23 more by taking on that number's exponent. */
    const int32_t to_unsigned = type == KERN_I8 ? 0x80 : 0;
    const float factor = residual->scale / dst_scale;
    return (kerni_residual_terms){.to_float = (int32_t)kerni_f32_bits(0x1p23F) + to_unsigned,
                                  .zero = 0x1p23F + (float)(residual->zero_point + to_unsigned),
                                  .factor = factor < FLT_MAX ? factor : FLT_MAX};
}

/* Returns a residual's `codes`, each widened as a u8, less their zero point. */
VEC_INLINE vf32 residual_steps(const kerni_residual_terms *terms, vint codes)
{
    return vf32_sub(vf32_from_bits(vint_xor(codes, vint_splat(terms->to_float))), vf32_splat(terms->zero));
}

/* Returns `c` with such codes added to its `late_addend`. */
VEC_INLINE column_terms with_residual(const column_terms *c, const kerni_residual_terms *terms, vint codes)
{
    const vf32 steps = residual_steps(terms, codes);
    return (column_terms){.factor = c->factor,
                          .addend = c->addend,
                          .addend_scale = c->addend_scale,
                          .late_addend = vf32_fma(steps, vf32_splat(terms->factor), c->late_addend)};
}

KERNI_INLINE kerni_code_limits limits_of(kern_dtype type, const kern_qparams *codes)
{
    const uint32_t to_type = type == KERN_I8 ? 0x80 : 0;
    return (kerni_code_limits){.most = (float)(codes->qmax - codes->zero_point),
                               .from_least =
                                   (int32_t)((uint16_t)(codes->zero_point - codes->qmin) * 0x00010001U),
                               .least = (int32_t)(((uint32_t)codes->qmin + to_type) * 0x01010101U),
                               .to_type = (int32_t)(to_type * 0x01010101U)};
}

/* Narrows 1, 2 or 4 `vectors` of scale_to_codes() to bytes. It first counts each code from qmin, so that the
 * narrowing's saturation at 0 is the lower limit. Then it adds qmin as a u8, which cannot carry, and flips
 * the top bit for I8. `is_zipped` says whether the lanes are in the order of vec/zipped.h. */
VEC_INLINE vint narrow_in_order(bool is_zipped, const vint *codes, int vectors, kerni_code_limits limits)
{
    const vint from_least = vint_splat(limits.from_least);
    const vint low = vint_add_i16(vint_pack_i16(codes[0], codes[vectors > 1]), from_least);
    const vint high = vectors > 2 ? vint_add_i16(vint_pack_i16(codes[2], codes[3]), from_least) : low;
    const vint bytes = is_zipped ? vint_pack_zipped(low, high) : vint_pack_bytes(KERN_U8, low, high);
    return vint_xor(vint_add(bytes, vint_splat(limits.least)), vint_splat(limits.to_type));
}

VEC_INLINE vint narrow_codes(const vint *codes, int vectors, kerni_code_limits limits)
{
    return narrow_in_order(false, codes, vectors, limits);
}

/* Starting a sum of codes from its offset saves an addition, which a short product notices. Only full tiles
 * do so, because in lower ones gcc then copies registers in the microkernel's loop. */
KERNI_INLINE bool starts_from_offsets(int rows) { return rows == MOST_TILE_ROWS; }

/* Gives sums of codes the values that finish_tile() expects them to have started from. */
VEC_INLINE void start_tile(tile_sums x, int rows, int vectors, const kerni_tile_output *out, int64_t column)
{
    EACH_SUM_VECTOR (r, rows, v, vectors)
        x[r][v] = starts_from_offsets(rows) ? vint_load(out->panel->offsets + column + v * VEC_LANES)
                                            : vint_splat(0);
}

/* Turns sums of a * w into t. */
VEC_INLINE void correct_sums(tile_sums x, int rows, int vectors, const kerni_tile_output *out, int64_t column)
{
    const kerni_output_panel *panel = out->panel;
    if (!starts_from_offsets(rows))
        EACH_SUM_VECTOR (r, rows, v, vectors)
            x[r][v] = vint_add(x[r][v], vint_load(panel->offsets + column + v * VEC_LANES));
    if (panel->rows_differ)
        EACH_SUM_VECTOR (r, rows, v, vectors) {
            const vint sums = vint_load(panel->sums + column + v * VEC_LANES);
            x[r][v] = vint_pin(vint_sub(x[r][v], vint_mul(vint_splat(out->rows[r].zero_point), sums)));
        }
    if (__builtin_expect(panel->has_zero_points, 0))
        EACH_SUM_VECTOR (r, rows, v, vectors) {
            const vint zero_points = vint_load(panel->zero_points + column + v * VEC_LANES);
            x[r][v] = vint_pin(vint_sub(x[r][v], vint_mul(vint_splat(out->rows[r].sum), zero_points)));
        }
}

/* Where the next row of results goes. */
typedef struct row_cursor {
    char *at;
    int64_t stride;
} row_cursor;

VEC_INLINE void next_row(row_cursor *to)
{
    to->at += to->stride;
    VEC_OPAQUE(to->at);
}

/* Stores f32 from sums of floats. Without a bias it adds 0, as the formula does, which turns -0 into +0. */
VEC_INLINE void store_biased(bool has_relu, tile_sums x, int rows, int vectors, const float *bias,
                             int64_t column, row_cursor to)
{
    vf32 addends[MOST_TILE_VECTORS];
    EACH_OF_ROW (v, vectors)
        addends[v] = vf32_load(bias + column + v * VEC_LANES);
    UNROLL
    for (int r = 0; r < rows; r++, next_row(&to))
        EACH_OF_ROW (v, vectors) {
            const vf32 y = vf32_add(vf32_from_bits(x[r][v]), addends[v]);
            vint_store(to.at + v * VEC_BYTES, vf32_bits(has_relu ? vf32_zero_up_to(y, vf32_splat(0)) : y));
        }
}

/* Stores f32 from sums of codes. */
VEC_INLINE void store_scaled(bool rows_differ, tile_sums x, int rows, int vectors,
                             const kerni_tile_output *out, int64_t column, row_cursor to)
{
    const column_terms *c = terms_at(out->panel, column);
    const kerni_row_terms *row_terms = out->rows;
    const vf32 limit = relu_limit(out->panel);
    UNROLL
    for (int r = 0; r < rows; r++, next_row(&to)) {
        const float row_scale = rows_differ ? row_terms[r].scale : 1;
        EACH_OF_ROW (v, vectors) {
            const vf32 p = rows_differ ? product_of_scales(vf32_splat(row_scale), c[v].factor) : c[v].factor;
            vint_store(to.at + v * VEC_BYTES, scale_to_f32(vf32_from_i32(x[r][v]), p, c[v].addend, limit));
        }
    }
}

/* Stores f32 from the sums of dynamic rows that have no extras. */
VEC_INLINE void store_dynamic(tile_sums x, int rows, int vectors, const kerni_tile_output *out,
                              int64_t column, row_cursor to)
{
    const float *scales = out->panel->scales + column;
    vf32 bias[MOST_TILE_VECTORS]; /* loaded once, since the caller's may straddle cache lines */
    EACH_OF_ROW (v, vectors)
        bias[v] = vf32_load(out->panel->bias + column + v * VEC_LANES);
    const kerni_row_terms *row_terms = out->rows;
    const vf32 limit = relu_limit(out->panel);
    UNROLL
    for (int r = 0; r < rows; r++, next_row(&to)) {
        const vf32 row_scale = vf32_splat(row_terms[r].scale);
        EACH_OF_ROW (v, vectors)
            vint_store(to.at + v * VEC_BYTES,
                       scale_to_f32(vf32_mul(vf32_from_i32(x[r][v]), row_scale),
                                    vf32_load(scales + v * VEC_LANES), bias[v], limit));
    }
}

VEC_INLINE void store_sums(tile_sums x, int rows, int vectors, int32_t least, row_cursor to)
{
    UNROLL
    for (int r = 0; r < rows; r++, next_row(&to))
        EACH_OF_ROW (v, vectors)
            vint_store(to.at + v * VEC_BYTES, vint_max_signed(4, x[r][v], vint_splat(least)));
}

/* scale_to_codes() for a panel that `has_plain_codes`. `terms` is NULL unless there is a `residual`. */
VEC_INLINE vint scale_to_plain_codes(vf32 t, const column_terms *c, const kerni_residual_terms *terms,
                                     const char *residual)
{
    const vf32 biased = vf32_add(t, c->addend);
    if (!terms)
        return vf32_to_i32(vf32_mul(biased, c->factor));
    const vf32 steps =
        vf32_mul(residual_steps(terms, vint_load_widened(KERN_U8, residual)), vf32_splat(terms->factor));
    return vf32_to_i32(vf32_fma(biased, c->factor, steps));
}

/* narrow_in_order() for such a panel, whose limits are those at which the narrowing saturates. */
VEC_INLINE vint narrow_plain_in_order(bool is_zipped, const vint *codes, int vectors,
                                      kerni_code_limits limits)
{
    const vint zero_points = vint_splat(limits.from_least);
    const vint low = vint_add_i16(vint_pack_i16(codes[0], codes[vectors > 1]), zero_points);
    const vint high = vectors > 2 ? vint_add_i16(vint_pack_i16(codes[2], codes[3]), zero_points) : low;
    return is_zipped ? vint_pack_zipped(low, high) : vint_pack_bytes(KERN_U8, low, high);
}

/* Stores the `index`-th run of `bytes` in `v`. */
VEC_INLINE void store_run_of_bytes(char *to, vint v, int64_t index, int64_t bytes)
{
#if VEC_BYTES > 16
    if (index > 0 && bytes >= 16) { /* gcc would take these through the stack */
        EACH_OF_ROW (segment, bytes / 16)
            vint_store_segment(to + 16 * segment, v, (int)(index * bytes / 16 + segment));
        return;
    }
#endif
    if (index == 0)
        vint_store_front(to, v, bytes);
    else
        memcpy(to, (const char *)&v + index * bytes, (size_t)bytes);
}

/* What store_codes() is compiled for. */
typedef struct code_variant {
    bool has_codes, is_plain, has_residual;
    bool is_partial; /* whether the panel ends within the tile's last vector, of at most four */
} code_variant;

/* Returns the codes of a vector of sums, before their zero point. */
VEC_INLINE vint codes_of_sums(code_variant variant, vint sums, const column_terms *c, float most,
                              const kerni_residual_terms *terms, const char *residual)
{
    const vf32 t = variant.has_codes ? vf32_from_i32(sums) : vf32_from_bits(sums);
    if (variant.is_plain)
        return scale_to_plain_codes(t, c, variant.has_residual ? terms : NULL, residual);
    const column_terms own =
        variant.has_residual ? with_residual(c, terms, vint_load_widened(KERN_U8, residual)) : *c;
    return scale_to_codes(t, &own, vf32_splat(most));
}

/* Stores codes. They are narrowed four vectors at a time, which in a narrow tile come from several rows. The
 * residual may lie where the results go. */
VEC_INLINE void store_codes(code_variant variant, tile_sums x, int rows, int vectors,
                            const kerni_tile_output *out, int64_t column, row_cursor to)
{
    const column_terms *c = terms_at(out->panel, column);
    __asm__ volatile("" : "+r"(c)); /* gcc would load the terms that variants share early, and spill them */
    const kerni_code_limits limits = out->panel->limits;
    const kerni_residual_terms terms =
        variant.has_residual ? out->panel->residual : (kerni_residual_terms){0};
    row_cursor residual = {variant.has_residual ? (char *)out->residual + column : to.at,
                           variant.has_residual ? out->residual_stride : 0};
    const int64_t columns_left = out->panel->columns - column;
    const int of_a_row = vectors < 4 ? vectors : 4, together = variant.is_partial ? of_a_row : 4;
    vint codes[4];
    EACH_SUM_VECTOR (r, rows, v, vectors) {
        const int count = (int)((r * vectors + v) % together) + 1;
        const bool ends_row = v == vectors - 1;
        codes[count - 1] =
            codes_of_sums(variant, x[r][v], &c[v], limits.most, &terms, residual.at + v * VEC_LANES);
        if (variant.has_residual && ends_row)
            next_row(&residual);
        if (count < together && !(ends_row && r == rows - 1))
            continue;
        if (count == 3)
            codes[3] = codes[2];
        const vint bytes = variant.is_plain ? narrow_plain_in_order(false, codes, count, limits)
                                            : narrow_codes(codes, count, limits);
        EACH_OF_ROW (i, count / of_a_row) {
            if (variant.is_partial)
                vint_store_part(to.at, bytes, columns_left);
            else
                store_run_of_bytes(to.at + (v + 1 - of_a_row) * VEC_LANES, bytes, i, of_a_row * VEC_LANES);
            if (ends_row)
                next_row(&to);
        }
    }
}

/* finish_tile() for a full tile of a panel that `has_plain_codes`. */
VEC_INLINE void finish_plain_tile(bool has_residual, tile_sums x, int vectors, const kerni_tile_output *out,
                                  int64_t column)
{
    code_variant variant = {.has_codes = true, .is_plain = true, .has_residual = has_residual};
    const row_cursor to = {out->dst + column, out->dst_stride};
    if (__builtin_expect(column + vectors * VEC_LANES <= out->panel->columns, 1)) {
        store_codes(variant, x, MOST_TILE_ROWS, vectors, out, column, to);
    } else {
        variant.is_partial = true;
        store_codes(variant, x, MOST_TILE_ROWS, vectors, out, column, to);
    }
}

/* Writes the results for `rows` x `vectors` of sums, from the panel's `column` on. `vectors` is a power of
 * two. With `has_codes`, the sums are i32, and otherwise the bits of f32. */
VEC_INLINE void finish_tile(bool has_codes, tile_sums x, int rows, int vectors, const kerni_tile_output *out,
                            int64_t column)
{
    const kerni_output_panel *panel = out->panel;
    const kerni_tile_result result = panel->result;
    const bool is_deferred =
        column + vectors * VEC_LANES > panel->columns || (has_codes && result == KERNI_RESULT_UNSCALED);
    char buffer[sizeof(tile_sums)];
    const row_cursor to = is_deferred
                              ? (row_cursor){buffer, vectors * VEC_BYTES}
                              : (row_cursor){out->dst + column * panel->element_size, out->dst_stride};
    if (has_codes)
        correct_sums(x, rows, vectors, out, column);
    if (has_codes && out->residual)
        store_codes((code_variant){.has_codes = true, .has_residual = true}, x, rows, vectors, out, column,
                    to);
    else if (result == KERNI_RESULT_CODES)
        store_codes((code_variant){.has_codes = has_codes}, x, rows, vectors, out, column, to);
    else if (!has_codes && panel->has_relu)
        store_biased(true, x, rows, vectors, panel->bias, column, to);
    else if (!has_codes)
        store_biased(false, x, rows, vectors, panel->bias, column, to);
    else if (result == KERNI_RESULT_DYNAMIC && !out->leaves_sums)
        store_dynamic(x, rows, vectors, out, column, to);
    else if (result != KERNI_RESULT_F32)
        store_sums(x, rows, vectors, least_sum(out), to);
    else if (panel->rows_differ)
        store_scaled(true, x, rows, vectors, out, column, to);
    else
        store_scaled(false, x, rows, vectors, out, column, to);
    if (__builtin_expect(is_deferred, 0))
        VEC_KERNEL(write_deferred)(out, rows, vectors, column, buffer);
}

#endif
