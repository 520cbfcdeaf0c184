/* The ways in which device code uses memory. */
#ifndef KERN_EMULATOR_ACCESS_H
#define KERN_EMULATOR_ACCESS_H

namespace emulator
{

/* Volatile accesses count as atomic, as in PTX. */
enum class Access { read, write, atomic_read, atomic_write };

inline bool writes(Access access) { return access == Access::write || access == Access::atomic_write; }
inline bool is_atomic(Access access) { return access >= Access::atomic_read; }

} // namespace emulator

#endif
