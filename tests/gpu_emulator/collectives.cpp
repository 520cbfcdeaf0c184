/* Barriers, shuffles and votes. Each thread waits, and the last to arrive finishes the operation for all.
 * The rules are stricter than a GPU's in one way: a thread that has exited never counts as arrived.
 *
 * An AMD card ignores the masks: the lanes that execute a call together take part in it. So for HIP the lanes
 * of a mask must also meet in one and the same call. */
#include <cstring>

#include "grid.h"
#include "ordering.h"
#include "report.h"

namespace emulator
{
namespace
{

struct {
    unsigned arrivals;
    const char *file;
    int line;
    bool has_yes;
} barrier;

/* Every thread reads this before the next barrier can finish. */
bool last_barrier_had_yes;

enum class Operation { barrier, ballot, shuffle };

struct Request {
    Operation operation;
    Mask mask;
    int source_lane;
    uint64_t value, result;
    uint64_t call; /* for HIP, the call_path() */
};

struct Warp {
    Mask waiting;
    Request requests[warp_size];
} warps[max_block_threads / warp_size];

int own_lane() { return static_cast<int>(place.thread.x % warp_size); }
unsigned first_of_warp() { return place.thread.x - own_lane(); }
Warp &own_warp() { return warps[place.thread.x / warp_size]; }

/* The arguments with which %0*llx prints a mask. */
constexpr int mask_digits = warp_size / 4;
unsigned long long wide(Mask mask) { return mask; }

void report_stuck_barrier()
{
    fail("only %u of %u threads reach the barrier at %s:%d", barrier.arrivals, place.block_size.x,
         barrier.file, barrier.line);
}

void report_stuck_warp()
{
    const Warp &warp = own_warp();
    Mask mask = warp.requests[own_lane()].mask;
    for (int lane : Lanes{mask}) {
        if (has_exited(first_of_warp() + lane))
            fail("mask %0*llx names lane %d, which has exited", mask_digits, wide(mask), lane);
    }
    fail("mask %0*llx names lanes that wait elsewhere, or with another mask", mask_digits, wide(mask));
}

/* A lane with another mask is still in an earlier operation, and may yet come to this one. */
bool all_have_arrived(const Warp &warp, Mask mask)
{
    if ((warp.waiting & mask) != mask)
        return false;
    for (int lane : Lanes{mask}) {
        if (warp.requests[lane].mask != mask)
            return false;
    }
    return true;
}

void finish(Warp &warp, Operation operation, Mask mask)
{
    const uint64_t call = warp.requests[own_lane()].call;
    Mask votes = 0;
    for (int lane : Lanes{mask}) {
        if (warp.requests[lane].operation != operation)
            fail("the lanes of mask %0*llx meet in different operations", mask_digits, wide(mask));
        if (warp.requests[lane].call != call)
            fail("the lanes of mask %0*llx meet in different calls, which an AMD card runs one after another",
                 mask_digits, wide(mask));
        votes |= Mask{warp.requests[lane].value != 0} << lane;
    }
    for (int lane : Lanes{mask}) {
        Request &request = warp.requests[lane];
        request.result = operation == Operation::ballot ? votes : warp.requests[request.source_lane].value;
        wake(first_of_warp() + lane);
    }
    warp.waiting &= ~mask;
    if (operation == Operation::barrier) /* CUDA promises no order of memory around shuffles and votes */
        ordering::note_warp_barrier(first_of_warp(), mask);
}

uint64_t meet(Operation operation, Mask mask, uint64_t value, int source_lane)
{
    Warp &warp = own_warp();
    int lane = own_lane();
    if (!(mask >> lane & 1))
        fail("mask %0*llx leaves out the calling lane", mask_digits, wide(mask));
    if (!(mask >> source_lane & 1))
        fail("mask %0*llx leaves out lane %d, which the shuffle reads", mask_digits, wide(mask), source_lane);
    warp.requests[lane] = {operation, mask, source_lane, value, 0, is_hip ? call_path() : 0};
    warp.waiting |= Mask{1} << lane;
    if (all_have_arrived(warp, mask))
        finish(warp, operation, mask);
    wait(report_stuck_warp);
    return warp.requests[lane].result;
}

/* As PTX defines shfl.sync: a lane whose source is out of range keeps its own value. */
int source_lane(Shuffle kind, int lane, int operand, int width)
{
    int first = lane & -width, last = first + width - 1;
    operand &= warp_size - 1;
    switch (kind) {
    case Shuffle::index: return first + operand % width;
    case Shuffle::up: return lane - operand >= first ? lane - operand : lane;
    default: return (lane ^ operand) <= last ? lane ^ operand : lane;
    }
}

} // namespace

bool block_barrier(const char *file, int line, bool vote)
{
    if (barrier.arrivals > 0 &&
        (line != barrier.line || (file != barrier.file && strcmp(file, barrier.file) != 0)))
        fail("threads wait at different barriers, %s:%d and %s:%d", barrier.file, barrier.line, file, line);
    barrier = {barrier.arrivals + 1, file, line, vote || (barrier.arrivals > 0 && barrier.has_yes)};
    if (barrier.arrivals == place.block_size.x) {
        barrier.arrivals = 0;
        last_barrier_had_yes = barrier.has_yes;
        ordering::note_block_barrier();
        for (unsigned thread = 0; thread < place.block_size.x; thread++)
            wake(thread);
    }
    wait(report_stuck_barrier);
    return last_barrier_had_yes;
}

void warp_barrier(Mask mask) { meet(Operation::barrier, mask, 0, own_lane()); }

void note_fence() { ordering::note_fence(); }

Mask ballot(Mask mask, bool vote)
{
    return static_cast<Mask>(meet(Operation::ballot, mask, vote, own_lane()));
}

uint64_t shuffle(Shuffle kind, Mask mask, uint64_t value, int operand, int width)
{
    if (width < 1 || width > warp_size || (width & (width - 1)))
        fail("a shuffle's width must be a power of two up to %d, not %d", warp_size, width);
    return meet(Operation::shuffle, mask, value, source_lane(kind, own_lane(), operand, width));
}

} // namespace emulator
