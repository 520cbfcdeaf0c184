/* The interaction and its backward, both as small matrix products with a result in each lane. Let X have a
 * sample's feature vectors as its rows. The forward is a triangle of X * transpose(X). The backward
 * is G * X, where the symmetric matrix G holds the gradient of pair (i, j) at (i, j) and at (j, i). */
#include "cpu/layers/kernels.h"
#include "cpu/vec/columns.h"
#include "cpu/vec/transposes.h"

/* The size of a tile of results, in rows and vectors. The forward's tiles are one vector wide, to follow the
 * diagonal closely. */
enum { PAIR_ROWS = 10, GRADIENT_ROWS = VEC_REGISTERS == 32 ? 9 : 6, GRADIENT_VECTORS = 2 };

typedef struct tile {
    vf32 sums[PAIR_ROWS][GRADIENT_VECTORS];
} tile;

typedef struct factors {
    const float *left; /* transposed: row k holds the k-th factor of each of the tile's rows */
    const char *right;
    int64_t left_stride, right_stride_bytes, depth;
    const char *prefetch; /* a part of the next sample, prefetched piece by piece along the depth */
    int64_t prefetch_stride_bytes;
} factors;

/* Computes a tile of `rows` x `vectors` results. Each vector has `count` columns. */
VEC_INLINE void multiply(factors f, int rows, int vectors, int64_t count, tile *t)
{
    UNROLL
    for (int i = 0; i < rows; i++)
        t->sums[i][0] = t->sums[i][1] = vf32_splat(0);
    for (int64_t k = 0; k < f.depth; k++) {
        vec_prefetch_run(f.prefetch, k * f.prefetch_stride_bytes, vectors * VEC_BYTES);
        vf32 right[GRADIENT_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++)
            right[v] = load_columns(KERN_F32, f.right + k * f.right_stride_bytes, v * VEC_LANES, count);
        UNROLL
        for (int i = 0; i < rows; i++) {
            const vf32 left = vf32_splat(f.left[k * f.left_stride + i]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                t->sums[i][v] = vf32_fma(left, right[v], t->sums[i][v]);
        }
    }
}

/* Transposes VEC_LANES x VEC_LANES floats. */
VEC_OUTLINE void transpose_square(const void *src, int64_t src_stride_bytes, float *dst, int64_t dst_stride)
{
    if (VEC_LANES == 1)
        memcpy(dst, src, sizeof *dst);
    else
        transpose_tile(4, src, src_stride_bytes, (char *)dst, 4 * dst_stride, false);
}

/* One sample's arrays. `scratch` has `stride` floats in each row, and holds transpose(X) in the forward and G
 * in the backward. */
typedef struct sample {
    int64_t features, dim, stride;
    float *scratch;
    const char *x, *next_x;
    char *dst, *x_gradient, *next_x_gradient;
} sample;

VEC_INLINE sample sample_of(const kerni_interact_job *job, int64_t number, float *scratch)
{
    return (sample){.features = job->features,
                    .dim = job->dim,
                    .stride = kerni_padded(job->features),
                    .scratch = scratch,
                    .x = kerni_row(&job->src, number),
                    .next_x = kerni_row(&job->src, kerni_min(number + 1, job->src.count - 1)),
                    .dst = kerni_row(&job->dst, number)};
}

/* ---- Forward ---- */

/* Writes transpose(X) to the scratch. Squares at the edges are padded with zeros. */
VEC_INLINE void transpose_sample(const sample *s)
{
    for (int64_t first = 0; first < s->features; first += VEC_LANES) {
        for (int64_t col = 0; col < s->dim; col += VEC_LANES) {
            const int64_t rows = kerni_min(VEC_LANES, s->features - first),
                          count = kerni_min(VEC_LANES, s->dim - col);
            const char *from = s->x + 4 * (first * s->dim + col);
            float *to = s->scratch + col * s->stride + first;
            if (rows == VEC_LANES && count == VEC_LANES) {
                transpose_square(from, 4 * s->dim, to, s->stride);
                continue;
            }
            vf32 edge[VEC_LANES];
            for (int64_t i = 0; i < VEC_LANES; i++)
                edge[i] = i < rows ? load_columns(KERN_F32, from, i * s->dim, count) : vf32_splat(0);
            transpose_square(edge, VEC_BYTES, to, s->stride);
        }
    }
}

/* Gives the products of PAIR_ROWS features from `first` on with VEC_LANES features from `j` on. */
VEC_INLINE void multiply_features(const sample *s, int64_t first, int64_t j, const char *prefetch,
                                  float *products)
{
    tile t;
    multiply((factors){.left = s->scratch + first,
                       .right = (const char *)(s->scratch + j),
                       .left_stride = s->stride,
                       .right_stride_bytes = 4 * s->stride,
                       .depth = s->dim,
                       .prefetch = prefetch,
                       .prefetch_stride_bytes = 4 * PAIR_ROWS},
             PAIR_ROWS, 1, VEC_LANES, &t);
    UNROLL
    for (int i = 0; i < PAIR_ROWS; i++)
        vf32_store(products + i * VEC_LANES, t.sums[i][0]);
}

/* Computes the pairs (i, j) to (i, j + VEC_LANES - 1) for every i > j. A vector that crosses the diagonal is
 * stored whole, and spills onto the first pairs of later rows. So the call with j = 0 must come last. */
VEC_INLINE void multiply_lower_pairs(const sample *s, int64_t j)
{
    const int64_t end = s->dim + kerni_pairs_before(s->features);
    for (int64_t first = j + 1; first < s->features; first += PAIR_ROWS) {
        float staged[PAIR_ROWS * VEC_LANES];
        multiply_features(s, first, j, s->next_x + 4 * (first - 1) * s->dim, staged);
        for (int64_t i = first, at = s->dim + kerni_pairs_before(first) + j;
             i < kerni_min(first + PAIR_ROWS, s->features); at += i++)
            vint_store_up_to(s->dst + 4 * at, vint_load(staged + (i - first) * VEC_LANES), 4 * (end - at));
    }
}

/* Computes the pairs (i, j) with i < j, for the VEC_LANES values of j before `end`, or for all if there are
 * fewer. Counting these blocks from the last feature leaves the partial one with the fewest rows. */
VEC_INLINE void multiply_upper_pairs(const sample *s, int64_t end)
{
    const int64_t j = kerni_max(end - VEC_LANES, 0);
    for (int64_t first = 0; first < end - 1; first += PAIR_ROWS) {
        float staged[(PAIR_ROWS + 1) * VEC_LANES]; /* a load from the middle of the last row overruns it */
        vf32_store(staged + PAIR_ROWS * VEC_LANES, vf32_splat(0));
        multiply_features(s, first, j, s->next_x + 4 * first * s->dim, staged);
        for (int64_t i = first; i < kerni_min(first + PAIR_ROWS, end - 1); i++) {
            const int64_t from = kerni_max(j, i + 1);
            vint_store_up_to(s->dst + 4 * (s->dim + kerni_upper_pair(s->features, i, from)),
                             vint_load(staged + (i - first) * VEC_LANES + (from - j)), 4 * (end - from));
        }
    }
}

void VEC_KERNEL(interact)(const kerni_interact_job *job, kerni_span samples, float *scratch)
{
    for (int64_t number = samples.begin; number < samples.end; number++) {
        const sample s = sample_of(job, number, scratch);
        transpose_sample(&s);
        memcpy(s.dst, s.x, (size_t)(4 * s.dim));
        if (job->order == KERN_PAIRS_UPPER) {
            for (int64_t end = s.features; end > 1; end -= VEC_LANES)
                multiply_upper_pairs(&s, end);
        } else {
            for (int64_t j = (s.features - 1) / VEC_LANES * VEC_LANES; j >= 0; j -= VEC_LANES)
                multiply_lower_pairs(&s, j);
        }
    }
}

/* ---- Backward ---- */

/* The gradients of the pairs from number `pair` on, with zeros after the last. */
VEC_INLINE vint load_pairs(const sample *s, int64_t pair)
{
    const int64_t left = kerni_pairs_before(s->features) - pair;
    return left > 0 ? vint_load_up_to(s->dst + 4 * (s->dim + pair), 4 * left) : vint_splat(0);
}

/* Row `i` of G from column `j` on, with zeros on the diagonal and on the side of it that `order` leaves out.
 * Columns past the last feature hold other pairs' gradients, which reach no result. */
VEC_INLINE vint triangle_row(const sample *s, kern_pair_order order, int64_t i, int64_t j)
{
    if (order == KERN_PAIRS_LOWER)
        return vint_and(load_pairs(s, kerni_pairs_before(i) + j),
                        vint_front_mask(4 * kerni_min(i - j, VEC_LANES)));
    const vint row = load_pairs(s, kerni_upper_pair(s->features, i, j)); /* from pair -1 at the earliest */
    return vint_xor(row, vint_and(row, vint_front_mask(4 * kerni_max(i + 1 - j, 0))));
}

/* Fills in the square of G at (first, j), which is on the diagonal or on the side of it that `order` names,
 * and its mirror image. */
VEC_INLINE void spread_square(const sample *s, kern_pair_order order, int64_t first, int64_t j)
{
    const int64_t rows = kerni_min(VEC_LANES, s->features - first);
    float *square = s->scratch + first * s->stride + j;
    for (int64_t i = 0; i < rows; i++)
        vint_store(square + i * s->stride, triangle_row(s, order, first + i, j));
    if (j != first) {
        transpose_square(square, 4 * s->stride, s->scratch + j * s->stride + first, s->stride);
        return;
    }
    _Alignas(VEC_BYTES) float mirror[VEC_LANES * VEC_LANES];
    transpose_square(square, 4 * s->stride, mirror, VEC_LANES);
    for (int64_t i = 0; i < rows; i++, square += s->stride)
        vint_store(square, vint_or(vint_load(square), vint_load(mirror + i * VEC_LANES)));
}

/* Computes every feature's gradient in `vectors` vectors of `count` columns, from `col` on. The forward
 * copied feature 0 to the output, so that feature also gets the copy's gradient. */
VEC_INLINE void multiply_columns(const sample *s, int64_t col, int vectors, int64_t count)
{
    for (int64_t first = 0; first < s->features; first += GRADIENT_ROWS) {
        const char *prefetch = first == 0 ? s->next_x : s->next_x_gradient;
        tile t;
        multiply((factors){.left = s->scratch + first,
                           .right = s->x + 4 * col,
                           .left_stride = s->stride,
                           .right_stride_bytes = 4 * s->dim,
                           .depth = s->features,
                           .prefetch = prefetch + 4 * col,
                           .prefetch_stride_bytes = 4 * s->dim},
                 GRADIENT_ROWS, vectors, count, &t);
        UNROLL
        for (int v = 0; v < vectors; v++)
            if (first == 0)
                t.sums[0][v] =
                    vf32_add(t.sums[0][v], load_columns(KERN_F32, s->dst, col + v * VEC_LANES, count));
        UNROLL
        for (int i = 0; i < GRADIENT_ROWS; i++) {
            if (first + i >= s->features)
                break;
            UNROLL
            for (int v = 0; v < vectors; v++)
                store_columns(KERN_F32, s->x_gradient, (first + i) * s->dim + col + v * VEC_LANES, count,
                              t.sums[i][v]);
        }
    }
}

void VEC_KERNEL(interact_backward)(const kerni_interact_job *job, kerni_span samples, float *scratch)
{
    const int64_t panel = GRADIENT_VECTORS * VEC_LANES;
    const bool has_panels = VEC_LANES > 1 && job->dim >= panel; /* the scalar tier is not worth two loops */
    for (int64_t number = samples.begin; number < samples.end; number++) {
        sample s = sample_of(job, number, scratch);
        s.x_gradient = kerni_row(&job->src_gradient, number);
        s.next_x_gradient = kerni_row(&job->src_gradient, kerni_min(number + 1, job->src.count - 1));
        for (int64_t i = 0; i < s.features; i += VEC_LANES) {
            for (int64_t j = 0; j <= i; j += VEC_LANES) {
                if (job->order == KERN_PAIRS_UPPER)
                    spread_square(&s, KERN_PAIRS_UPPER, j, i);
                else
                    spread_square(&s, KERN_PAIRS_LOWER, i, j);
            }
        }
        for (int64_t col = 0; col < s.dim; col += has_panels ? panel : VEC_LANES) {
            if (has_panels) /* the last panel overlaps the one before */
                multiply_columns(&s, kerni_min(col, s.dim - panel), GRADIENT_VECTORS, VEC_LANES);
            else
                multiply_columns(&s, col, 1, kerni_min(VEC_LANES, s.dim - col));
        }
    }
}
