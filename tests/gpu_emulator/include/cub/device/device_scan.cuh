/* A stand-in for CUB's prefix sum of integers. */
#ifndef KERN_EMULATOR_CUB_SCAN_CUH
#define KERN_EMULATOR_CUB_SCAN_CUH

#include <stand_ins.h>

namespace cub
{

struct DeviceScan {
    /* Sums have the type of the terms. */
    template <class Term, class Sum>
    static cudaError_t ExclusiveSum(void *scratch, size_t &scratch_bytes, const Term *terms, Sum *sums,
                                    size_t n, cudaStream_t stream = nullptr)
    {
        return emulator::exclusive_sum(scratch, scratch_bytes, terms, sums, Term{0}, n, stream);
    }
};

} // namespace cub

#endif
