/* The choices that the sweep's kernel_under_tuning() follows, and the functions through which kit/sweep.py
 * makes them. The sweep calls kern from one thread. */
#include "gpu/tuner.cuh"

#include <algorithm>
#include <optional>
#include <set>

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace kerni::sweep
{
namespace
{

const char *const ROW_NAMES[] = {
#define TUNING(NAME, ...) #NAME,
#include "gpu/tuning_table.inc"
#undef TUNING
};
constexpr int ROWS = sizeof ROW_NAMES / sizeof *ROW_NAMES;

struct choice {
    std::optional<tuning> values;
    std::set<const void *> kernels; /* that have been handed out since it was made */
};

choice &choice_of(tuned row)
{
    static choice choices[ROWS];
    return choices[static_cast<int>(row)];
}

std::optional<tuned> row_named(const char *name)
{
    for (int row = 0; row < ROWS; row++)
        if (strcmp(name, ROW_NAMES[row]) == 0)
            return static_cast<tuned>(row);
    return std::nullopt;
}

} // namespace

tuning chosen_for(tuned row) { return choice_of(row).values.value_or(TUNINGS[static_cast<int>(row)]); }

void note_use(tuned row, const void *kernel)
{
    if (kernel)
        choice_of(row).kernels.insert(kernel);
}

/* Gives a row's candidate of this `number`. Returns 0 if there is none. */
EXPORTED int kit_candidate(const char *name, int number, tuning *values)
{
    const std::optional<tuned> row = row_named(name);
    const int place = row ? place_of(*row, number) : NONE;
    if (place != NONE)
        *values = CANDIDATES[place].values;
    return place != NONE;
}

/* Makes later calls use a tuning, with any tile and grid. Returns 0 if its variant was not compiled. */
EXPORTED int kit_choose(const char *name, const tuning *values)
{
    const std::optional<tuned> row = row_named(name);
    for (int number = 0; row && place_of(*row, number) != NONE; number++) {
        if (is_same_variant(CANDIDATES[place_of(*row, number)].values, *values)) {
            choice_of(*row) = {*values, {}};
            return 1;
        }
    }
    return 0;
}

/* Gives the most registers and local memory among the kernels that a row has handed out since kit_choose().
 * Returns the number of those kernels, or -1 on failure. */
EXPORTED int kit_inspect(const char *name, int *registers, int *local_bytes)
{
    const std::optional<tuned> row = row_named(name);
    if (!row)
        return -1;
    *registers = *local_bytes = 0;
    for (const void *kernel : choice_of(*row).kernels) {
        cudaFuncAttributes attributes;
        if (cudaFuncGetAttributes(&attributes, kernel) != cudaSuccess)
            return -1;
        *registers = std::max(*registers, attributes.numRegs);
        *local_bytes = std::max(*local_bytes, (int)attributes.localSizeBytes);
    }
    return (int)choice_of(*row).kernels.size();
}

} // namespace kerni::sweep
