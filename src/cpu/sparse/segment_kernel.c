/* Ranges, sums of segments, and the check of indices. The compiler vectorizes the plain loops for each type.
 */
#include "cpu/sparse/select_kernels.h"
#include "cpu/vec/vec.h"

enum { CHUNK = 16 }; /* a range is written in so many values at a time */

KERNI_INLINE void write_numbers(kern_dtype type, char *to, uint64_t first, int64_t n)
{
    VECTORIZE
    for (int64_t i = 0; i < n; i++)
        kerni_set_index(type, to, i,
                        type == KERN_I32 ? (uint32_t)first + (uint32_t)i : (int64_t)(first + (uint64_t)i));
}

/* Most segments are short, and a loop of their exact length would be mispredicted. So whole chunks are
 * written, whose excess the next segments overwrite. */
KERNI_INLINE bool write_ranges(kern_dtype type, const kerni_ranges_job *job, const int64_t *offsets,
                               kerni_span segments)
{
    const kerni_ranges_job own = *job; /* a copy that no store can alias */
    char *const values = own.jagged.array.values;
    const int64_t size = kerni_dtype_size(type), last_end = offsets[segments.end];
    bool fits = true;
    for (int64_t s = segments.begin; s < segments.end && offsets[s] < last_end; s++) {
        const int64_t begin = offsets[s], n = offsets[s + 1] - begin,
                      first = own.firsts ? kerni_index_at(type, own.firsts,
                                                          own.picks ? kerni_index_at(type, own.picks, s) : s)
                                         : 0;
        fits &= kerni_range_fits(type, first, n);
        if (begin + n + CHUNK > last_end) {
            write_numbers(type, values + begin * size, (uint64_t)first, n);
            continue;
        }
        int64_t done = 0;
        do
            write_numbers(type, values + (begin + done) * size, (uint64_t)first + (uint64_t)done, CHUNK);
        while ((done += CHUNK) < n);
    }
    return fits;
}

bool VEC_KERNEL(jagged_ranges)(const kerni_ranges_job *job, const int64_t *offsets, kerni_span segments)
{
    return job->jagged.array.type == KERN_I32 ? write_ranges(KERN_I32, job, offsets, segments)
                                              : write_ranges(KERN_I64, job, offsets, segments);
}

KERNI_INLINE uint64_t sum_integers(kern_dtype type, const void *values, int64_t begin, int64_t end)
{
    uint64_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = begin; i < end; i++)
        sum += (uint64_t)kerni_index_at(type, values, i);
    return sum;
}

KERNI_INLINE bool write_sums(kern_dtype type, const kerni_segment_sum_job *job, const int64_t *offsets,
                             kerni_span segments)
{
    const void *const values = job->jagged.array.values;
    void *const sums = job->sums;
    const int64_t dim = job->jagged.array.dim;
    bool fits = true;
    for (int64_t s = segments.begin; s < segments.end; s++) {
        if (kerni_is_index(type)) {
            const int64_t sum = (int64_t)sum_integers(type, values, offsets[s] * dim, offsets[s + 1] * dim);
            fits &= type == KERN_I64 || sum == (int32_t)sum;
            kerni_set_index(type, sums, s, sum);
            continue;
        }
        float sum = 0;
        for (int64_t i = offsets[s] * dim, end = offsets[s + 1] * dim; i < end; i++)
            sum += kerni_float_at(type, values, i);
        kerni_set_float(type, sums, s, sum);
    }
    return fits;
}

bool VEC_KERNEL(jagged_sum)(const kerni_segment_sum_job *job, const int64_t *offsets, kerni_span segments)
{
    switch (job->jagged.array.type) {
    case KERN_I32: return write_sums(KERN_I32, job, offsets, segments);
    case KERN_I64: return write_sums(KERN_I64, job, offsets, segments);
    case KERN_F32: return write_sums(KERN_F32, job, offsets, segments);
    case KERN_F16: return write_sums(KERN_F16, job, offsets, segments);
    default: return write_sums(KERN_BF16, job, offsets, segments);
    }
}

KERNI_INLINE uint64_t greatest_of(kern_dtype type, const void *indices, int64_t n)
{
    uint64_t greatest = 0;
#pragma omp simd reduction(max : greatest)
    for (int64_t i = 0; i < n; i++) {
        const uint64_t index = (uint64_t)kerni_index_at(type, indices, i);
        greatest = index > greatest ? index : greatest;
    }
    return greatest;
}

uint64_t VEC_KERNEL(greatest_index)(kern_dtype type, const void *indices, int64_t n)
{
    return type == KERN_I32 ? greatest_of(KERN_I32, indices, n) : greatest_of(KERN_I64, indices, n);
}
