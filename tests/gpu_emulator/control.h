/* What a test can ask of the CUDA emulator, beyond the runtime's own functions. */
#ifndef KERN_EMULATOR_CONTROL_H
#define KERN_EMULATOR_CONTROL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Calls since the process began. A copy that waits for its stream counts as a synchronization. */
typedef struct emulator_counts {
    int64_t allocations, synchronizations, launches;
    int64_t copies_and_fills; /* that were enqueued */
    int64_t live_allocations; /* those that succeeded, less the frees */
} emulator_counts;

emulator_counts emulator_get_counts(void);

/* Makes the `nth` allocation from now fail, once: 1 is the next, and 0 cancels. */
void emulator_fail_allocation(int64_t nth);

/* Sets what cudaMemGetInfo() reports as free, which starts as 1 GiB and limits no allocation. */
void emulator_set_free_memory(int64_t bytes);

/* Sets the number of devices, which starts as 2. With -1 the runtime acts as if there were no driver. */
void emulator_set_devices(int count);

/* From now on ordinary host memory may stand for device memory, and all work is done as it is enqueued. It
 * lets a host that has no device allocator, such as PyTorch for the CPU, drive the kernels. */
void emulator_share_host_memory(void);

/* Makes a cudaStream_t say that it is part of this capture, or with 0 of none. Its work still runs. The
 * emulator aborts where CUDA would invalidate the capture: at a wait for the stream or for its device, and at
 * a free, which waits too. */
void emulator_pretend_capture(void *stream, uint64_t capture);

/* Does the work that waits in two cudaStream_t of one device, and returns in how many orders its launches,
 * copies and fills may run. It aborts unless all those orders leave the same memory, and in the race
 * checker's build if two pieces that may run at once race for a byte. The work must not wait for a third
 * stream. */
double emulator_interleave(void *first_stream, void *second_stream);

#ifdef __cplusplus
}
#endif

#endif
