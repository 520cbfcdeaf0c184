/* Running suites by name. */
#include <stdio.h>

#include "support.h"

static const named_suite *find_suite(const named_suite *suites, int count, const char *name)
{
    for (int i = 0; i < count; i++)
        if (strcmp(name, suites[i].name) == 0)
            return &suites[i];
    fprintf(stderr, "there is no suite named '%s'\n", name);
    exit(2);
}

int run_suites(const named_suite *suites, int suite_count, const char *const *names, int name_count,
               SFun set_up, SFun clean_up)
{
    SRunner *runner = srunner_create(NULL);
    for (int i = 0; i < name_count; i++) {
        TCase *tests = tcase_create(names[i]);
        tcase_set_timeout(tests, 600); /* for hangs only */
        tcase_add_checked_fixture(tests, set_up, clean_up);
        find_suite(suites, suite_count, names[i])->add(tests);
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
