/* The distinct indices of one group, in ascending order. Indices that lie close together are marked in a
 * bitmap, where an index's place is the count of the marks before it. Others are sorted. */
#include "cpu/sparse/id_kernels.h"
#include "cpu/vec/vec.h"

/* ---- By a bitmap ---- */

typedef struct bitmap_word {
    uint64_t marks;
    int64_t earlier; /* the marks in the words before */
} bitmap_word;

enum { MOST_WORDS_PER_INDEX = 2 };

KERNI_INLINE int64_t list_by_bitmap(kern_dtype type, kerni_unique_group g, int64_t least, int64_t word_count)
{
    bitmap_word *words = g.scratch;
    memset(words, 0, (size_t)word_count * sizeof *words);
    for (int64_t i = 0; i < g.n; i++) {
        const uint64_t bit = (uint64_t)(kerni_index_at(type, g.indices, i) - least);
        words[bit / 64].marks |= UINT64_C(1) << bit % 64;
    }
    int64_t count = 0;
    for (int64_t w = 0; w < word_count; w++) {
        words[w].earlier = count;
        count += __builtin_popcountll(words[w].marks);
    }
    for (int64_t i = 0; i < g.n; i++) {
        const int64_t index = kerni_index_at(type, g.indices, i);
        const uint64_t bit = (uint64_t)(index - least);
        const bitmap_word word = words[bit / 64];
        const int64_t place =
            word.earlier + __builtin_popcountll(word.marks & ((UINT64_C(1) << bit % 64) - 1));
        kerni_set_index(type, g.unique, place, index);
        kerni_set_index(type, g.inverse, i, place);
    }
    return count;
}

/* ---- By sorting ----
 *
 * A pass cuts the range of a part's keys into about as many buckets as it has items. A bucket that is still
 * large becomes a part of its own, and one insertion sort at the end orders all the small ones. */

typedef struct item {
    uint64_t key; /* the index, less the group's least */
    int64_t position;
} item;

enum { LARGEST_SMALL_BUCKET = 16, BITS_OF_A_HUGE_PART = 10 };

typedef struct sorter {
    item *items, *spare;
    int64_t *counts;
    kerni_span *parts; /* those that are still to be cut */
    int64_t part_count;
} sorter;

/* Moves a part, whose keys are in [least, least + range], from `spare` to `items`, bucket by bucket. */
static void cut_part(sorter *s, kerni_span part, uint64_t least, uint64_t range)
{
    const int wanted = kerni_bit_width(part.end - part.begin), width = 64 - __builtin_clzll(range);
    const int bits = wanted > KERNI_MOST_DIGIT_BITS ? BITS_OF_A_HUGE_PART : wanted;
    const int shift = width > bits ? width - bits : 0;
    const int64_t buckets = (int64_t)(range >> shift) + 1;
    const item *from = s->spare;
    item *to = s->items;
    int64_t *counts = s->counts;
    memset(counts, 0, (size_t)buckets * sizeof *counts);
    for (int64_t i = part.begin; i < part.end; i++)
        counts[(from[i].key - least) >> shift]++;
    for (int64_t b = 0, start = part.begin; b < buckets; b++) {
        const int64_t count = counts[b];
        if (__builtin_expect(count > LARGEST_SMALL_BUCKET, 0) && shift > 0)
            s->parts[s->part_count++] = (kerni_span){start, start + count};
        counts[b] = start;
        start += count;
    }
    for (int64_t i = part.begin; i < part.end; i++)
        to[counts[(from[i].key - least) >> shift]++] = from[i];
}

static void cut_large_buckets(sorter *s)
{
    while (s->part_count > 0) {
        const kerni_span part = s->parts[--s->part_count];
        uint64_t least = UINT64_MAX, most = 0;
        for (int64_t i = part.begin; i < part.end; i++) {
            const uint64_t key = s->items[i].key;
            least = key < least ? key : least;
            most = key > most ? key : most;
        }
        if (least == most)
            continue;
        memcpy(s->spare + part.begin, s->items + part.begin, (size_t)(part.end - part.begin) * sizeof(item));
        cut_part(s, part, least, most - least);
    }
}

static void insertion_sort(item *items, int64_t n)
{
    for (int64_t i = 1; i < n; i++) {
        const item next = items[i];
        if (items[i - 1].key <= next.key)
            continue;
        int64_t at = i;
        for (; at > 0 && items[at - 1].key > next.key; at--)
            items[at] = items[at - 1];
        items[at] = next;
    }
}

KERNI_INLINE int64_t list_by_sorting(kern_dtype type, kerni_unique_group g, int64_t least, uint64_t range)
{
    sorter s = {.items = g.scratch};
    s.spare = s.items + g.n;
    s.parts = (kerni_span *)(s.spare + g.n);
    s.counts = (int64_t *)(s.parts + g.n / LARGEST_SMALL_BUCKET);
    for (int64_t i = 0; i < g.n; i++)
        s.spare[i] =
            (item){.key = (uint64_t)kerni_index_at(type, g.indices, i) - (uint64_t)least, .position = i};
    cut_part(&s, (kerni_span){0, g.n}, 0, range);
    cut_large_buckets(&s);
    insertion_sort(s.items, g.n);
    int64_t place = 0;
    uint64_t previous = 0;
    for (int64_t i = 0; i < g.n; i++) {
        const item next = s.items[i];
        place += next.key != previous;
        previous = next.key;
        kerni_set_index(type, g.unique, place, (int64_t)(next.key + (uint64_t)least));
        kerni_set_index(type, g.inverse, next.position, place);
    }
    return place + 1;
}

KERNI_INLINE int64_t list_unique(kern_dtype type, kerni_unique_group g)
{
    int64_t least = INT64_MAX, most = INT64_MIN;
#pragma omp simd reduction(min : least) reduction(max : most)
    for (int64_t i = 0; i < g.n; i++) {
        const int64_t index = kerni_index_at(type, g.indices, i);
        least = index < least ? index : least;
        most = index > most ? index : most;
    }
    const uint64_t range = (uint64_t)most - (uint64_t)least;
    const int64_t words = (int64_t)(range / 64) + 1;
    return words <= MOST_WORDS_PER_INDEX * g.n ? list_by_bitmap(type, g, least, words)
                                               : list_by_sorting(type, g, least, range);
}

int64_t VEC_KERNEL(unique)(const kerni_unique_group *group)
{
    return group->type == KERN_I32 ? list_unique(KERN_I32, *group) : list_unique(KERN_I64, *group);
}

KERNI_INLINE void shift_as(kern_dtype type, void *indices, int64_t n, int64_t base)
{
    VECTORIZE
    for (int64_t i = 0; i < n; i++)
        kerni_set_index(type, indices, i, kerni_index_at(type, indices, i) + base);
}

void VEC_KERNEL(shift_indices)(kern_dtype type, void *indices, int64_t n, int64_t base)
{
    type == KERN_I32 ? shift_as(KERN_I32, indices, n, base) : shift_as(KERN_I64, indices, n, base);
}
