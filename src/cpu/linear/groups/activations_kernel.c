/* The activation packer for weights in groups: see kernels.h. */
#include <math.h>

#include "cpu/linear/groups/extremes.h"
#include "cpu/linear/groups/kernels.h"

enum { MOST_CODE = 127 };

/* A smaller magnitude would give a scale whose inverse overflows. */
#define LEAST_RANGE 0x1p-119F
/* If a row has nothing so large, LEAST_RANGE could be too coarse for its typical value. */
#define LEAST_CODED_ROW 0x1p-110F

VEC_INLINE int32_t sum_of_lanes(vint v)
{
    UNROLL
    for (int log = 5; log >= 2; log--)
        if (1 << log < VEC_BYTES)
            v = vint_add(v, vint_fold(v, 1 << log));
    return (int32_t)vint_first(v);
}

/* Stores a chunk's codes, with their steps `stride` apart, and returns `sums` with them added to its lanes.
 */
VEC_INLINE vint quantize_chunk(const char *values, vf32 inverse, vint sums, char *to, int64_t stride)
{
    enum { VECTORS = VEC_LANES == 16 ? 2 : 4 };
    char codes[KERNI_GROUP_CHUNK];
    UNROLL
    for (int64_t i = 0; i < KERNI_GROUP_CHUNK; i += VECTORS * VEC_LANES) {
        vint q[VECTORS];
        UNROLL
        for (int64_t v = 0; v < VECTORS; v++) {
            q[v] = vf32_to_i32(vf32_mul(vf32_load_as(KERN_F32, values + 4 * (i + v * VEC_LANES)), inverse));
            sums = vint_add(sums, q[v]);
        }
        const vint bytes = vint_pack_bytes(KERN_I8, vint_pack_i16(q[0], q[1]),
                                           vint_pack_i16(q[VECTORS - 2], q[VECTORS - 1]));
        vint_store_front(codes + i, bytes, VECTORS * VEC_LANES);
    }
    UNROLL
    for (int64_t step = 0; step < KERNI_GROUP_CHUNK / KERNI_GROUP_STEP; step++)
        memcpy(to + step * stride, codes + step * KERNI_GROUP_STEP, KERNI_GROUP_STEP);
    return sums;
}

/* Packs a group of `count` values, which are whole chunks. Returns where the tile's next group starts. */
VEC_INLINE char *pack_group(const char *values, int64_t count, kerni_packed_row to, char *group)
{
    static const float zeros[KERNI_MOST_GROUP_SIZE];
    const uint32_t largest = largest_magnitude(values, count);
    const float range = kerni_f32_from_bits((uint32_t)kerni_max(largest, kerni_f32_bits(LEAST_RANGE)));
    float scale = largest == 0 ? 0 : range / (float)MOST_CODE, inverse = (float)MOST_CODE / range;
    if (__builtin_expect(largest >= KERNI_F32_INFINITY, 0)) {
        values = (const char *)zeros;
        scale = NAN;
        inverse = 0;
    }
    char *chunk = group + to.rows * sizeof(kerni_group_terms);
    vint sums = vint_splat(0);
    for (int64_t i = 0; i < count; i += KERNI_GROUP_CHUNK, chunk += to.rows * KERNI_GROUP_CHUNK)
        sums = quantize_chunk(values + 4 * i, vf32_splat(inverse), sums, chunk + to.row * KERNI_GROUP_STEP,
                              to.rows * KERNI_GROUP_STEP);
    const int32_t sum = sum_of_lanes(sums);
    ((kerni_group_terms *)group)[to.row] =
        (kerni_group_terms){.scale = scale, .sum = (float)sum, .start = -to.code_excess * sum};
    return chunk;
}

/* What the search for outliers needs to know of a row. */
typedef struct survey {
    uint32_t largest; /* the bits of the largest magnitude */
    int64_t nonzeros;
} survey;

