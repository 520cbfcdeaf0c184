/* Checks that offsets ascend, a vector at a time. */
#include "cpu/embedding/batch.h"
#include "cpu/embedding/words.h"

/* The sign bits show where an offset is negative, or less than a step above the one before it. With i32 a
 * word holds two offsets, and the lower borrows from the upper only if the lower is at fault itself. */
KERNI_INLINE vwords drops_at(const char *offsets, int64_t size, uint64_t steps)
{
    const vwords next = load_indices(KERN_I64, offsets + size, 0);
    return next | (next - load_indices(KERN_I64, offsets, 0) - steps);
}

/* The last vector overlaps the one before it. */
bool VEC_KERNEL(ascend)(kern_dtype type, const void *offsets, kerni_span span, bool strictly)
{
    const int64_t size = kerni_dtype_size(type), last = span.end * size - (int64_t)sizeof(vwords);
    const uint64_t steps = !strictly ? 0 : type == KERN_I32 ? UINT64_C(1) << 32 | 1 : 1;
    if (last >= span.begin * size) {
        vwords drops = drops_at((const char *)offsets + last, size, steps);
        for (int64_t at = span.begin * size; at < last; at += sizeof drops)
            drops |= drops_at((const char *)offsets + at, size, steps);
        return (any_lane(drops) & (UINT64_C(1) << 63 | (uint64_t)(type == KERN_I32) << 31)) == 0;
    }
    return kerni_few_ascend(type, offsets, span, strictly);
}
