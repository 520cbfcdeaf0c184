/* Small programs with a bug that can be switched on. The emulator must pass each without it and reject it
 * with. */
#ifndef KERN_EMULATOR_PLANTED_CUH
#define KERN_EMULATOR_PLANTED_CUH

#include <vector>

#include "tests/support/device/runtime_names.h"

struct PlantedBug {
    const char *name;
    void (*run)(bool bug);
    /* Words from the report of each build, or null where that build need not notice. */
    const char *asan_report, *race_report;
};

extern const std::vector<PlantedBug> memory_bugs, thread_bugs, host_bugs, stream_bugs;

constexpr const char *wrong_result = "wrong result";

/* Exits with `wrong_result` unless the condition holds. */
void expect(bool condition);

/* Device memory that nothing has written, and some that is zeroed. */
int *fresh_ints(int count);
int *zeroed_ints(int count);

cudaStream_t new_stream(unsigned flags);

/* Waits for the default stream. */
int fetch(const int *on_device);

template <class Kernel, class... Arguments>
void launch_on(cudaStream_t stream, Kernel kernel, unsigned blocks, unsigned threads, Arguments... arguments)
{
    expect(kerni::start_kernel(kernel, blocks, threads, stream, arguments...) == cudaSuccess);
}

template <class Kernel, class... Arguments>
void launch(Kernel kernel, unsigned blocks, unsigned threads, Arguments... arguments)
{
    launch_on(nullptr, kernel, blocks, threads, arguments...);
}

#endif
