/* Sorts a batch's lookups by a key, such as their row, and finds the runs of equal keys.
 *
 * A lookup is one word: its key above its position. A batch has few enough lookups that launches take most
 * of a sort's time, and this sort needs about half as many as CUB's. */
#ifndef KERNI_GPU_EMBEDDING_LOOKUP_SORT_CUH
#define KERNI_GPU_EMBEDDING_LOOKUP_SORT_CUH

#include "gpu/sort.cuh"

namespace kerni
{

struct sorted_lookups {
    uint64_t *words; /* by key, and then by position */
    int32_t n;
    int position_bits;

    __device__ uint64_t word_for(int64_t key, int64_t position) const
    {
        return (uint64_t)key << position_bits | (uint64_t)position;
    }
    __device__ int64_t key_in(uint64_t word) const { return (int64_t)(word >> position_bits); }

    __device__ int64_t key(int64_t i) const { return key_in(words[i]); }
    __device__ int32_t position(int64_t i) const
    {
        return (int32_t)words[i] & (int32_t)((1U << position_bits) - 1);
    }
    __device__ bool starts_run(int64_t i) const { return i == 0 || key(i - 1) != key(i); }

    /* Most runs are short, so the search doubles its stride before it halves it. */
    __device__ int32_t run_length(int64_t start) const
    {
        const int64_t own = key(start);
        const auto is_in_run = [&](int64_t i) { return i < n && key(i) == own; };
        int64_t last = start, stride = 1;
        for (; is_in_run(last + stride); stride *= 2)
            last += stride;
        for (stride /= 2; stride > 0; stride /= 2)
            last += is_in_run(last + stride) ? stride : 0;
        return (int32_t)(last - start + 1);
    }
};

struct lookup_sort {
    sorted_lookups sorted;
    uint64_t *spare;
    int passes, digit_bits;

    /* A block takes a span of the words, and counts how often each digit occurs in it. */
    int spans;
    int64_t span_length;
    int32_t *digit_counts;

    /* Where the words go before the sort, in the order of their positions. */
    __host__ __device__ uint64_t *unsorted() const { return passes % 2 ? spare : sorted.words; }
};

/* Refuses 2^31 - 1 lookups or more, and keys that leave no room in a word for the position. */
kern_status plan_lookup_sort(const context *ctx, int64_t n, int64_t largest_key, lookup_sort *s);

/* Takes every array but `sorted.words`, which the caller provides. */
void take_for_lookup_sort(kerni_arena *a, lookup_sort *s);

kern_status sort_lookups(context *ctx, const lookup_sort &s);

/* Numbers the runs in order: `runs_before[i]` counts the runs that start before sorted lookup i * BLOCK. */
struct run_numbering {
    int64_t *runs_before;
    workspace work;
};

kern_status plan_run_numbering(context *ctx, int64_t n, run_numbering *r);
void take_for_run_numbering(kerni_arena *a, int64_t n, run_numbering *r);
kern_status number_runs(context *ctx, const sorted_lookups &sorted, const run_numbering &r);

} // namespace kerni

#endif
