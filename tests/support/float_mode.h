/* Reading and setting the thread's floating-point mode: the control bits of MXCSR or FPCR. UP and DOWN
 * together round toward zero. */
#ifndef TESTS_SUPPORT_FLOAT_MODE_H
#define TESTS_SUPPORT_FLOAT_MODE_H

#include <stdint.h>

#ifdef __x86_64__
#include <xmmintrin.h>

enum { USUAL = 0x1f80, DOWN = 1 << 13, UP = 1 << 14, FLUSH_RESULTS = 1 << 15, FLUSH_INPUTS = 1 << 6 };
enum { TRAPPING = 0x1000 }; /* a whole mode, in which every exception traps but an inexact result */

static inline unsigned get_mode(void) { return _mm_getcsr() & ~0x3fU; }
static inline void set_mode(unsigned mode) { _mm_setcsr(mode); }
#else
enum { USUAL = 0, DOWN = 1 << 23, UP = 1 << 22, FLUSH_RESULTS = 1 << 24, FLUSH_INPUTS = FLUSH_RESULTS };
enum { TRAPPING = 1 << 25 }; /* Few Arm CPUs can trap, so this mode has the default NaN instead. */

static inline unsigned get_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return (unsigned)mode;
}

static inline void set_mode(unsigned mode) { __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode)); }
#endif

#endif
