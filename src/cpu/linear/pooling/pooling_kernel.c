/* The maxima and the means of windows. See kernels.h.
 *
 * A tile is a few vectors of results that walk their windows together. They are the next in the order of
 * `dst`, so they may be of one pixel or of several. */
#include "cpu/linear/output_stage.h"
#include "cpu/linear/pooling/kernels.h"
#include "cpu/vec/bytes.h"

enum { TILE_VECTORS = 4, MOST_TAPS_IN_U16 = UINT16_MAX / UINT8_MAX };

typedef enum reduction { MAXIMUM_OF_U8, MAXIMUM_OF_I8, MEAN } reduction;

typedef struct tile {
    const char *src[TILE_VECTORS];
    char *dst[TILE_VECTORS];
} tile;

/* What turns a sum of codes, each taken as a u8, into a result. */
typedef struct mean_terms {
    vint flip, start;
    vf32 minus_count, inverse_count, factor;
    kerni_code_limits limits;
    int64_t box_rows; /* how many rows of the window add_box() can take */
    bool gives_floats;
} mean_terms;

VEC_INLINE mean_terms mean_terms_of(const kerni_pooling_run *run)
{
    const kerni_images *src = &run->job->src, *dst = &run->job->dst;
    const int64_t *each = run->window.taps, taps = each[KERNI_DEPTH] * each[KERNI_HEIGHT] * each[KERNI_WIDTH];
    const int32_t to_unsigned = src->type == KERN_I8 ? 0x80 : 0;
    const float count = (float)kerni_max(run->job->counts_padding ? run->padded_taps : taps, 1);
    const float factor = dst->type == KERN_F32 ? src->codes.scale : src->codes.scale / dst->codes.scale;
    return (mean_terms){.flip = vint_splat_byte(to_unsigned),
                        .start = vint_splat((int32_t)(-taps * (src->codes.zero_point + to_unsigned))),
                        .minus_count = vf32_splat(-count),
                        .inverse_count = vf32_splat(1 / count),
                        .factor =
                            vf32_splat(factor < FLT_MAX ? factor : FLT_MAX), /* so that a mean of 0 stays 0 */
                        .limits = limits_of(dst->type, &dst->codes),
                        .box_rows = kerni_max(MOST_TAPS_IN_U16 / kerni_max(each[KERNI_WIDTH], 1), 1),
                        .gives_floats = dst->type == KERN_F32};
}

VEC_INLINE void pool_maxima(kern_dtype type, int vectors, int64_t bytes, const kerni_clipped_window *w,
                            const tile *t)
{
    vint maxima[TILE_VECTORS];
    EACH_OF_ROW (v, vectors)
        maxima[v] = vint_splat_byte((uint8_t)kerni_lowest_code(type));
    for (int64_t z = 0; z < w->taps[KERNI_DEPTH]; z++)
        for (int64_t y = 0; y < w->taps[KERNI_HEIGHT]; y++) {
            int64_t offset = z * w->steps[KERNI_DEPTH] + y * w->steps[KERNI_HEIGHT];
            for (int64_t x = 0; x < w->taps[KERNI_WIDTH]; x++, offset += w->steps[KERNI_WIDTH])
                EACH_OF_ROW (v, vectors)
                    maxima[v] = vint_max_bytes(type, maxima[v], vint_load_up_to(t->src[v] + offset, bytes));
        }
    EACH_OF_ROW (v, vectors)
        vint_store_up_to(t->dst[v], maxima[v], bytes);
}

/* Sums of up to MOST_TAPS_IN_U16 vectors of u8. `odd` has those of the odd bytes as u16, and `all` is the
 * wrapping sum of whole lanes. The even bytes' sums follow from those, which saves masking each vector. */
typedef struct short_sums {
    vint all, odd;
} short_sums;

/* Adds `from` to four `sums` in the zipped order. */
VEC_INLINE void add_short_sums(short_sums from, vint sums[4])
{
    vint wide[4];
    vint_zip_halves(vint_sub(from.all, vint_shift_left(from.odd, 8)), from.odd, wide);
    EACH_OF_ROW (v, 4)
        sums[v] = vint_add(sums[v], wide[v]);
}

/* Correcting a product with the rounded inverse by its exact remainder gives the bits of a division, sooner.
 */
VEC_INLINE vf32 divide_by_count(const mean_terms *terms, vf32 x)
{
    const vf32 estimate = vf32_mul(x, terms->inverse_count);
    return vf32_fma(vf32_fma(estimate, terms->minus_count, x), terms->inverse_count, estimate);
}

VEC_INLINE void store_means(const mean_terms *terms, vint sums[4], int64_t channels, char *to)
{
    EACH_OF_ROW (v, 4)
        sums[v] = vf32_bits(vf32_mul(divide_by_count(terms, vf32_from_i32(sums[v])), terms->factor));
    if (terms->gives_floats) {
        vint_from_zipped(sums);
        EACH_OF_ROW (v, 4)
            if (v * VEC_LANES < channels)
                vint_store_up_to(to + v * VEC_BYTES, sums[v], 4 * (channels - v * VEC_LANES));
        return;
    }
    EACH_OF_ROW (v, 4)
        sums[v] = vf32_to_i32(vf32_at_most(vf32_from_bits(sums[v]), vf32_splat(terms->limits.most)));
    vint_store_up_to(to, narrow_in_order(true, sums, 4, terms->limits), channels);
}

