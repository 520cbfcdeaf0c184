/* The only file that includes CUB, which is slow to compile. */
#include "gpu/sort.cuh"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace kerni
{
namespace
{

/* If the workspace has no memory, CUB only reports the bytes that it needs, and the workspace grows to
 * them. */
template <typename Call> kern_status call_cub(workspace *w, const char *doing, Call call)
{
    (void)cudaGetLastError(); /* or CUB would report an old error, which the host has dealt with */
    size_t bytes = w->bytes;
    KERNI_TRY(check(call(w->memory, bytes), doing));
    w->bytes = bytes > w->bytes ? bytes : w->bytes;
    return KERN_OK;
}

template <typename T> kern_status call_scan(context *ctx, const T *terms, T *sums, int64_t n, workspace *w)
{
    return call_cub(w, "scanning", [&](void *memory, size_t &bytes) {
        return cub::DeviceScan::ExclusiveSum(memory, bytes, terms, sums, n, ctx->stream);
    });
}

kern_status call_sort(context *ctx, sorting *s)
{
    return call_cub(&s->work, "sorting", [&](void *memory, size_t &bytes) {
        return cub::DeviceRadixSort::SortPairs(memory, bytes, s->keys, s->sorted_keys, s->values,
                                               s->sorted_values, s->n, 0, s->key_bits, ctx->stream);
    });
}

} // namespace

kern_status plan_scan(context *ctx, int64_t n, workspace *w)
{
    return call_scan<uint64_t>(ctx, nullptr, nullptr, n, w);
}

kern_status scan(context *ctx, int64_t *terms, int64_t n, const workspace &w)
{
    workspace own = w;
    auto *wrapping = reinterpret_cast<uint64_t *>(terms);
    return call_scan(ctx, wrapping, wrapping, n, &own);
}

kern_status plan_sorting_by_bits(context *ctx, int64_t n, int key_bits, sorting *s)
{
    *s = {.n = (int32_t)n, .key_bits = key_bits};
    return call_sort(ctx, s);
}

kern_status plan_sorting(context *ctx, int64_t n, int64_t largest_key, sorting *s)
{
    return plan_sorting_by_bits(ctx, n, kerni_bit_width(kerni_max(largest_key, 1)), s);
}

void take_for_sorting(kerni_arena *a, sorting *s)
{
    take_workspace(a, &s->work);
    take(a, s->n, &s->sorted_keys);
    take(a, s->n, &s->values);
    take(a, s->n, &s->sorted_values);
}

kern_status sort_by_key(context *ctx, const sorting &s)
{
    sorting own = s;
    return s.n > 0 ? call_sort(ctx, &own) : KERN_OK;
}

} // namespace kerni
