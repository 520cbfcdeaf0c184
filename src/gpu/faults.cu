/* The host's side of faults.cuh. */
#include "gpu/faults.cuh"

#include "gpu/memory.cuh"

namespace kerni
{
namespace
{

__global__ void LAUNCH_BOUNDS(1, 1) clear_kernel(fault_record *faults, mailbox *outbox)
{
    *faults = {.first_bad = {NOWHERE, NOWHERE}, .first_suspect = NOWHERE, .outbox = outbox};
}

} // namespace

kern_status check_kernels_load()
{
    cudaFuncAttributes attributes;
    return check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(clear_kernel)),
                 "loading kern's kernels");
}

kern_status open_mailboxes(context *ctx, int count)
{
    const size_t bytes = count * sizeof(mailbox);
    void *mailboxes;
    KERNI_TRY(allocate_host(ctx, (int64_t)bytes, &mailboxes));
    ctx->mailboxes = static_cast<mailbox *>(memset(mailboxes, 0, bytes));
    return KERN_OK;
}

kern_status open_fault_record(context *ctx, mailbox *outbox)
{
    void *faults;
    KERNI_TRY(allocate(ctx, sizeof(fault_record), &faults));
    ctx->faults = static_cast<fault_record *>(faults);
    return launch(ctx, ONE_THREAD, clear_kernel, ctx->faults, outbox);
}

kern_status take_fault(context *ctx, int count)
{
    kerni_fault first = {};
    for (int i = 0; i < count; i++) {
        mailbox &box = ctx->mailboxes[i];
        if (!__atomic_load_n(&box.is_full, __ATOMIC_ACQUIRE))
            continue;
        if (first.kind == KERNI_NO_FAULT)
            first = box.fault;
        __atomic_store_n(&box.is_full, 0, __ATOMIC_RELEASE);
    }
    return first.kind == KERNI_NO_FAULT ? KERN_OK : kerni_report(first);
}

kern_status clear_notes_on_failure(context *ctx, kern_status status)
{
    if (status != KERN_OK) {
        (void)cudaMemsetAsync(ctx->faults->first_bad, 0xff, sizeof ctx->faults->first_bad, ctx->stream);
        (void)cudaMemsetAsync(&ctx->faults->first_suspect, 0xff, sizeof(counter), ctx->stream);
        (void)cudaMemsetAsync(&ctx->faults->skipped, 0, sizeof ctx->faults->skipped, ctx->stream);
    }
    return status;
}

} // namespace kerni
