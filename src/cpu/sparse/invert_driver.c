/* Inverts a permutation. An entry of the inverse is -1 until it is written, which shows repeats. */
#include "cpu/sparse/drivers.h"

/* Returns the first position whose entry is out of range or has come before, or else `n`. */
KERNI_INLINE int64_t scatter(kern_dtype type, const void *permutation, int64_t n, void *inverse)
{
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i < n; i++) {
        const int64_t entry = kerni_index_at(type, permutation, i);
        if ((uint64_t)entry >= (uint64_t)n || kerni_index_at(type, inverse, entry) >= 0)
            break;
        kerni_set_index(type, inverse, entry, i);
    }
    return i;
}

kern_status kerni_cpu_permutation_invert(kern_context *ctx, const kerni_invert_job *job)
{
    (void)ctx;
    memset(job->inverse, -1, (size_t)(job->n * kerni_dtype_size(job->type)));
    const int64_t bad = job->type == KERN_I32 ? scatter(KERN_I32, job->permutation, job->n, job->inverse)
                                              : scatter(KERN_I64, job->permutation, job->n, job->inverse);
    return bad == job->n ? KERN_OK : kerni_report(kerni_inversion_fault(job, bad));
}
