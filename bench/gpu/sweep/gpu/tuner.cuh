/* Takes the place of src/gpu/tuner.cuh in the sweep's build, whose include path has this folder first. It
 * compiles every candidate of a row, and launches the one that the kit has chosen through tuner.cu. */
#ifndef KERNI_GPU_TUNER_CUH
#define KERNI_GPU_TUNER_CUH

#include "gpu/tuning.cuh"

/* The most candidates of a row, the table's included. A rehearsal lowers it to spare the compiler. */
#ifndef KIT_MOST_CANDIDATES
#define KIT_MOST_CANDIDATES 100
#endif

namespace kerni
{
namespace sweep
{

struct candidate {
    tuned row;
    tuning values;
};

constexpr candidate CANDIDATES[] = {
#define TUNING(NAME, ...) {tuned::NAME, {__VA_ARGS__}},
#include "gpu/tuning_table.inc"

#include "../candidates.inc"
#undef TUNING
};

constexpr int NONE = -1;

/* Where a row's candidate of this `number` is in CANDIDATES, or NONE. Number 0 is the table's. */
constexpr int place_of(tuned row, int number)
{
    int place = 0, passed = 0;
    for (const candidate &c : CANDIDATES) {
        if (c.row == row && passed++ == number)
            return number < KIT_MOST_CANDIDATES ? place : NONE;
        place++;
    }
    return NONE;
}

constexpr bool is_same_variant(const tuning &a, const tuning &b)
{
    return a.in_flight == b.in_flight && a.lane_bytes == b.lane_bytes &&
           a.resident_blocks == b.resident_blocks;
}

/* The table's tuning, until the kit chooses another. Its variant is always that of some candidate. */
tuning chosen_for(tuned row);

/* Remembers a kernel, so that the kit can ask whether it spills. */
void note_use(tuned row, const void *kernel);

template <tuned ROW, int NUMBER, typename Pick> auto pick_variant(const tuning &chosen, Pick pick)
{
    constexpr tuning t = CANDIDATES[place_of(ROW, NUMBER)].values;
    if constexpr (place_of(ROW, NUMBER + 1) != NONE)
        if (!is_same_variant(t, chosen))
            return pick_variant<ROW, NUMBER + 1>(chosen, pick);
    return pick(variant<t.in_flight, t.lane_bytes, t.resident_blocks>{});
}

} // namespace sweep

template <tuned ROW, typename Pick> auto kernel_under_tuning(Pick pick)
{
    const tuning chosen = sweep::chosen_for(ROW);
    const auto kernel = sweep::pick_variant<ROW, 0>(chosen, pick);
    sweep::note_use(ROW, reinterpret_cast<const void *>(kernel));
    return tuned_kernel<std::remove_const_t<decltype(kernel)>>{chosen, kernel};
}

} // namespace kerni

#endif
