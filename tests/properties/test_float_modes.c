/* Every generator under other rounding modes, with subnormals flushed, and with traps. See docs/numerics.md.
 */
#include "generators.h"
#include "tests/support/float_mode.h"
#include "tests/support/support.h"

static const unsigned modes[] = {USUAL | UP,
                                 USUAL | DOWN | FLUSH_INPUTS,
                                 USUAL | UP | DOWN | FLUSH_RESULTS,
                                 USUAL | FLUSH_RESULTS | FLUSH_INPUTS,
                                 USUAL,
                                 TRAPPING};

/* Only kern's calls run in this mode, so that the generators make the same inputs in all modes. */
static unsigned mode_of_calls;

static void enter_mode(void) { set_mode(mode_of_calls); }

static bool leave_mode(const char *function, kern_status status)
{
    const unsigned left = get_mode();
    set_mode(USUAL);
    if (left != mode_of_calls || status != KERN_OK)
        ck_abort_msg("%s gave status %d, and left mode %#x as %#x: %s", function, status, mode_of_calls, left,
                     kern_last_error());
    return false;
}

/* A host's pool whose threads have a mode of their own, which they must get back. The pool itself is
 * the caller's code, and so runs in the caller's mode. */
static void run_in_mode(void *mode, int32_t count, kern_task *task, void *work)
{
    const unsigned found = get_mode();
    unsigned changed = 0;
    set_mode(*(const unsigned *)mode);
    for (int32_t i = 0; i < count; i++) {
        task(work, i);
        changed |= get_mode() ^ *(const unsigned *)mode;
    }
    set_mode(found);
    ck_assert_uint_eq(found, mode_of_calls);
    ck_assert_uint_eq(changed, 0);
}

static uint64_t run_round_in_mode(const generator *g, int round, kern_context *ctx)
{
    return run_round(g, round, (run_options){.ctx = ctx, .before = enter_mode, .after = leave_mode});
}

/* The pool is the host's or kern's by turns, and has the next mode of the list. */
START_TEST(results_depend_on_no_threads_mode)
{
    unsigned other = modes[(_i + 1) % COUNT(modes)];
    const kern_cpu_options options = {
        .size = sizeof options, .threads = 3, .parallel_for = _i % 2 ? run_in_mode : NULL, .pool = &other};
    kern_context *ctx = NULL;
    set_mode(other);
    const kern_status status = kern_cpu_context_create(&options, &ctx);
    set_mode(USUAL);
    ASSERT_OK(status);

    mode_of_calls = modes[_i];
    for (int i = 0; generator_at(i); i++) {
        const generator *g = generator_at(i);
        for (int round = 0; round < g->rounds; round = next_sampled_round(g, round)) {
            const uint64_t usual = run_round(g, round, (run_options){0});
            ck_assert_msg(run_round_in_mode(g, round, NULL) == usual, "%s depends on the caller's mode",
                          g->name);
            if (round == g->rounds - 1 && g->large_rounds > 0)
                ck_assert_msg(run_round_in_mode(g, round, ctx) == usual, "%s depends on its threads' mode",
                              g->name);
        }
    }
    kern_context_destroy(ctx);
}
END_TEST

/* With inputs flushed, a comparison takes a subnormal for 0, which here would mean the default. */
START_TEST(an_observer_keeps_a_subnormal_option)
{
    const kern_observer_options options = {
        .size = sizeof options, .kind = KERN_OBSERVER_MOVING_AVERAGE, .averaging_constant = 0x1p-140F};
    kern_observer *observer = NULL;
    kern_observer_info info = {.size = sizeof info};
    set_mode(USUAL | FLUSH_INPUTS);
    const kern_status status = kern_observer_create(NULL, &options, &observer);
    set_mode(USUAL);
    ASSERT_OK(status);
    ASSERT_OK(kern_observer_describe(NULL, observer, &info));
    ck_assert(info.averaging_constant == options.averaging_constant);
    kern_observer_destroy(NULL, observer);
}
END_TEST

SUITE(float_modes, RUN_ONCE)
{
    tcase_add_test(tests, an_observer_keeps_a_subnormal_option);
    tcase_add_loop_test(tests, results_depend_on_no_threads_mode, 0, COUNT(modes));
}
