/* The thread's floating-point mode, which controls rounding, subnormals and traps. kern computes in the
 * default mode, whatever its caller's is: linking a program with -ffast-math is enough to change that. */
#ifndef KERNI_RUNTIME_FLOAT_MODE_H
#define KERNI_RUNTIME_FLOAT_MODE_H

#include "runtime/base.h"

/* The control bits that differ from their defaults. So the default mode is 0. */
typedef uint64_t kerni_float_mode;

#ifdef __x86_64__
enum { KERNI_MXCSR_DEFAULT = 0x1f80, KERNI_MXCSR_FLAGS = 0x3f }; /* the flags only record exceptions */

/* MinGW's rintf() and its like run on the x87, whose bits for rounding are then the mode's upper half. */
enum { KERNI_X87_ROUNDING = 0xc00 };

static inline kerni_float_mode kerni_get_float_mode(void)
{
    uint16_t x87 = 0;
#ifdef __MINGW32__
    __asm__ volatile("fnstcw %0" : "=m"(x87));
#endif
    return (kerni_float_mode)(x87 & KERNI_X87_ROUNDING) << 32 |
           ((__builtin_ia32_stmxcsr() & ~KERNI_MXCSR_FLAGS) ^ KERNI_MXCSR_DEFAULT);
}
#else
static inline kerni_float_mode kerni_get_float_mode(void)
{
    kerni_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
#endif

/* Puts the thread in the default mode, and returns the mode for kerni_leave_default_mode() to restore. */
kerni_float_mode kerni_enter_default_mode(void);
void kerni_leave_default_mode(kerni_float_mode callers);

/* Between those two calls, the mode that the first one replaced. Otherwise 0. */
kerni_float_mode kerni_replaced_float_mode(void);

/* The first line of an entry point that computes with floats, with its name and its arguments. KERNI_LOG()
 * includes it. In another mode than the default, the function calls itself in the default. That call goes
 * through a volatile pointer, since a compiler would move inlined arithmetic across the change of mode. */
#define KERNI_IN_DEFAULT_MODE(function, ...)                                                                 \
    do {                                                                                                     \
        if (__builtin_expect(kerni_get_float_mode() != 0, 0)) {                                              \
            __typeof__(function) *const volatile again = function;                                           \
            const kerni_float_mode callers = kerni_enter_default_mode();                                     \
            const kern_status in_default_mode = again(__VA_ARGS__);                                          \
            kerni_leave_default_mode(callers);                                                               \
            return in_default_mode;                                                                          \
        }                                                                                                    \
    } while (0)

#endif
