/* The only file that includes CUB or rocPRIM, which are slow to compile. */
#include "gpu/sort.cuh"

#include KERNI_SORT_LIBRARY

namespace kerni
{
namespace
{

/* If the workspace has no memory, the library only reports the bytes that it needs, and the workspace grows
 * to them. */
template <typename Call> kern_status call_library(workspace *w, const char *doing, Call call)
{
    (void)cudaGetLastError(); /* or the library would report an old error, which the host has dealt with */
    size_t bytes = w->bytes;
    KERNI_TRY(check(call(w->memory, bytes), doing));
    w->bytes = bytes > w->bytes ? bytes : w->bytes;
    return KERN_OK;
}

kern_status call_scan(context *ctx, uint64_t *terms, int64_t n, workspace *w)
{
    return call_library(w, "scanning", [&](void *memory, size_t &bytes) {
        return vendor::scan(memory, bytes, terms, n, ctx->stream);
    });
}

kern_status call_sort(context *ctx, sorting *s)
{
    return call_library(&s->work, "sorting", [&](void *memory, size_t &bytes) {
        return vendor::sort(memory, bytes, *s, ctx->stream);
    });
}

} // namespace

kern_status plan_scan(context *ctx, int64_t n, workspace *w)
{
    if (n > vendor::MOST_TERMS)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "on " KERNI_GPU_NAME " a call takes at most %" PRId64 " segments, not %" PRId64,
                          vendor::MOST_TERMS, n);
    return call_scan(ctx, nullptr, n, w);
}

kern_status scan(context *ctx, int64_t *terms, int64_t n, const workspace &w)
{
    workspace own = w;
    return call_scan(ctx, reinterpret_cast<uint64_t *>(terms), n, &own);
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
