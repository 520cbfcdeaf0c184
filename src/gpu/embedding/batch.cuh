/* A batch on the device: describing its tables there, checking it, and reading it. */
#ifndef KERNI_GPU_EMBEDDING_BATCH_CUH
#define KERNI_GPU_EMBEDDING_BATCH_CUH

#include "gpu/access.cuh"
#include "gpu/descriptors.cuh"
#include "gpu/faults.cuh"
#include "gpu/groups.cuh"
#include "gpu/memory.cuh"

namespace kerni
{

/* The kinds of note_bad(). Offsets that leave positions out are a BAD_OFFSET at offset_count(), and a lookup
 * with a bad gradient is a BAD_INDEX at `index_count` plus its position. So an offset that is out of order is
 * reported before a gap, and an index before a gradient. */
constexpr int BAD_OFFSET = 0, BAD_INDEX = 1;

/* A job whose `tables`, `features` and `blocks` are device memory. Kernels must not follow its `set`. */
struct batch : kerni_lookup_job {
    const void *extras; /* the operation's own part of the description */
    fault_record *faults;
};

/* Copies the members that kernels read, and none of the padding between them. */
void copy_members(const kern_table &from, kern_table *to);

/* The operations, each of which has extras of its own. */
enum class described_for : char { FORWARD, BACKWARD, FETCH };

/* Names the description of a job's tables. `options` must hold all that the extras depend on, apart from the
 * tables and the features. */
template <typename Options = char>
description_name name_for(described_for operation, const kerni_lookup_job &job, const Options &options = {})
{
    description_name name = {.set = job.set ? job.set->number : 0,
                             .options = {char(operation), char(job.bags.pooling == KERN_POOL_NONE)}};
    static_assert(std::has_unique_object_representations_v<Options> &&
                  2 + sizeof options <= sizeof name.options);
    memcpy(name.options + 2, &options, sizeof options);
    return name;
}

/* A job's description holds its tables, then its features, then the operation's extras. */
class batch_description
{
  public:
    batch_description(context *owner, const kerni_lookup_job &described, const description_name &as);

    /* Looks for the description of a set. Unless it is found, draft() and keep() must follow. */
    bool find() { return find_descriptors(ctx, name, &kept); }

    /* Writes the tables and the features, and gives zeroed room for the extras, at a multiple of 16 bytes.
     * The caller sets their members one by one: stray bytes in their padding would make each call's
     * description a new one. */
    kern_status draft(int64_t extra_bytes, void **extras);
    kern_status keep() { return keep_descriptors(ctx, bytes, name, &kept); }

    /* `blocks` is the device's copy of the job's blocks, if it has any. */
    batch on_device(const kerni_feature_block *blocks) const;
    const void *extras_on_host() const { return kept.on_host + extras_at; }

  private:
    context *ctx;
    const kerni_lookup_job &job;
    description_name name;
    int64_t features_at, extras_at, bytes = 0;
    kept_description kept = {};
};

/* A job's blocks change at each call, so they go into its scratch, and are no part of its description. */
inline int64_t block_count(const kerni_lookup_job &job) { return job.blocks ? job.bags.features + 1 : 0; }

kern_status send_blocks(context *ctx, const kerni_lookup_job &job, kerni_feature_block *room);

/* Puts a job on the device, with `count` keys as its extras, which `write_keys(int64_t *)` fills in. */
template <typename Write>
kern_status describe_with_keys(context *ctx, described_for operation, const kerni_lookup_job &job,
                               kerni_feature_block *room_for_blocks, int64_t count, Write write_keys,
                               batch *b)
{
    batch_description description(ctx, job, name_for(operation, job));
    if (!description.find()) {
        void *keys;
        KERNI_TRY(description.draft(count * int64_t{sizeof(int64_t)}, &keys));
        write_keys(static_cast<int64_t *>(keys));
        KERNI_TRY(description.keep());
    }
    *b = description.on_device(room_for_blocks);
    return send_blocks(ctx, job, room_for_blocks);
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

inline __host__ __device__ int64_t offset_count(const kerni_lookup_job &job)
{
    return job.bags.offsets ? job.bag_count + 1 : 0;
}

/* Notes offsets that decrease or pass `index_count`. All threads of a kernel call it. */
DEVICE void check_offsets(const batch &b)
{
    for (int64_t i = thread_number(); i < offset_count(b); i += thread_count())
        if (const int64_t offset = offset_of(b, i);
            offset < (i > 0 ? offset_of(b, i - 1) : 0) || offset > b.bags.index_count)
            note_bad(b.faults, BAD_OFFSET, i);
}

DEVICE bool is_in_a_bag(const batch &b, int64_t position)
{
    return position >= offset_of(b, 0) && position < offset_of(b, b.bag_count);
}

/* The feature of a position, which must be in a bag. */
DEVICE int64_t feature_at(const batch &b, int64_t position)
{
    if (b.blocks)
        return last_at_most(b.bags.features, position,
                            [&](int64_t f) { return offset_of(b, b.blocks[f].first_bag); });
    return last_at_most(b.bags.features, position, [&](int64_t f) { return offset_of(b, f * b.bags.batch); });
}

struct batch_diagnosis {
    const batch &b;

    __device__ kerni_fault operator()(int kind, int64_t where) const
    {
        if (kind == BAD_OFFSET)
            return where < offset_count(b) ? kerni_offset_fault(&b, where) : kerni_coverage_fault(&b);
        return kerni_index_fault(&b, feature_at(b, where), where);
    }
};

/* conclude_here() for a batch. */
template <typename Diagnosis> DEVICE bool conclude_batch_here(const batch &b, const Diagnosis &diagnosis)
{
    if (kerni_coverage_fault(&b).kind != KERNI_NO_FAULT)
        note_bad(b.faults, BAD_OFFSET, offset_count(b));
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
