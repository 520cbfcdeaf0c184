/* Each pass sorts by one digit, from the lowest up: it counts the digits, turns the counts into places, and
 * moves the words. */
#include "cpu/sort.h"

enum {
    FEW_WORDS = 24,         /* up to here an insertion sort is faster */
    CACHED_WORDS = 1 << 18, /* up to here a pass stays in the cache */
    GROUP = 4               /* words whose counters are updated together */
};

/* One pass, by the digit at `shift`. */
typedef struct pass {
    const uint64_t *from;
    uint64_t *to;
    int64_t n;
    int64_t digits; /* how many values a digit has: a power of two */
    int shift;
    int32_t shares;
    kerni_sort_counts *counts;
} pass;

/* Counts `n` words from `first` on, or moves them to their places. Reading all their digits first lets the
 * updates overlap. */
KERNI_INLINE void tally(const pass *p, int64_t *counts, int64_t first, int n, bool moves)
{
    uint64_t words[GROUP];
    int64_t places[GROUP];
    UNROLL
    for (int k = 0; k < n; k++)
        words[k] = p->from[first + k];
    UNROLL
    for (int k = 0; k < n; k++)
        places[k] = counts[words[k] >> p->shift & (uint64_t)(p->digits - 1)]++;
    UNROLL
    for (int k = 0; k < n; k++)
        if (moves) {
            p->to[places[k]] = words[k];
            if (p->n > CACHED_WORDS) /* the digit's next line: no CPU follows so many streams */
                __builtin_prefetch(p->to + kerni_min(places[k] + KERNI_LINE / 8, p->n), 1);
        }
}

KERNI_INLINE void tally_share(pass p, int32_t share, bool moves)
{
    kerni_span own = kerni_share(p.n, 1, share, p.shares);
    int64_t *counts = p.counts[share].of;
    if (!moves)
        memset(counts, 0, (size_t)p.digits * sizeof *counts);
    for (; own.begin + GROUP <= own.end; own.begin += GROUP)
        tally(&p, counts, own.begin, GROUP, moves);
    for (; own.begin < own.end; own.begin++)
        tally(&p, counts, own.begin, 1, moves);
}

static void count_share(void *work, int32_t share) { tally_share(*(const pass *)work, share, false); }
static void move_share(void *work, int32_t share) { tally_share(*(const pass *)work, share, true); }

static void copy_share(void *work, int32_t share)
{
    const pass *p = work;
    const kerni_span own = kerni_share(p->n, 1, share, p->shares);
    memcpy(p->to + own.begin, p->from + own.begin, (size_t)(own.end - own.begin) * sizeof *p->to);
}

/* Replaces each count by the place of the first such word. Lower shares come first, which keeps the sort
 * stable. */
static void counts_to_places(const pass *p)
{
    int64_t place = 0;
    for (int64_t digit = 0, digits = p->digits; digit < digits; digit++) {
        for (int32_t share = 0; share < p->shares; share++) {
            int64_t count = p->counts[share].of[digit];
            p->counts[share].of[digit] = place;
            place += count;
        }
    }
}

static void sort_by_insertion(uint64_t *words, int64_t n, uint64_t key_mask)
{
    for (int64_t i = 1; i < n; i++) {
        const uint64_t word = words[i];
        int64_t to = i;
        for (; to > 0 && (words[to - 1] & key_mask) > (word & key_mask); to--)
            words[to] = words[to - 1];
        words[to] = word;
    }
}

/* The width of the digit at `shift`, which is 0 past the last. The digits are about equally wide. */
static int digit_width(int shift, int bits, int64_t widest)
{
    return shift < bits ? (int)kerni_divide_up(bits - shift, kerni_divide_up(bits - shift, widest)) : 0;
}

/* For one share whose words stay in the cache. Each pass counts the next digit while it waits for its stores,
 * and the counters are half as wide. */
static void sort_cached(uint64_t *words, uint64_t *spare, int64_t n, int bits, int64_t widest,
                        kerni_sort_counts *counts)
{
    int width = digit_width(0, bits, widest);
    uint32_t *places = counts->narrow[0], *next_counts = counts->narrow[1];
    memset(places, 0, sizeof *places << width);
    for (int64_t i = 0; i < n; i++)
        places[words[i] & ((1U << width) - 1)]++;
    uint64_t *from = words, *to = spare;
    for (int shift = 0; shift < bits;) {
        const int next_width = digit_width(shift + width, bits, widest);
        const uint32_t mask = (1U << width) - 1, next_mask = (1U << next_width) - 1;
        for (uint32_t digit = 0, place = 0; digit <= mask; digit++) {
            const uint32_t count = places[digit];
            places[digit] = place;
            place += count;
        }
        if (next_width > 0) {
            memset(next_counts, 0, sizeof *next_counts << next_width);
#pragma GCC unroll 4
            for (int64_t i = 0; i < n; i++) {
                const uint64_t word = from[i], key = word >> shift;
                to[places[key & mask]++] = word;
                next_counts[key >> width & next_mask]++;
            }
        } else {
#pragma GCC unroll 4
            for (int64_t i = 0; i < n; i++) {
                const uint64_t word = from[i];
                to[places[word >> shift & mask]++] = word;
            }
        }
        uint32_t *const used = places;
        places = next_counts;
        next_counts = used;
        from = to;
        to = to == spare ? words : spare;
        shift += width;
        width = next_width;
    }
    if (from == spare)
        memcpy(words, spare, (size_t)n * sizeof *words);
}

void kerni_sort(kern_context *ctx, int32_t shares, uint64_t *words, uint64_t *spare, int64_t n, int bits,
                kerni_sort_counts *counts)
{
    if (n <= FEW_WORDS) {
        sort_by_insertion(words, n, (UINT64_C(1) << bits) - 1);
        return;
    }
    /* A wider digit saves a pass, but costs more than that if there are more counters than words, or if the
     * words scatter to too many places beyond the cache. */
    const int64_t widest = kerni_min(kerni_bit_width(n) - 1, KERNI_SORT_DIGIT_BITS - (n > CACHED_WORDS));
    if (shares == 1 && n <= CACHED_WORDS) {
        sort_cached(words, spare, n, bits, widest, counts);
        return;
    }
    pass p = {.from = words, .to = spare, .n = n, .shares = shares, .counts = counts};
    while (p.shift < bits) {
        const int width = digit_width(p.shift, bits, widest);
        p.digits = INT64_C(1) << width;
        kerni_run_shares(ctx, shares, count_share, &p);
        counts_to_places(&p);
        kerni_run_shares(ctx, shares, move_share, &p);
        p.from = p.to;
        p.to = p.to == spare ? words : spare;
        p.shift += width;
    }
    if (p.from == spare)
        kerni_run_shares(ctx, shares, copy_share, &p);
}
