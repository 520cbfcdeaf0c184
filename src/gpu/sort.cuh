/* Prefix sums (scans) and sorting, by CUB or rocPRIM. A caller plans the work, which sizes its scratch, then
 * takes that scratch from an arena, and then enqueues the work. */
#ifndef KERNI_GPU_SORT_CUH
#define KERNI_GPU_SORT_CUH

#include "gpu/memory.cuh"

namespace kerni
{

/* The library's temporary storage. Planning never lowers `bytes`, so several calls can share a workspace. */
struct workspace {
    void *memory;
    size_t bytes;
};

/* The extra byte keeps `memory` from being NULL, which would only ask the library for the size. */
inline void take_workspace(kerni_arena *a, workspace *w)
{
    w->memory = kerni_take(a, (int64_t)w->bytes + 1, 1);
}

kern_status plan_scan(context *ctx, int64_t n, workspace *w);

/* Replaces each term by the sum of the earlier terms. The sums may wrap around. */
kern_status scan(context *ctx, int64_t *terms, int64_t n, const workspace &w);

/* A stable sort of keys and their values. Every array has room for `n` entries. */
struct sorting {
    int32_t n;
    int key_bits; /* the low bits that are compared; the higher bits are carried along */
    uint64_t *keys, *sorted_keys;
    int32_t *values, *sorted_values;
    workspace work;
};

/* `n` must be under 2^31. */
kern_status plan_sorting(context *ctx, int64_t n, int64_t largest_key, sorting *s);

/* plan_sorting() for keys of up to all 64 bits. */
kern_status plan_sorting_by_bits(context *ctx, int64_t n, int key_bits, sorting *s);

/* Takes every array but `keys`, which the caller provides. */
void take_for_sorting(kerni_arena *a, sorting *s);

kern_status sort_by_key(context *ctx, const sorting &s);

} // namespace kerni

#endif
