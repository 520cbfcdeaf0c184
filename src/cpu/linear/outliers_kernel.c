/* Finds the outliers of a row: see outliers.h.
 *
 * A value's level is the number of half octaves by which its magnitude lies below the row's largest, as their
 * bits tell. A level is a byte, so counting the values above a level is quick, and a few counts do what
 * sorting would. */
#include "cpu/linear/outliers.h"
#include "cpu/vec/blocks.h"
#include "cpu/vec/bytes.h"

enum {
    HALF_OCTAVE_BITS = 22,
    LAST_LEVEL = UINT8_MAX,
    /* A value that is more than so many levels above the typical one is set aside: if that is cheap, and at
     * any cost. */
    WORTHWHILE_LEVELS = 6,
    NECESSARY_LEVELS = 8
};

VEC_INLINE void level_block(const char *from, int64_t count, vint largest, float *kept, uint8_t *levels)
{
    const floats x = load_floats(KERN_F32, from, count);
    ints below;
    EACH_VECTOR (k) {
        vf32_store(kept + k * VEC_LANES, x.v[k]);
        below.v[k] = vint_shift_right(vint_sub(largest, vf32_magnitude(x.v[k])), HALF_OCTAVE_BITS);
    }
    vint_store(levels, vint_pack_bytes(KERN_U8, vint_pack_i16(below.v[0], below.v[1]),
                                       vint_pack_i16(below.v[2], below.v[3])));
}

/* Counts the values whose level is at most `level`. The zeros that pad the last vector differ in number from
 * tier to tier, but they count only once all the row's values do. */
VEC_INLINE int64_t count_down_to(const uint8_t *levels, int64_t n, int64_t level)
{
    const byte_range range = bytes_from_to(0, level);
    int64_t count = 0;
    for (int64_t i = 0; i < n; i += VEC_BYTES)
        count += vint_count_bytes(vint_load(levels + i), range);
    return count;
}

/* Returns the level of the `rank`-th largest magnitude, if that is at least `least` and less than `least` +
 * `choices`, which is a power of two. Otherwise it returns the nearest such level. */
VEC_INLINE int64_t level_of_rank(const uint8_t *levels, int64_t n, int64_t rank, int64_t least,
                                 int64_t choices)
{
    for (int64_t step = choices / 2; step > 0; step /= 2)
        least += step & -(int64_t)(count_down_to(levels, n, least + step - 1) < rank);
    return least;
}

/* Returns the first level that is kept. */
VEC_INLINE int64_t choose_cut(const uint8_t *levels, int64_t n, int64_t typical_rank)
{
    enum { USUAL_LEVELS = 16 };
    int64_t typical = level_of_rank(levels, n, typical_rank, WORTHWHILE_LEVELS, USUAL_LEVELS);
    if (typical == WORTHWHILE_LEVELS + USUAL_LEVELS - 1)
        typical = level_of_rank(levels, n, typical_rank, 0, LAST_LEVEL + 1);
    int64_t cut = typical - NECESSARY_LEVELS;
    UNROLL
    for (int64_t above = NECESSARY_LEVELS; above > WORTHWHILE_LEVELS; above--)
        cut += typical < above || count_down_to(levels, n, typical - above) <= kerni_cheap_outliers(n);
    return cut;
}

int64_t VEC_KERNEL(find_outliers)(const kerni_outlier_search *search, kerni_outlier *outliers)
{
    const kerni_outlier_search s = *search; /* which no store can alias */
    const vint largest = vint_splat((int32_t)s.largest);
    int64_t i = 0;
    for (; i + BLOCK <= s.n; i += BLOCK)
        level_block(s.row + 4 * i, BLOCK, largest, s.kept + i, s.levels + i);
    if (i < s.n)
        level_block(s.row + 4 * i, s.n - i, largest, s.kept + i, s.levels + i);
    const int64_t cut = choose_cut(s.levels, s.n, s.typical_rank);
    if (cut <= 0)
        return 0;
    const byte_range too_large = bytes_from_to(0, cut - 1);
    int64_t count = 0;
    for (i = 0; i < s.n; i += VEC_BYTES) {
        for (uint64_t found = vint_find_bytes(vint_load(s.levels + i), too_large); found;
             found &= found - 1) {
            const int64_t input = i + __builtin_ctzll(found);
            outliers[count++] = (kerni_outlier){.input = (int32_t)input, .value = s.kept[input]};
            s.kept[input] = 0;
        }
    }
    return count;
}