VEC_INLINE survey survey_row(const char *row, int64_t n)
{
    vint largest = vint_splat(0), nonzeros = largest;
    for (int64_t at = 0; at < 4 * n; at += VEC_BYTES) {
        const vint magnitudes = vf32_magnitude(vf32_from_bits(vint_load_up_to(row + at, 4 * n - at)));
        largest = vint_max_unsigned(4, largest, magnitudes);
        nonzeros = vint_add(nonzeros, vint_min_unsigned(4, magnitudes, vint_splat(1)));
    }
    return (survey){.largest = largest_lane(largest), .nonzeros = sum_of_lanes(nonzeros)};
}

/* Leaves the row in `scratch->kept`, where it may already be, without its outliers. Lists those in
 * `scratch->found`, and returns their number. If what is left is too small for codes, it all joins them. */
static int64_t set_outliers_aside(const char *row, int64_t n, const kerni_group_packer_scratch *scratch)
{
    survey s = survey_row(row, n);
    if (s.largest >= KERNI_F32_INFINITY || s.largest < kerni_f32_bits(LEAST_CODED_ROW))
        memmove(scratch->kept, row, (size_t)n * sizeof *scratch->kept);
    int64_t count = 0;
    while (s.largest < KERNI_F32_INFINITY && s.largest >= kerni_f32_bits(LEAST_CODED_ROW)) {
        const kerni_outlier_search search = {.row = row,
                                             .n = n,
                                             .largest = s.largest,
                                             .typical_rank = kerni_typical_rank(n, s.nonzeros),
                                             .kept = scratch->kept,
                                             .levels = scratch->levels};
        const int64_t found = VEC_KERNEL(find_outliers)(&search, scratch->found + count);
        if (found == 0)
            break;
        count += found;
        row = (const char *)scratch->kept;
        s = survey_row(row, n);
        if (search.largest - s.largest < KERNI_OUTLIER_SEARCH_DEPTH)
            break;
    }
    for (int64_t i = 0; s.largest > 0 && s.largest < kerni_f32_bits(LEAST_CODED_ROW) && i < n; i++) {
        if (scratch->kept[i] != 0)
            scratch->found[count++] = (kerni_outlier){.input = (int32_t)i, .value = scratch->kept[i]};
        scratch->kept[i] = 0;
    }
    return count;
}

/* Copies a row in the order of the groups. */
static const char *permute_row(const kern_weights *w, const char *row, float *to)
{
    memset(to, 0, (size_t)w->inputs * sizeof *to); /* a damaged form may leave places out */
    for (int64_t input = 0; input < w->inputs; input++)
        to[kerni_place_of_input(w, input)] = kerni_float_at(KERN_F32, row, input);
    return (const char *)to;
}

int64_t VEC_KERNEL(pack_group_row)(const kern_weights *w, const char *row, const kerni_packed_row *to,
                                   const kerni_group_packer_scratch *scratch)
{
    const int64_t padded = kerni_round_up(w->inputs, KERNI_GROUP_CHUNK), group_size = w->group_size;
    float *kept = scratch->kept;
    const int64_t outliers =
        set_outliers_aside(w->places ? permute_row(w, row, kept) : row, w->inputs, scratch);
    for (int64_t i = 0; i < outliers; i++) {
        const kerni_code_site site = kerni_site_of_place(w, scratch->found[i].input);
        to->outliers[i] = (kerni_group_outlier){.header = site.header,
                                                .line = (int16_t)(site.line - site.header),
                                                .shift = (int16_t)site.shift,
                                                .value = scratch->found[i].value};
    }
    for (int64_t i = w->inputs; i < padded; i++)
        kept[i] = 0;
    const kerni_packed_row own = *to; /* which no store can alias */
    char *group = own.tile;
    for (int64_t first = 0; first < padded; first += group_size)
        group = pack_group((const char *)(kept + first), kerni_min(group_size, padded - first), own, group);
    return outliers;
}
