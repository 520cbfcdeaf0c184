/* The choices that change a kernel's speed and never its results. tuning_table.inc holds their values. */
#ifndef KERNI_GPU_TUNING_CUH
#define KERNI_GPU_TUNING_CUH

#include "gpu/launch.cuh"

namespace kerni
{

struct tuning {
    /* Compiled into the kernel. */
    int in_flight;       /* the loads that a thread starts before it uses the first */
    int lane_bytes;      /* of each of those loads */
    int resident_blocks; /* the blocks that an SM must have registers for */

    /* Used only to shape the launch. */
    int tile;        /* the work that a block takes at a time, in a unit that its kernel names */
    int grid_blocks; /* the most blocks in a grid, for each SM */
};

/* The rows of the table. */
enum class tuned {
#define TUNING(NAME, ...) NAME,
#include "gpu/tuning_table.inc"
#undef TUNING
};

constexpr tuning TUNINGS[] = {
#define TUNING(NAME, ...) {__VA_ARGS__},
#include "gpu/tuning_table.inc"
#undef TUNING
};

/* The compiled part of a tuning, as a kernel's template argument. */
template <int LOADS, int BYTES, int BLOCKS> struct variant {
    static constexpr int IN_FLIGHT = LOADS, LANE_BYTES = BYTES, RESIDENT_BLOCKS = BLOCKS;
};

/* Goes before the name of a kernel that takes a variant. The table's blocks fill the registers of sm_90.
 * Other architectures need a few more for the same source, and give up a block rather than spill. */
#if KERNI_IS_TUNED_ARCH
#define TUNED_BOUNDS(Variant) LAUNCH_BOUNDS(BLOCK, Variant::RESIDENT_BLOCKS)
#else
#define TUNED_BOUNDS(Variant) LAUNCH_BOUNDS(BLOCK, Variant::RESIDENT_BLOCKS - (Variant::RESIDENT_BLOCKS > 2))
#endif

template <typename Kernel> struct tuned_kernel : tuning {
    Kernel kernel;
};

/* Gives the kernel that `pick(variant<...>{})` returns for a row of the table, with that row. */
template <tuned ROW, typename Pick> auto kernel_from_table(Pick pick)
{
    constexpr tuning t = TUNINGS[static_cast<int>(ROW)];
    const auto kernel = pick(variant<t.in_flight, t.lane_bytes, t.resident_blocks>{});
    return tuned_kernel<std::remove_const_t<decltype(kernel)>>{t, kernel};
}

/* Runs a tuned kernel on `blocks` blocks, or on fewer if its tuning allows no more. */
template <typename Kernel, typename... Arguments>
kern_status launch_tuned(context *ctx, int64_t blocks, const tuned_kernel<Kernel> &k,
                         const Arguments &...arguments)
{
    return launch_grid(ctx, {kerni_min(blocks, int64_t{ctx->sm_count} * k.grid_blocks), BLOCK}, k.kernel,
                       arguments...);
}

} // namespace kerni

#endif
