/* Kernels that use the wrong bytes. */
#include "planted.cuh"

namespace
{

__global__ void copy_kernel(int *to, const int *from, unsigned n)
{
    if (threadIdx.x < n)
        to[threadIdx.x] = from[threadIdx.x];
}

__global__ void copy_vector_kernel(int *to, const int *from)
{
    *reinterpret_cast<uint4 *>(to) = *reinterpret_cast<const uint4 *>(from);
}

__global__ void copy_bytes_kernel(int *to, const int *from, size_t bytes) { memcpy(to, from, bytes); }

__global__ void copy_word_kernel(void *to, const void *from) { memcpy(to, from, sizeof(int)); }

__global__ void stage_kernel(int *out, unsigned written, unsigned read)
{
    __shared__ int staged[8];
    if (blockIdx.x == 0)
        staged[written] = 1;
    else
        staged[read] = 1;
    out[blockIdx.x] = staged[read];
}

void write_past_end(bool bug) { launch(copy_kernel, 1, 32, fresh_ints(30), zeroed_ints(32), 30 + bug); }
void read_before_start(bool bug) { launch(copy_kernel, 1, 32, fresh_ints(32), zeroed_ints(32) - bug, 32); }
void memcpy_past_end(bool bug) { launch(copy_bytes_kernel, 1, 1, fresh_ints(9), zeroed_ints(8), 32 + bug); }
void word_past_end(bool bug) { launch(copy_word_kernel, 1, 1, fresh_ints(1), zeroed_ints(1) + bug); }
void shared_past_end(bool bug) { launch(stage_kernel, 1, 1, fresh_ints(1), 7 + bug, 7); }
void misaligned_load(bool bug)
{
    launch(copy_vector_kernel, 1, 1, fresh_ints(4), zeroed_ints(8) + (bug ? 2 : 4));
}
void misaligned_store(bool bug)
{
    launch(copy_vector_kernel, 1, 1, fresh_ints(8) + (bug ? 1 : 4), zeroed_ints(4));
}
void unwritten_shared(bool bug) { launch(stage_kernel, 2, 1, fresh_ints(2), bug ? 1 : 0, 0); }

void unwritten_global(bool bug)
{
    int *out = fresh_ints(1);
    launch(copy_kernel, 1, 1, out, bug ? fresh_ints(1) : zeroed_ints(1), 1);
    expect(fetch(out) == 0);
}

void use_after_free(bool bug)
{
    int *from = zeroed_ints(1);
    cudaFree(bug ? from : nullptr);
    launch(copy_kernel, 1, 1, fresh_ints(1), from, 1);
}

void host_pointer(bool bug)
{
    int pageable = 7, *pinned, *out = fresh_ints(1);
    expect(cudaHostAlloc(&pinned, sizeof(int), cudaHostAllocMapped) == cudaSuccess);
    *pinned = 7;
    launch(copy_kernel, 1, 1, out, bug ? &pageable : pinned, 1);
    expect(fetch(out) == 7);
}

} // namespace

const std::vector<PlantedBug> memory_bugs = {
    {"write past the end", write_past_end, "WRITE of size 4", "overrun"},
    {"read before the start", read_before_start, "READ of size 4", "overrun"},
    {"memcpy past the end", memcpy_past_end, "READ of size 33", "overrun"},
    {"memcpy of a word past the end", word_past_end, "READ of size 4", "overrun"},
    {"shared memory past the end", shared_past_end, "out of bounds", nullptr},
    {"misaligned vector load", misaligned_load, "misaligned", nullptr},
    {"misaligned vector store", misaligned_store, "misaligned", nullptr},
    {"unwritten shared memory", unwritten_shared, nullptr, "shared memory that was never written"},
    {"unwritten global memory", unwritten_global, wrong_result, "global memory that was never written"},
    {"use after free", use_after_free, "READ of size 4", "freed"},
    {"host pointer in a kernel", host_pointer, nullptr, "host pointer"},
};
