/* Recording bad data on the device, and reporting it to the host without a wait.
 *
 * 1. Any thread that meets bad data calls note_bad(), and the fault record keeps the lowest place.
 * 2. After those kernels, conclude() describes that place as a kerni_fault, posts the fault to a mailbox in
 *    host memory, and clears the notes for the next call.
 * 3. A later call finds the fault with take_fault(). */
#ifndef KERNI_GPU_FAULTS_CUH
#define KERNI_GPU_FAULTS_CUH

#include <stddef.h>

#include "gpu/launch.cuh"

namespace kerni
{

/* The place of bad data when there is none. */
constexpr counter NOWHERE = ~0ULL;

/* An operation may name two kinds of bad data, 0 and 1, and kind 0 is reported first. ONLY_KIND is for an
 * operation that has just one. */
constexpr int BAD_KINDS = 2, ONLY_KIND = 0;

/* Host memory that the device writes. A fault that finds the mailbox full is dropped: the host has yet to
 * read the earlier fault, and so will still fail a call. */
struct alignas(128) mailbox {
    kerni_fault fault;
    volatile int is_full;
};

/* Device memory in which a call's kernels note where its data is bad. */
struct fault_record {
    counter first_bad[BAD_KINDS];
    counter first_suspect;    /* a row of an update's gradient: see gradient_check.cuh */
    counter skipped;          /* the bad indices that the call has skipped */
    counter replayed_updates; /* by graphs, since the record was made */
    mailbox *outbox;
};

/* Fails if the library has no code for the current device. It tries the first kernel that a context runs. */
kern_status check_kernels_load();

/* Gives the context `count` empty mailboxes. */
kern_status open_mailboxes(context *ctx, int count);

/* Gives the context a new fault record that posts to `outbox`. After a failure `faults` may still be set. */
kern_status open_fault_record(context *ctx, mailbox *outbox);

/* Empties the first `count` mailboxes, and reports the fault in the first that was full. */
kern_status take_fault(context *ctx, int count);

/* Passes on the status of work that comes between note_bad() and conclude(). After a failure conclude() will
 * not run, so this clears the notes, which the next call would otherwise take for its own. */
kern_status clear_notes_on_failure(context *ctx, kern_status status);

/* `where` is a position, a row or any other number that orders the bad data of one kind. */
DEVICE void note_bad(fault_record *faults, int kind, int64_t where)
{
    atomicMin(&faults->first_bad[kind], (counter)where);
}

/* Hands a fault to the host. Only one thread of a kernel may call it. */
DEVICE void post_fault(fault_record *faults, const kerni_fault &fault)
{
    mailbox *outbox = faults->outbox;
    if (outbox->is_full)
        return;
    /* Copying the whole struct would send the unset padding after `kind` too. `lookup` spans the union, and
     * goes field by field, since hipcc would copy it through scratch memory. */
    static_assert(offsetof(kerni_fault, lookup) + sizeof fault.lookup == sizeof fault);
    outbox->fault.kind = fault.kind;
    const auto &[feature, position, index, table, limit, remapped_row] = fault.lookup;
    outbox->fault.lookup = {feature, position, index, table, limit, remapped_row};
    __threadfence_system();
    outbox->is_full = 1;
}

/* conclude(), for one thread of a kernel whose other threads leave the fault record alone. Returns whether
 * the call's data was bad. `skipped` may be NULL. */
template <typename Diagnosis>
DEVICE bool conclude_here(fault_record *faults, const Diagnosis &diagnosis, int64_t *skipped)
{
    const int kind = faults->first_bad[0] != NOWHERE ? 0 : 1;
    const bool is_bad = faults->first_bad[kind] != NOWHERE;
    if (is_bad)
        post_fault(faults, diagnosis(kind, (int64_t)faults->first_bad[kind]));
    if (skipped)
        *skipped = (int64_t)faults->skipped;
    faults->first_bad[0] = faults->first_bad[1] = faults->first_suspect = NOWHERE;
    faults->skipped = 0;
    return is_bad;
}

template <typename Diagnosis>
__global__ void LAUNCH_BOUNDS(1, 1)
    conclude_kernel(fault_record *faults, const __grid_constant__ Diagnosis diagnosis)
{
    conclude_here(faults, diagnosis, nullptr);
}

/* Follows the kernels that may note_bad(). `diagnosis(kind, where)` gives the kerni_fault for what they
 * found. */
template <typename Diagnosis> kern_status conclude(context *ctx, const Diagnosis &diagnosis)
{
    return launch(ctx, ONE_THREAD, conclude_kernel<Diagnosis>, ctx->faults, diagnosis);
}

} // namespace kerni

#endif
