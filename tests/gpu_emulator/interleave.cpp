#include "interleave.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "memory.h"
#include "overlap.h"
#include "races.h"
#include "report.h"

namespace emulator
{
namespace
{

/* All that one piece can leave for the next: memory, and the race checker's knowledge of what was written. */
class State
{
    struct Region {
        char *begin;
        size_t bytes;
    };
    std::vector<Region> regions;

  public:
    using Snapshot = std::vector<std::string>;

    State()
    {
        for (const Allocation *allocation : reachable_allocations()) {
            regions.push_back({allocation->begin, allocation->bytes});
            if (auto *flags = reinterpret_cast<char *>(races::written_flags(*allocation)))
                regions.push_back({flags, allocation->bytes});
        }
    }

    void save(Snapshot &to) const
    {
        to.resize(regions.size());
        for (size_t r = 0; r < regions.size(); r++)
            to[r].assign(regions[r].begin, regions[r].bytes);
    }

    void restore(const Snapshot &from) const
    {
        for (size_t r = 0; r < regions.size(); r++)
            memcpy(regions[r].begin, from[r].data(), regions[r].bytes);
    }

    void require_equal(const Snapshot &other, size_t i, size_t j) const
    {
        for (size_t r = 0; r < regions.size(); r++) {
            auto [begin, bytes] = regions[r];
            if (other[r] != std::string_view(begin, bytes))
                fail("the order of piece %zu of the first stream and piece %zu of the second changes byte "
                     "%td of "
                     "an allocation of %zu",
                     i, j, std::mismatch(begin, begin + bytes, other[r].begin()).first - begin, bytes);
        }
    }
};

struct Point {
    double paths; /* that lead to it: 0 if the waits rule it out */
    State::Snapshot memory;
};

/* Any one order will do, since pieces that share no byte cannot change what each other touch. */
void require_no_overlap(const std::vector<Piece> (&streams)[2])
{
    size_t done[2] = {};
    while (done[0] < streams[0].size() || done[1] < streams[1].size()) {
        int s = done[0] == streams[0].size() || streams[0][done[0]].awaited > done[1];
        const Piece &piece = streams[s][done[s]++];
        overlap::begin_piece(s, done[s], piece.awaited);
        piece.run();
    }
    overlap::end();
}

} // namespace

double interleave(const std::vector<Piece> (&streams)[2])
{
    const auto &[first, second] = streams;
    const State state;
    /* When (i, j) is due, `row` holds (i, 0) to (i, j - 1), and then the rest of row i - 1. */
    std::vector<Point> row(second.size() + 1);
    row[0].paths = 1;
    state.save(row[0].memory);
    require_no_overlap(streams);

    for (size_t i = 0; i <= first.size(); i++) {
        for (size_t j = i == 0; j <= second.size(); j++) {
            Point &point = row[j];
            if (point.paths > 0 && first[i - 1].awaited <= j) {
                state.restore(point.memory);
                first[i - 1].run();
                state.save(point.memory);
            } else {
                point.paths = 0;
            }
            if (j > 0 && row[j - 1].paths > 0 && second[j - 1].awaited <= i) {
                state.restore(row[j - 1].memory);
                second[j - 1].run();
                if (point.paths > 0)
                    state.require_equal(point.memory, i, j);
                else
                    state.save(point.memory);
                point.paths += row[j - 1].paths;
            }
        }
    }
    return row.back().paths;
}

} // namespace emulator
