#include "suites.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static named_suite *suites;

void register_suite(named_suite *suite)
{
    named_suite **place = &suites;
    while (*place && strcmp((*place)->name, suite->name) < 0)
        place = &(*place)->next;
    if (*place && strcmp((*place)->name, suite->name) == 0) {
        fprintf(stderr, "two suites are named '%s'\n", suite->name);
        exit(2);
    }
    suite->next = *place;
    *place = suite;
}

#undef _tcase_add_test
void add_test_if_selected(TCase *tests, const TTest *test, int signal, int exit_status, int first, int end)
{
    const char *selected = getenv("KERN_TEST");
    if (!selected || strcmp(selected, test->name) == 0)
        _tcase_add_test(tests, test, signal, exit_status, first, end);
}

const named_suite *first_suite(void) { return suites; }

void print_schedules(void)
{
    static const char *const words[] = {
        [RUN_ONCE] = "once", [RUN_ON_EACH_TIER] = "each-tier", [RUN_IF_NATIVE] = "if-native"};
    for (const named_suite *suite = suites; suite; suite = suite->next)
        printf("%s %s\n", suite->name, words[suite->schedule]);
}

static const named_suite *find_suite(const char *name)
{
    for (const named_suite *suite = suites; suite; suite = suite->next)
        if (strcmp(name, suite->name) == 0)
            return suite;
    fprintf(stderr, "there is no suite named '%s'\n", name);
    exit(2);
}

/* LeakSanitizer's search of memory at exit takes longer than most tests do. A test that has freed as many
 * bytes as it allocated has leaked none, so its process leaves the search out. */
// NOLINTBEGIN(bugprone-reserved-identifier): the names are the sanitizers'
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));
int __lsan_is_turned_off(void);

static bool has_freed_everything;

int __lsan_is_turned_off(void) { return has_freed_everything; }
// NOLINTEND(bugprone-reserved-identifier)

static size_t bytes_before_test;
static pid_t runner_process;

static void count_bytes_before(void) { bytes_before_test = __sanitizer_get_current_allocated_bytes(); }

/* With CK_FORK=no, one test does not speak for the process. */
static void count_bytes_after(void)
{
    has_freed_everything =
        getpid() != runner_process && __sanitizer_get_current_allocated_bytes() == bytes_before_test;
}

int run_suites(const char *const *names, int name_count, SFun set_up, SFun clean_up)
{
    runner_process = getpid();
    SRunner *runner = srunner_create(NULL);
    for (int i = 0; i < name_count; i++) {
        TCase *tests = tcase_create(names[i]);
        tcase_set_timeout(tests, 600); /* for hangs only */
        /* Check sets fixtures up in this order, and tears them down in reverse. */
        if (__sanitizer_get_current_allocated_bytes)
            tcase_add_checked_fixture(tests, count_bytes_before, count_bytes_after);
        tcase_add_checked_fixture(tests, set_up, clean_up);
        find_suite(names[i])->add(tests);
        Suite *suite = suite_create(names[i]);
        suite_add_tcase(suite, tests);
        srunner_add_suite(runner, suite);
    }
    srunner_run_all(runner, CK_SILENT);

    int run = srunner_ntests_run(runner), failed = srunner_ntests_failed(runner);
    if (failed > 0)
        srunner_print(runner, CK_NORMAL);
    srunner_free(runner);
    printf("%d passed, %d failed\n", run - failed, failed);
    return failed > 0 || run == 0;
}