/* Adds at most MOST_TAPS_IN_U16 to the `sums` of a tile: `rows` of `columns` taps, from `offset` on. */
VEC_INLINE void add_box(const mean_terms *terms, int vectors, int64_t bytes, const kerni_clipped_window *w,
                        const tile *t, int64_t offset, int64_t rows, int64_t columns,
                        vint sums[TILE_VECTORS][4])
{
    short_sums box[TILE_VECTORS];
    EACH_OF_ROW (v, vectors)
        box[v] = (short_sums){vint_splat(0), vint_splat(0)};
    for (int64_t y = 0; y < rows; y++, offset += w->steps[KERNI_HEIGHT])
        for (int64_t x = 0, at = offset; x < columns; x++, at += w->steps[KERNI_WIDTH])
            EACH_OF_ROW (v, vectors) {
                const vint codes = vint_xor(vint_load_up_to(t->src[v] + at, bytes), terms->flip);
                box[v].all = vint_pin(vint_add(box[v].all, codes));
                box[v].odd = vint_pin(vint_add(box[v].odd, vint_odd_u8(codes)));
            }
    EACH_OF_ROW (v, vectors)
        add_short_sums(box[v], sums[v]);
}

VEC_INLINE void pool_means(const mean_terms *terms, int vectors, int64_t bytes, const kerni_clipped_window *w,
                           const tile *t)
{
    vint sums[TILE_VECTORS][4];
    EACH_SUM_VECTOR (v, vectors, i, 4)
        sums[v][i] = terms->start;
    const int64_t rows = w->taps[KERNI_HEIGHT], columns = w->taps[KERNI_WIDTH];
    for (int64_t z = 0; z < w->taps[KERNI_DEPTH]; z++)
        for (int64_t y = 0; y < rows; y += terms->box_rows)
            for (int64_t x = 0; x < columns; x += MOST_TAPS_IN_U16)
                add_box(terms, vectors, bytes, w, t,
                        z * w->steps[KERNI_DEPTH] + y * w->steps[KERNI_HEIGHT] + x * w->steps[KERNI_WIDTH],
                        kerni_min(rows - y, terms->box_rows), kerni_min(columns - x, MOST_TAPS_IN_U16), sums);
    EACH_OF_ROW (v, vectors)
        store_means(terms, sums[v], bytes, t->dst[v]);
}

/* The place of the next vector of a run. */
typedef struct cursor {
    int64_t pixel, channel;
} cursor;

/* Pools the next `vectors`, of `bytes` each. A pixel's last vector overlaps the one before, so that it is
 * whole. */
VEC_INLINE void pool_tile(reduction what, int vectors, int64_t bytes, const kerni_pooling_run *run,
                          const mean_terms *terms, int64_t dst_stride, cursor *next)
{
    tile t;
    EACH_OF_ROW (v, vectors) {
        const int64_t channel = kerni_min(next->channel, run->channels - bytes);
        t.src[v] = run->src + next->pixel * run->src_step + channel;
        t.dst[v] =
            run->dst + next->pixel * dst_stride + channel * (what == MEAN && terms->gives_floats ? 4 : 1);
        next->channel = channel + bytes;
        if (next->channel == run->channels)
            *next = (cursor){.pixel = next->pixel + 1};
    }
    if (what == MEAN)
        pool_means(terms, vectors, bytes, &run->window, &t);
    else
        pool_maxima(what == MAXIMUM_OF_U8 ? KERN_U8 : KERN_I8, vectors, bytes, &run->window, &t);
}

VEC_INLINE void pool_run(reduction what, const kerni_pooling_run *given, const mean_terms *terms)
{
    const kerni_pooling_run run = *given; /* which no store can alias */
    const int64_t dst_stride = run.job->dst.stride;
    const int tile_vectors = what == MEAN ? VEC_REGISTERS / 8 : TILE_VECTORS;
    cursor next = {0};
    if (run.channels < VEC_BYTES) {
        while (next.pixel < run.pixels)
            pool_tile(what, 1, run.channels, &run, terms, dst_stride, &next);
        return;
    }
    for (int64_t left = run.pixels * kerni_divide_up(run.channels, VEC_BYTES); left >= tile_vectors;
         left -= tile_vectors)
        pool_tile(what, tile_vectors, VEC_BYTES, &run, terms, dst_stride, &next);
    while (next.pixel < run.pixels)
        pool_tile(what, 1, VEC_BYTES, &run, terms, dst_stride, &next);
}

void VEC_KERNEL(pool_maxima)(const kerni_pooling_run *run)
{
    if (run->job->src.type == KERN_U8)
        pool_run(MAXIMUM_OF_U8, run, NULL);
    else
        pool_run(MAXIMUM_OF_I8, run, NULL);
}

void VEC_KERNEL(pool_means)(const kerni_pooling_run *run)
{
    const mean_terms terms = mean_terms_of(run);
    pool_run(MEAN, run, &terms);
}
