/* A GPU context, and how the runtime's errors become statuses. */
#ifndef KERNI_GPU_CONTEXT_CUH
#define KERNI_GPU_CONTEXT_CUH

#include <float.h>
#include <math.h>
#include <string.h>
#include <type_traits>

#include "gpu/platform.cuh"

extern "C" {
#include "jobs/kernels.h"
#include "runtime/status.h"
}

namespace kerni
{

struct context : kern_context {
    int sm_count;
    int warp;           /* the lanes of the device's warps, which kernels know as WARP */
    int reads_pageable; /* whether the device can reach ordinary host memory */
    int call_depth;     /* above 1 while a member of kerni_kernels calls another */

    /* streams.cuh */
    cudaStream_t stream;
    cudaEvent_t handover;          /* orders a new stream after the old */
    struct stream_states *streams; /* NULL until the first switch_stream() */

    /* faults.cuh */
    struct fault_record *faults; /* the current stream's */
    struct mailbox *mailboxes;   /* one for each fault record that the context may come to have */

    /* descriptors.cuh */
    struct descriptor_page *descriptors; /* the current stream's */
    kerni_block draft;

    /* memory.cuh */
    struct kept_block *graph_scratches; /* blocks of the context's own scratch that graphs use */
    struct kept_block *postponed_frees; /* blocks that were freed during a capture */

    void *blas; /* the current stream's BLAS handle, from its first gemm() on */
};

/* Turns the runtime's error into a status, and the message "CUDA failed while `doing`", or "HIP ...". */
kern_status check(cudaError_t error, const char *doing);

/* Drops an error that the caller could do nothing about, so that the host's next check does not find it. */
void ignore(cudaError_t error);

/* Whether work that is enqueued on the stream would go into a graph. */
bool is_captured(cudaStream_t stream);

} // namespace kerni

#endif
