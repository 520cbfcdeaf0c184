/* What the two directions of a selection share: the segments that its indices name, or its list of matrices.
 */
#ifndef KERNI_GPU_SPARSE_SELECTIONS_CUH
#define KERNI_GPU_SPARSE_SELECTIONS_CUH

#include "gpu/sparse/segments.cuh"

namespace kerni
{

/* The same segments of each feature of a jagged array. The output's `batch` is the number of indices. */
struct segment_selection : jagged_output {
    kern_dtype type;
    const void *indices;
    divisor by_batch; /* the output's */

    __device__ int64_t index(int64_t i) const { return load_index(type, indices, i); }
    __device__ int64_t source_segment(int64_t segment) const
    {
        return by_batch.quotient(segment) * in.only.array.batch + index(by_batch.remainder(segment));
    }

    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        if (kind != BAD_INPUT || where < in.after_bounds())
            return jagged_output::operator()(kind, where);
        const int64_t i = where - in.after_bounds();
        return kerni_choice_fault(KERNI_IN_INDICES, i, index(i), in.only.array.batch);
    }
};

/* Checks the indices, and finds the output's offsets. The source's offsets must have been found. */
kern_status find_selected_offsets(context *ctx, const segment_selection &out);

/* The selections of a call. Their indices, and the rows of their tables, are numbered through all of them. */
struct row_selections {
    kerni_selection *list;
    int64_t count, indices;
    kern_dtype type;
    fault_record *faults;

    __device__ int64_t with_index(int64_t i) const
    {
        return last_at_most(count, i, [&](int64_t k) { return list[k].first_index; });
    }
    __device__ int64_t index(const kerni_selection &s, int64_t position) const
    {
        return load_index(type, s.indices, position);
    }
    __device__ bool has_bad_index() const { return faults->first_bad[ONLY_KIND] != NOWHERE; }

    __device__ kerni_fault operator()(int /* kind */, int64_t where) const
    {
        const int64_t k = with_index(where), position = where - list[k].first_index;
        return kerni_choice_fault(k, position, index(list[k], position), list[k].table.count);
    }
};

/* Describes the job in `all`, whose `list` must have been taken from scratch, and checks the indices. */
kern_status send_selections(context *ctx, const kerni_rows_select_job *job, row_selections *all);

} // namespace kerni

#endif
