#include "fiber.h"

#include "sanitizer.h"

/* Pushes the callee-saved registers, saves the stack pointer in *from, and pops the same frame from `to`. */
extern "C" void emulator_switch_stacks(void **from, void *to);

#if defined(__x86_64__)
/* Six registers, the return address, and a null one above it that aligns the stack and ends backtraces. */
constexpr int frame_words = 8, return_address_word = 6;
asm(R"(
    .pushsection .text
    .globl emulator_switch_stacks
emulator_switch_stacks:
    .irp saved, rbp, rbx, r12, r13, r14, r15
    push %\saved
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp saved, r15, r14, r13, r12, rbx, rbp
    pop %\saved
    .endr
    ret
    .popsection
)");
#elif defined(__aarch64__)
/* The return goes through x16, so that a new fiber starts with a null link register, which ends backtraces.
 */
constexpr int frame_words = 20, return_address_word = 1;
asm(R"(
    .pushsection .text
    .balign 4
    .globl emulator_switch_stacks
emulator_switch_stacks:
    .irp pair, "d14, d15", "d12, d13", "d10, d11", "d8, d9", "x27, x28", "x25, x26", "x23, x24", "x21, x22", "x19, x20", "x29, x30"
    stp \pair, [sp, -16]!
    .endr
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    .irp pair, "x29, x16", "x19, x20", "x21, x22", "x23, x24", "x25, x26", "x27, x28", "d8, d9", "d10, d11", "d12, d13", "d14, d15"
    ldp \pair, [sp], 16
    .endr
    mov x30, xzr
    ret x16
    .popsection
)");
#else
#error "the CUDA emulator's fibers need x86-64 or aarch64"
#endif

/* Fake stacks would not follow the fibers, and a leak check after each forked test takes longer than the
 * test. */
extern "C" const char *__asan_default_options() // NOLINT(bugprone-reserved-identifier)
{
    return "detect_stack_use_after_return=0:detect_leaks=0";
}

namespace emulator
{

static Fiber *leaving, *entering;

/* This is also how the bounds of the host's stack become known, in time for the switch back to it. */
static void finish_switch()
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(nullptr, &leaving->stack, &leaving->stack_bytes);
}

static void start_fiber()
{
    finish_switch();
    entering->body();
}

Fiber make_fiber(void (*body)(), char *stack, size_t stack_bytes)
{
    void **frame = reinterpret_cast<void **>(stack + stack_bytes) - frame_words;
    for (int i = 0; i < frame_words; i++)
        frame[i] = i == return_address_word ? reinterpret_cast<void *>(start_fiber) : nullptr;
    return {frame, stack, stack_bytes, body};
}

void switch_fiber(Fiber &from, Fiber &to)
{
    leaving = &from;
    entering = &to;
    void *fake_stack;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
    emulator_switch_stacks(&from.stack_pointer, to.stack_pointer);
    finish_switch();
}

} // namespace emulator
