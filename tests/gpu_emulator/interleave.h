/* Tries every interleaving of two streams' work, without running each.
 *
 * Point (i, j) of a lattice stands for i pieces of the first stream and j of the second, and an interleaving
 * is a path through it. If both ways into each point, by a piece of either stream, leave the same memory,
 * then by induction all paths do. That takes two runs a point. */
#ifndef KERN_EMULATOR_INTERLEAVE_H
#define KERN_EMULATOR_INTERLEAVE_H

#include <functional>
#include <vector>

namespace emulator
{

/* A launch, copy or fill, which waits for so many pieces of the other stream. */
struct Piece {
    std::function<void()> run;
    size_t awaited;
};

/* Leaves the work done on the open device, and returns the number of its interleavings. */
double interleave(const std::vector<Piece> (&streams)[2]);

} // namespace emulator

#endif
