#include "ordering.h"

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "grid.h"

namespace emulator::ordering
{
namespace
{

using Time = uint64_t;
using TimeByThread = std::vector<Time>;

Time clock, launch_start, block_start, last_barrier;
std::map<Time, unsigned> block_by_start;

/* A thread sees what each lane of its warp did before these times. */
Time seen[max_block_threads][warp_size];

/* What each thread of this block did before these times is behind a fence. Null until there is one. */
std::shared_ptr<TimeByThread> fenced;

/* For each word, what the blocks had fenced at their last atomic on it, by the start of the block. */
std::map<const void *, std::map<Time, std::shared_ptr<TimeByThread>>> published;

/* The words with publications that this block's atomics have touched, and each thread's first fence since. */
struct Subscription {
    std::map<unsigned, Time> fence_by_thread;
    Time first_fence;
};
std::map<const void *, Subscription> subscriptions;

bool is_behind_own_fence(const Subscription &subscription)
{
    const auto &fences = subscription.fence_by_thread;
    if (fences.empty())
        return false;
    return subscription.first_fence < last_barrier || fences.count(place.thread.x) ||
           std::any_of(fences.begin(), fences.end(), [](auto fence) {
               return is_behind_barrier({fence.second, fence.first});
           });
}

auto block_around(Event event) { return std::prev(block_by_start.upper_bound(event.time)); }

} // namespace

Event now() { return {clock, place.thread.x}; }

bool is_in_this_block(Event event) { return event.time >= block_start; }

unsigned block_of(Event event) { return block_around(event)->second; }

bool is_behind_barrier(Event event)
{
    if (!is_in_this_block(event))
        return event.time < launch_start;
    unsigned self = place.thread.x, other = event.thread;
    return other == self || event.time < last_barrier ||
           (other / warp_size == self / warp_size && event.time < seen[self][other % warp_size]);
}

bool is_handed_over(Event event)
{
    Time block = block_around(event)->first;
    return std::any_of(subscriptions.begin(), subscriptions.end(), [&](const auto &subscription) {
        const auto &publications = published[subscription.first];
        auto publication = publications.find(block);
        return publication != publications.end() && event.time < (*publication->second)[event.thread] &&
               is_behind_own_fence(subscription.second);
    });
}

void begin_launch()
{
    launch_start = ++clock;
    block_by_start.clear();
    published.clear();
}

void begin_block()
{
    block_start = ++clock;
    block_by_start[block_start] = place.block.x;
    fenced.reset();
    subscriptions.clear();
}

void note_block_barrier() { last_barrier = ++clock; }

void note_warp_barrier(unsigned first_thread, Mask mask)
{
    clock++;
    Time joined[warp_size] = {};
    for (int lane : Lanes{mask}) {
        for (int other : Lanes{~mask})
            joined[other] = std::max(joined[other], seen[first_thread + lane][other]);
        joined[lane] = clock;
    }
    for (int lane : Lanes{mask})
        std::copy_n(joined, warp_size, seen[first_thread + lane]);
}

/* A fence covers all that its thread can see, whoever did it. */
void note_fence()
{
    unsigned self = place.thread.x;
    if (fenced.use_count() != 1) /* a publication keeps the times that it was made with */
        fenced = std::make_shared<TimeByThread>(fenced ? *fenced : TimeByThread(place.block_size.x));
    for (unsigned other = 0; other < place.block_size.x; other++) {
        Time by_warp = other / warp_size == self / warp_size ? seen[self][other % warp_size] : 0;
        (*fenced)[other] = std::max({(*fenced)[other], last_barrier, by_warp});
    }
    (*fenced)[self] = ++clock;

    for (auto &[word, subscription] : subscriptions) {
        if (subscription.fence_by_thread.empty())
            subscription.first_fence = clock;
        subscription.fence_by_thread.emplace(self, clock);
    }
}

void note_atomic(const void *word)
{
    if (published.count(word))
        subscriptions[word];
    if (fenced)
        published[word][block_start] = fenced;
}

} // namespace emulator::ordering
