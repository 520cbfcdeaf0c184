#include "suites.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

int run_suites(const char *const *names, int name_count, SFun set_up, SFun clean_up)
{
    SRunner *runner = srunner_create(NULL);
    for (int i = 0; i < name_count; i++) {
        TCase *tests = tcase_create(names[i]);
        tcase_set_timeout(tests, 600); /* for hangs only */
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
