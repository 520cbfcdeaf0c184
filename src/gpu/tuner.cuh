/* Chooses among the variants of a kernel. The library holds only the table's variant. The kit's sweep
 * replaces this header with bench/gpu/sweep/gpu/tuner.cuh, which compiles every candidate and chooses at run
 * time. */
#ifndef KERNI_GPU_TUNER_CUH
#define KERNI_GPU_TUNER_CUH

#include "gpu/tuning.cuh"

namespace kerni
{

/* kernel_from_table(), for the instances that the sweep times. The other instances call kernel_from_table()
 * directly, so that the sweep need not compile their candidates. */
template <tuned ROW, typename Pick> auto kernel_under_tuning(Pick pick)
{
    return kernel_from_table<ROW>(pick);
}

} // namespace kerni

#endif
