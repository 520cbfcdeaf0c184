/* A batch on the device: describing its tables there, checking it, and reading it. */
#ifndef KERNI_GPU_EMBEDDING_BATCH_CUH
#define KERNI_GPU_EMBEDDING_BATCH_CUH

#include "gpu/access.cuh"
#include "gpu/faults.cuh"
#include "gpu/groups.cuh"

namespace kerni
{

/* The kinds of note_bad(). Offsets that leave positions out are a BAD_OFFSET at offset_count(), and a lookup
 * with a bad gradient is a BAD_INDEX at `index_count` plus its position. So an offset that is out of order is
 * reported before a gap, and an index before a gradient. */
constexpr int BAD_OFFSET = 0, BAD_INDEX = 1;

/* A job whose `tables` and `features` are device memory. */
struct batch : kerni_lookup_job {
    const void *extras; /* the operation's own part of the description */
    fault_record *faults;
};

/* Copies the members that kernels read, and none of the padding between them. */
void copy_members(const kern_table &from, kern_table *to);

/* Begins the description of a job's tables, and gives zeroed room in it for the operation's extras. */
kern_status draft_batch(context *ctx, const kerni_lookup_job &job, int64_t extra_bytes, void **extras);

/* Ends that description, and gives a batch that points to its copy on the device. */
kern_status keep_batch(context *ctx, const kerni_lookup_job &job, int64_t extra_bytes, batch *b);

/* Puts a job's tables on the device, with `count` extras that `write_extras(Extra *)` fills in.
 * `write_extras` must set their members one by one: stray bytes in their padding would make each call's
 * description a new one. */
template <typename Extra, typename Write>
kern_status describe_batch(context *ctx, const kerni_lookup_job &job, int64_t count, Write write_extras,
                           batch *b)
{
    static_assert(sizeof(Extra) % 8 == 0);
    const int64_t bytes = kerni_capped_product(count, sizeof(Extra));
    void *extras;
    KERNI_TRY(draft_batch(ctx, job, bytes, &extras));
    write_extras(static_cast<Extra *>(extras));
    return keep_batch(ctx, job, bytes, b);
}

/* Follows the kernels that read indices. It posts the first fault, and writes the number of skipped indices.
 * Bad offsets leave parts of an output unwritten, so after them it zeroes the output: later work may read the
 * output before the host hears of the fault. */
kern_status conclude_batch(context *ctx, const batch &b, bool matrix_is_output);

/* kerni_offset(), in wide loads. */
DEVICE int64_t offset_of(const batch &b, int64_t bag)
{
    return b.bags.offsets ? load_index(b.bags.offset_type, b.bags.offsets, bag) : bag * b.bag_length;
}

inline __host__ __device__ int64_t offset_count(const kern_bags &bags)
{
    return bags.offsets ? bags.features * bags.batch + 1 : 0;
}

/* Notes offsets that decrease or pass `index_count`. All threads of a kernel call it. */
DEVICE void check_offsets(const batch &b)
{
    for (int64_t i = thread_number(); i < offset_count(b.bags); i += thread_count())
        if (const int64_t offset = offset_of(b, i);
            offset < (i > 0 ? offset_of(b, i - 1) : 0) || offset > b.bags.index_count)
            note_bad(b.faults, BAD_OFFSET, i);
}

DEVICE bool is_in_a_bag(const batch &b, int64_t position)
{
    return position >= offset_of(b, 0) && position < offset_of(b, b.bags.features * b.bags.batch);
}

/* The feature of a position, which must be in a bag. */
DEVICE int64_t feature_at(const batch &b, int64_t position)
{
    return last_at_most(b.bags.features, position, [&](int64_t f) { return offset_of(b, f * b.bags.batch); });
}

struct batch_diagnosis {
    const batch &b;

    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        if (kind == BAD_OFFSET)
            return where < offset_count(b.bags) ? kerni_offset_fault(&b, where) : kerni_coverage_fault(&b);
        return kerni_index_fault(&b, feature_at(b, where), where);
    }
};

/* conclude_here() for a batch. */
template <typename Diagnosis> DEVICE bool conclude_batch_here(const batch &b, const Diagnosis &diagnosis)
{
    if (kerni_coverage_fault(&b).kind != KERNI_NO_FAULT)
        note_bad(b.faults, BAD_OFFSET, offset_count(b.bags));
    return conclude_here(b.faults, diagnosis, b.bags.skipped);
}

/* The row that a position names, or a negative number. Several threads may read a position, and exactly one
 * of them `reports` a bad index. */
DEVICE int64_t row_at(const batch &b, const kern_table *table, int64_t position, bool reports)
{
    const int64_t row = kerni_row_of_index(table, load_index(b.bags.index_type, b.bags.indices, position));
    if (row == KERNI_BAD_INDEX && reports) {
        if (b.bags.bad_indices == KERN_BAD_INDICES_SKIP)
            atomicAdd(&b.faults->skipped, counter{1});
        else
            note_bad(b.faults, BAD_INDEX, position);
    }
    return row;
}

} // namespace kerni

#endif
