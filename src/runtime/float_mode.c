/* Changing the thread's floating-point mode. The flags that record exceptions stay as they are. */
#include "runtime/float_mode.h"

static _Thread_local kerni_float_mode replaced;

static void set_mode(kerni_float_mode mode)
{
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(((unsigned)mode ^ KERNI_MXCSR_DEFAULT) |
                           (__builtin_ia32_stmxcsr() & KERNI_MXCSR_FLAGS));
#else
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#endif
#ifdef __MINGW32__
    uint16_t x87;
    __asm__ volatile("fnstcw %0" : "=m"(x87));
    x87 = (uint16_t)((x87 & ~KERNI_X87_ROUNDING) | mode >> 32);
    __asm__ volatile("fldcw %0" : : "m"(x87));
#endif
}

kerni_float_mode kerni_enter_default_mode(void)
{
    replaced = kerni_get_float_mode();
    set_mode(0);
    return replaced;
}

void kerni_leave_default_mode(kerni_float_mode callers)
{
    set_mode(callers);
    replaced = 0;
}

kerni_float_mode kerni_replaced_float_mode(void) { return replaced; }
