/* Defining suites, and running them by name. A suite registers itself, so no list names them all. */
#ifndef TESTS_SUPPORT_SUITES_H
#define TESTS_SUPPORT_SUITES_H

#include <check.h>

/* When tests/run runs a suite. */
typedef enum suite_schedule {
    RUN_ONCE,         /* on the default tier; a device suite, once on each device */
    RUN_ON_EACH_TIER, /* of the CPU, natively or emulated */
    RUN_IF_NATIVE     /* on each native tier; a device suite, on a real GPU. For large suites. */
} suite_schedule;

typedef struct named_suite {
    const char *name;
    suite_schedule schedule;
    void (*add)(TCase *tests);
    struct named_suite *next;
} named_suite;

/* Stands before the body of a function that adds the suite's tests to `tests`. */
#define SUITE(suite_name, suite_schedule)                                                                    \
    static void add_##suite_name(TCase *tests);                                                              \
    __attribute__((constructor)) static void register_##suite_name(void)                                     \
    {                                                                                                        \
        static named_suite suite = {                                                                         \
            .name = #suite_name, .schedule = (suite_schedule), .add = add_##suite_name};                     \
        register_suite(&suite);                                                                              \
    }                                                                                                        \
    static void add_##suite_name(TCase *tests)

void register_suite(named_suite *suite);

/* Check's tcase_add_*test() macros all call _tcase_add_test(). This replacement leaves out every test but the
 * one that KERN_TEST names, if that variable is set. */
void add_test_if_selected(TCase *tests, const TTest *test, int signal, int exit_status, int first, int end);
#define _tcase_add_test add_test_if_selected /* NOLINT(bugprone-reserved-identifier) */

/* The program's suites, in the order of their names. */
const named_suite *first_suite(void);

/* Prints a line for each suite, with its name and its schedule: "once", "each-tier" or "if-native". */
void print_schedules(void);

/* Runs the suites that have these names, each test between `set_up` and `clean_up`. Prints the failures and
 * the totals, and returns the program's exit status. */
int run_suites(const char *const *names, int name_count, SFun set_up, SFun clean_up);

#endif
