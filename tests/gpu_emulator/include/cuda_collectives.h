/* The intrinsics through which CUDA threads work together: barriers, shuffles, votes, atomics and fences. */
#ifndef KERN_EMULATOR_CUDA_COLLECTIVES_H
#define KERN_EMULATOR_CUDA_COLLECTIVES_H

#include <type_traits>

#include "emulator.h"

namespace emulator
{

/* A parameter of this type converts its argument, and leaves T to be deduced from the others. */
template <class T> using Same = std::enable_if_t<true, T>;

template <class T> T shuffle_as(Shuffle kind, Mask mask, T value, int operand, int width)
{
    static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    uint64_t result = shuffle(kind, mask, __builtin_bit_cast(Bits, value), operand, width);
    return __builtin_bit_cast(T, static_cast<Bits>(result));
}

/* Threads take turns only at barriers, shuffles and votes, so a plain update is indivisible. */
template <class T, class Update>
__attribute__((no_sanitize_thread)) T update_atomically(T *word, Update update)
{
    note_atomic(word, sizeof(T));
    T old = *word;
    *word = update(old);
    return old;
}

} // namespace emulator

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's

inline void __syncthreads(const char *file = __builtin_FILE(), int line = __builtin_LINE())
{
    emulator::block_barrier(file, line, false);
}

inline int __syncthreads_or(int vote, const char *file = __builtin_FILE(), int line = __builtin_LINE())
{
    return emulator::block_barrier(file, line, vote);
}

inline void __syncwarp(emulator::Mask mask = emulator::all_lanes) { emulator::warp_barrier(mask); }
inline void __threadfence() { emulator::note_fence(); }
inline void __threadfence_system() { emulator::note_fence(); }

inline emulator::Mask __ballot_sync(emulator::Mask mask, int vote) { return emulator::ballot(mask, vote); }
inline int __any_sync(emulator::Mask mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(emulator::Mask mask, int vote) { return __ballot_sync(mask, vote) == mask; }

template <class T> T __shfl_sync(emulator::Mask mask, T value, int lane, int width = emulator::warp_size)
{
    return emulator::shuffle_as(emulator::Shuffle::index, mask, value, lane, width);
}

template <class T>
T __shfl_up_sync(emulator::Mask mask, T value, int distance, int width = emulator::warp_size)
{
    return emulator::shuffle_as(emulator::Shuffle::up, mask, value, distance, width);
}

template <class T> T __shfl_xor_sync(emulator::Mask mask, T value, int flip, int width = emulator::warp_size)
{
    return emulator::shuffle_as(emulator::Shuffle::butterfly, mask, value, flip, width);
}

// NOLINTEND(bugprone-reserved-identifier)

/* Integers only: a sum of floats would depend on the schedule. */
template <class T> T atomicAdd(T *word, emulator::Same<T> value)
{
    return emulator::update_atomically(word, [=](T old) { return T(std::make_unsigned_t<T>(old) + value); });
}

template <class T> T atomicMin(T *word, emulator::Same<T> value)
{
    return emulator::update_atomically(word, [=](T old) { return value < old ? value : old; });
}

template <class T> T atomicMax(T *word, emulator::Same<T> value)
{
    return emulator::update_atomically(word, [=](T old) { return value > old ? value : old; });
}

template <class T> T atomicOr(T *word, emulator::Same<T> value)
{
    return emulator::update_atomically(word, [=](T old) { return old | value; });
}

template <class T> T atomicExch(T *word, emulator::Same<T> value)
{
    return emulator::update_atomically(word, [=](T) { return value; });
}

template <class T> T atomicCAS(T *word, emulator::Same<T> expected, emulator::Same<T> value)
{
    return emulator::update_atomically(word, [=](T old) { return old == expected ? value : old; });
}

#endif
