/* The activation packer for weights in groups: see kernels.h. */
#include <math.h>

#include "cpu/linear/groups/extremes.h"
#include "cpu/linear/groups/kernels.h"

enum { MOST_CODE = 127 };

/* A smaller magnitude would give a scale whose inverse overflows. */
#define LEAST_RANGE 0x1p-119F

VEC_INLINE int32_t sum_of_lanes(vint v)
{
    UNROLL
    for (int log = 5; log >= 2; log--)
        if (1 << log < VEC_BYTES)
            v = vint_add(v, vint_fold(v, 1 << log));
    return (int32_t)vint_first(v);
}

/* Stores a chunk's codes, and returns `sums` with them added to its lanes. */
VEC_INLINE vint quantize_chunk(const char *values, vf32 inverse, vint sums, char *codes)
{
    enum { VECTORS = VEC_LANES == 16 ? 2 : 4 };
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
    return sums;
}

/* Packs a group of `count` values, which are whole chunks. Returns where the tile's next group starts. */
VEC_INLINE char *pack_group(const char *values, int64_t count, kerni_packed_row to, char *group)
{
    static const float zeros[KERNI_MOST_GROUP_SIZE];
    const uint32_t largest = largest_magnitude(values, count);
    const float range = kerni_f32_from_bits((uint32_t)kerni_max(largest, kerni_f32_bits(LEAST_RANGE)));
    float scale = largest == 0 ? 0 : range / MOST_CODE, inverse = MOST_CODE / range;
    if (__builtin_expect(largest >= KERNI_F32_INFINITY, 0)) {
        values = (const char *)zeros;
        scale = NAN;
        inverse = 0;
    }
    char *chunk = group + to.rows * sizeof(kerni_group_terms);
    vint sums = vint_splat(0);
    for (int64_t i = 0; i < count; i += KERNI_GROUP_CHUNK, chunk += to.rows * KERNI_GROUP_CHUNK)
        sums = quantize_chunk(values + 4 * i, vf32_splat(inverse), sums, chunk + to.row * KERNI_GROUP_CHUNK);
    const int32_t sum = sum_of_lanes(sums);
    ((kerni_group_terms *)group)[to.row] =
        (kerni_group_terms){.scale = scale, .sum = (float)sum, .start = -to.code_excess * sum};
    return chunk;
}

/* Copies a row to `spare` in the order of the groups, with zeros to a whole chunk. */
static void arrange_row(const kern_weights *w, const char *row, int64_t padded, float *spare)
{
    if (!w->places) {
        memcpy(spare, row, (size_t)w->inputs * sizeof *spare);
        memset(spare + w->inputs, 0, (size_t)(padded - w->inputs) * sizeof *spare);
        return;
    }
    memset(spare, 0, (size_t)padded * sizeof *spare); /* a damaged form may leave places out */
    for (int64_t input = 0; input < w->inputs; input++)
        spare[kerni_place_of_input(w, input)] = kerni_float_at(KERN_F32, row, input);
}

void VEC_KERNEL(pack_group_row)(const kern_weights *w, const char *row, const kerni_packed_row *to,
                                float *spare)
{
    const int64_t padded = kerni_round_up(w->inputs, KERNI_GROUP_CHUNK), group_size = w->group_size;
    if (w->places || padded > w->inputs) {
        arrange_row(w, row, padded, spare);
        row = (const char *)spare;
    }
    const kerni_packed_row own = *to; /* which no store can alias */
    char *group = own.tile;
    for (int64_t first = 0; first < padded; first += group_size)
        group = pack_group(row + 4 * first, kerni_min(group_size, padded - first), own, group);
}
