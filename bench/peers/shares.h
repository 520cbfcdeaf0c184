// How the C++ peers use several threads. They borrow kern's pool, and by kern's rule they leave short work to
// fewer threads, so that neither side pays more than the other for a handover.
#ifndef BENCH_PEERS_SHARES_H
#define BENCH_PEERS_SHARES_H

#include <algorithm>

#include "bench/harness/bench.h"

// Calls `task(share, shares)` on each thread that work of so many `bytes` deserves.
template <typename Task> void in_shares(const bench_args *a, int64_t bytes, Task task)
{
    if (a->threads <= 1)
        return task(0, 1);
    a->run_shares(
        a, bytes,
        [](void *work, int32_t share, int32_t shares) { (*static_cast<Task *>(work))(share, shares); },
        &task);
}

// Calls `task(begin, count)` on about equal parts of [0, n), which meet at multiples of `grain`.
template <typename Task>
void in_parts(const bench_args *a, int64_t bytes, int64_t n, int64_t grain, Task task)
{
    in_shares(a, bytes, [&](int64_t share, int64_t shares) {
        const int64_t each = shares == 1 ? n : ((n + shares - 1) / shares + grain - 1) / grain * grain;
        if (const int64_t begin = share * each; begin < n)
            task(begin, std::min(each, n - begin));
    });
}

#endif
