/* A stand-in for rocPRIM's prefix sum of integers. */
#ifndef KERN_EMULATOR_ROCPRIM_SCAN_HPP
#define KERN_EMULATOR_ROCPRIM_SCAN_HPP

#include <stand_ins.h>

namespace rocprim
{

template <class T = void> struct plus {
};

/* Unlike CUB's, the sums have the type of `start`, so a plain 0 would cut them to 32 bits. */
template <class Term, class Sum, class Start, class Operand = Term>
hipError_t exclusive_scan(void *scratch, size_t &scratch_bytes, const Term *terms, Sum *sums, Start start,
                          size_t n, plus<Operand> /* operation */ = {}, hipStream_t stream = nullptr)
{
    return emulator::exclusive_sum(scratch, scratch_bytes, terms, sums, start, n, stream);
}

} // namespace rocprim

#endif
