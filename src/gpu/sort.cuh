/* Scanning and sorting, by CUB. Each is planned first, which sizes its scratch. */
#ifndef KERNI_GPU_SORT_CUH
#define KERNI_GPU_SORT_CUH

#include "gpu/memory.cuh"

namespace kerni
{

/* What CUB needs for itself. Planning only ever raises `bytes`, so calls can share it. */
struct workspace {
    void *memory;
    size_t bytes;
};

inline void take_workspace(kerni_arena *a, workspace *w)
{
    w->memory = kerni_take(a, (int64_t)w->bytes + 1, 1);
}

kern_status plan_scan(context *ctx, int64_t n, workspace *w);

/* Replaces each term by the sum of those before it, which may wrap around. */
kern_status scan(context *ctx, int64_t *terms, int64_t n, const workspace &w);

/* Every array has room for `n` entries. */
struct sorting {
    int32_t n;
    int key_bits; /* the higher ones are carried along */
    uint64_t *keys, *sorted_keys;
    int32_t *values, *sorted_values; /* those of equal keys keep their order */
    workspace work;
};

/* For under 2^31 items. */
kern_status plan_sorting(context *ctx, int64_t n, int64_t largest_key, sorting *s);

/* Takes all but the `keys`. */
void take_for_sorting(kerni_arena *a, sorting *s);

kern_status sort_by_key(context *ctx, const sorting &s);

} // namespace kerni

#endif
