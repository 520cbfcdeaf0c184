#include "grid.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "fiber.h"
#include "memory.h"
#include "races.h"
#include "report.h"

namespace emulator
{

Place place;
const char *running_stack;

namespace
{

struct Thread {
    Fiber fiber;
    unsigned rank;
    bool exited;
};

Fiber host;
Thread threads[max_block_threads];
const Task *running_kernel;
std::vector<unsigned> thread_of_rank;
uint64_t runnable_ranks[max_block_threads / 64];
bool deadlocked;

enum class Schedule { up, down, shuffled } schedule;
std::mt19937_64 shuffler;

void start_schedule(uint64_t launch_number)
{
    static const char *name = getenv("KERN_EMULATOR_SCHEDULE");
    schedule = !name || strcmp(name, "up") == 0 ? Schedule::up
               : strcmp(name, "down") == 0      ? Schedule::down
                                                : Schedule::shuffled;
    if (schedule != Schedule::shuffled)
        return;
    char *end;
    shuffler.seed(strtoull(name, &end, 10) * 0x9e3779b97f4a7c15 + launch_number);
    if (end == name || *end)
        fail("KERN_EMULATOR_SCHEDULE must be up, down or a number, not '%s'", name);
}

std::vector<unsigned> scheduled_order(unsigned count)
{
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (schedule == Schedule::down)
        std::reverse(order.begin(), order.end());
    if (schedule == Schedule::shuffled)
        std::shuffle(order.begin(), order.end(), shuffler);
    return order;
}

void switch_to_thread(Fiber &from, unsigned thread)
{
    Fiber &to = threads[thread].fiber;
    place.thread.x = thread;
    running_stack = static_cast<const char *>(to.stack);
    if (&to != &from)
        switch_fiber(from, to);
}

/* Hands over to the first thread that can run, or else to the host. */
void run_next(Fiber &from)
{
    for (unsigned word = 0; word * 64 < place.block_size.x; word++) {
        if (uint64_t ranks = runnable_ranks[word]) {
            runnable_ranks[word] &= ranks - 1;
            return switch_to_thread(from, thread_of_rank[word * 64 + __builtin_ctzll(ranks)]);
        }
    }
    running_stack = nullptr;
    switch_fiber(from, host);
}

/* A fiber serves the same thread of every block. */
void serve_blocks()
{
    for (Thread &self = threads[place.thread.x];;) {
        running_kernel->run();
        self.exited = true;
        run_next(self.fiber);
    }
}

void run_block()
{
    static char *stacks = reserve_zeros(max_block_threads * thread_stack_bytes);
    thread_of_rank = scheduled_order(place.block_size.x);
    for (unsigned rank = 0; rank < place.block_size.x; rank++) {
        unsigned index = thread_of_rank[rank];
        Thread &thread = threads[index];
        if (!thread.fiber.stack)
            thread.fiber = make_fiber(serve_blocks, stacks + index * thread_stack_bytes, thread_stack_bytes);
        thread.rank = rank;
        thread.exited = false;
        wake(index);
    }
    races::begin_block();
    run_next(host);
    for (unsigned index : thread_of_rank) {
        deadlocked = !threads[index].exited;
        if (deadlocked)
            switch_to_thread(host, index);
    }
}

} // namespace

void run_grid(unsigned blocks, unsigned block_threads, const Task &kernel, uint64_t launch_number)
{
    start_schedule(launch_number);
    running_kernel = &kernel;
    place = {{}, {}, {block_threads, 1, 1}, {blocks, 1, 1}};
    for (unsigned block : scheduled_order(blocks)) {
        place.block.x = block;
        run_block();
    }
}

void wait(void (*report_deadlock)())
{
    run_next(threads[place.thread.x].fiber);
    if (deadlocked)
        report_deadlock();
}

void wake(unsigned thread)
{
    unsigned rank = threads[thread].rank;
    runnable_ranks[rank / 64] |= uint64_t{1} << rank % 64;
}

uint64_t call_path()
{
    struct Frame {
        const Frame *caller;
        uint64_t return_address;
    };
    uint64_t path = 0;
    for (auto *frame = static_cast<const Frame *>(__builtin_frame_address(0)); frame; frame = frame->caller)
        path = (path + frame->return_address) * 0x9e3779b97f4a7c15;
    return path;
}

bool has_exited(unsigned thread) { return thread >= place.block_size.x || threads[thread].exited; }

} // namespace emulator
