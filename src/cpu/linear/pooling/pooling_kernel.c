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
    vf32 count, factor;
    kerni_code_limits limits;
    bool gives_floats;
} mean_terms;

VEC_INLINE mean_terms mean_terms_of(const kerni_pooling_run *run)
{
    const kerni_images *src = &run->job->src, *dst = &run->job->dst;
    const int64_t *each = run->window.taps, taps = each[KERNI_DEPTH] * each[KERNI_HEIGHT] * each[KERNI_WIDTH];
    const int32_t to_unsigned = src->type == KERN_I8 ? 0x80 : 0;
    const float factor = dst->type == KERN_F32 ? src->codes.scale : src->codes.scale / dst->codes.scale;
    return (mean_terms){
        .flip = vint_splat_byte(to_unsigned),
        .start = vint_splat((int32_t)(-taps * (src->codes.zero_point + to_unsigned))),
        .count = vf32_splat((float)kerni_max(run->job->counts_padding ? run->padded_taps : taps, 1)),
        .factor = vf32_splat(factor < FLT_MAX ? factor : FLT_MAX), /* so that a mean of 0 stays 0 */
        .limits = limits_of(dst->type, &dst->codes),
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

/* Moves `from` into four `sums` in the zipped order. */
VEC_INLINE void carry_over(short_sums *from, vint sums[4])
{
    vint wide[4];
    vint_zip_halves(vint_sub(from->all, vint_shift_left(from->odd, 8)), from->odd, wide);
    EACH_OF_ROW (v, 4)
        sums[v] = vint_add(sums[v], wide[v]);
    *from = (short_sums){vint_splat(0), vint_splat(0)};
}

VEC_INLINE void store_means(const mean_terms *terms, vint sums[4], int64_t channels, char *to)
{
    EACH_OF_ROW (v, 4)
        sums[v] = vf32_bits(vf32_mul(vf32_div(vf32_from_i32(sums[v]), terms->count), terms->factor));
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

VEC_INLINE void pool_means(const mean_terms *terms, int vectors, int64_t bytes, const kerni_clipped_window *w,
                           const tile *t)
{
    vint sums[TILE_VECTORS][4];
    short_sums recent[TILE_VECTORS];
    EACH_OF_ROW (v, vectors) {
        recent[v] = (short_sums){vint_splat(0), vint_splat(0)};
        EACH_OF_ROW (i, 4)
            sums[v][i] = terms->start;
    }
    int64_t room = MOST_TAPS_IN_U16;
    for (int64_t z = 0; z < w->taps[KERNI_DEPTH]; z++)
        for (int64_t y = 0; y < w->taps[KERNI_HEIGHT]; y++) {
            int64_t offset = z * w->steps[KERNI_DEPTH] + y * w->steps[KERNI_HEIGHT];
            for (int64_t x = 0; x < w->taps[KERNI_WIDTH]; x++, offset += w->steps[KERNI_WIDTH]) {
                EACH_OF_ROW (v, vectors) {
                    const vint codes = vint_xor(vint_load_up_to(t->src[v] + offset, bytes), terms->flip);
                    recent[v].all = vint_add(recent[v].all, codes);
                    recent[v].odd = vint_add(recent[v].odd, vint_odd_u8(codes));
                }
                if (__builtin_expect(--room > 0, 1))
                    continue;
                room = MOST_TAPS_IN_U16;
                EACH_OF_ROW (v, vectors)
                    carry_over(&recent[v], sums[v]);
            }
        }
    EACH_OF_ROW (v, vectors) {
        carry_over(&recent[v], sums[v]);
        store_means(terms, sums[v], bytes, t->dst[v]);
    }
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
    const int tile_vectors = what == MEAN ? TILE_VECTORS / 2 : TILE_VECTORS;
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
