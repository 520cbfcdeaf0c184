/* Measuring findings, and writing them. The example needs KERN_EXAMPLES, which tests/run sets. */
#include <jansson.h>
#include <stdio.h>

#include "advice.h"
#include "profile/log/text.h"

static allocation_counts allocations;
static kern_context *ctx;
static kern_report *report;
static float values[4096], out[4096];

/* A report with three findings, whose log is gone. */
static void make_mistakes(void)
{
    ctx = counting_context(&allocations);
    kern_log *log = start_log(ctx, 6000);
    const kern_weights_options halves = {.size = sizeof halves, .packed_type = KERN_F16};
    const int32_t indices[] = {0, 1};
    for (int i = 0; i < 4; i++) {
        kern_weights *weights;
        const int64_t width = i < 3 ? 64 : 5;
        ASSERT_OK(kern_weights_pack(ctx, KERN_F32, values, width, width, 0, &halves, &weights));
        ASSERT_OK(kern_linear(ctx, weights, 2, KERN_F32, values, 0, KERN_F32, out, 0, NULL));
        kern_weights_destroy(ctx, weights);
    }
    for (int t = 0; t < 3; t++)
        ASSERT_OK(kern_embedding_bag(ctx, &(kern_rows){KERN_ROW_F32, values + t, 500, 8, 0}, KERN_POOL_SUM,
                                     KERN_I32, indices, 2, NULL, 2, out));
    for (int i = 0; i < 200; i++) /* to fill the log */
        ASSERT_OK(kern_synchronize(ctx));
    report = report_on(ctx, log);
    ck_assert_int_eq(report_info(report).findings, 3);
}

enum { SMALL_BUDGET = 4096 }; /* too little for the repeated packing alone */

static void clean_up(void)
{
    kern_report_destroy(report);
    kern_context_destroy(ctx);
    ck_assert_int_eq(allocations.live, 0);
}

static int count_unmeasured(const char *reason)
{
    int count = 0;
    for (int64_t i = 0; i < report_info(report).findings; i++)
        count += finding_at(report, i).verdict == KERN_VERDICT_NOT_MEASURED &&
                 strstr(finding_at(report, i).reason, reason);
    return count;
}

static char *write_report(kern_report_format format)
{
    char *text = NULL;
    ASSERT_OK(kern_report_write(report, format, append_text, &text));
    return text;
}

START_TEST(measuring_is_on_request_and_unlogged)
{
    ck_assert_int_eq(count_unmeasured("not asked for"), 3);
    ck_assert(finding_at(report, 0).logged_seconds >= finding_at(report, 1).logged_seconds);
    kern_log *log = start_log(ctx, 0);
    measure_report(ctx, report, 0);
    ck_assert_int_eq(count_unmeasured(""), 0);
    ck_assert_int_eq(log_info(log).calls, 0);
    ASSERT_OK(kern_synchronize(ctx));
    ck_assert_int_eq(log_info(log).calls, 1);
    kern_log_destroy(log);
}
END_TEST

START_TEST(a_finding_over_budget_waits_for_a_larger_one)
{
    ASSERT_OK(
        kern_report_measure(ctx, report, &(kern_measure_options){sizeof(kern_measure_options), 1e-9, 0}));
    ck_assert_int_eq(count_unmeasured("the time budget ran out"), 3);
    const int before = allocations.calls;
    measure_report(ctx, report, 16);
    ck_assert_int_eq(count_unmeasured("the memory budget is 16 B"), 3);
    ck_assert_int_eq(allocations.calls, before);

    measure_report(ctx, report, SMALL_BUDGET);
    ASSERT_HAS(finding_of(report, "repeated_packing").reason, "the memory budget is 4 KiB");
    const double measured_once = finding_of(report, "unaligned_layer").speedup;
    measure_report(NULL, report, 0);
    ck_assert_int_eq(count_unmeasured(""), 0);
    ck_assert(measured_once > 0 && finding_of(report, "unaligned_layer").speedup == measured_once);
}
END_TEST

/* Each try measures what is left, so its first allocations are those of the next finding. */
START_TEST(a_failed_allocation_is_a_reason)
{
    int failures = 0;
    measure_report(ctx, report, 16);
    for (int nth = 1; count_unmeasured("") > 0; nth++) {
        allocations.fail_at = allocations.calls + nth;
        measure_report(ctx, report, 0);
        ck_assert_int_eq(count_unmeasured("could not allocate"), count_unmeasured(""));
        failures += count_unmeasured("");
    }
    ck_assert_int_gt(failures, 2);
}
END_TEST

START_TEST(the_text_tells_each_finding)
{
    measure_report(ctx, report, SMALL_BUDGET);
    char *text = write_report(KERN_REPORT_TEXT);
    ASSERT_HAS(text, "3 findings in ");
    ASSERT_HAS(text, " more did not fit the log.\nThe log was full.");
    ASSERT_HAS(text, ". repeated_packing on cpu, 3 times in ");
    ASSERT_HAS(text, "Not measured: it needs ");
    for (int i = 0; i < 3; i++) {
        const kern_finding f = finding_at(report, i);
        ASSERT_HAS(text, f.problem);
        ASSERT_HAS(text, f.advice);
        ASSERT_HAS(text, f.verdict == KERN_VERDICT_HELPS ? "The run would save "
                         : f.verdict                     ? "does not help on this hardware"
                                                         : f.reason);
    }
    free(text);
}
END_TEST

static void assert_has_fields_of(json_t *old, json_t *now)
{
    const char *name;
    json_t *value;
    json_object_foreach (old, name, value) {
        const json_t *found = json_object_get(now, name);
        ck_assert_msg(found && (json_is_number(value) ? json_is_number(found)
                                                      : json_typeof(found) == json_typeof(value)),
                      "%s is missing, or of another type", name);
    }
}

static json_t *finding_in(json_t *document, const char *pattern)
{
    json_t *findings = json_object_get(document, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++)
        if (strcmp(json_string_value(json_object_get(json_array_get(findings, i), "pattern")), pattern) == 0)
            return json_array_get(findings, i);
    ck_abort_msg("no finding of %s", pattern);
    return NULL;
}

static void assert_near(json_t *object, const char *name, double expected)
{
    ck_assert_msg(fabs(json_number_value(json_object_get(object, name)) - expected) <= 1e-5 * expected,
                  "%s differs", name);
}

START_TEST(the_json_keeps_the_fields_of_version_1)
{
    static const char *const verdicts[] = {"not_measured", "helps", "does_not_help"};
    measure_report(ctx, report, SMALL_BUDGET);
    char *text = write_report(KERN_REPORT_JSON);
    json_t *now = json_loads(text, JSON_REJECT_DUPLICATES, NULL),
           *old = json_load_file("tests/fixtures/advice-v1.json", 0, NULL);
    ck_assert(now && old);
    assert_has_fields_of(old, now);
    for (int i = 0; i < 3; i++) {
        const char *name = (const char *[]){"format", "version", "notes"}[i];
        ck_assert_msg(json_equal(json_object_get(old, name), json_object_get(now, name)), "%s differs", name);
    }
    assert_near(now, "calls", (double)report_info(report).calls);
    assert_near(now, "dropped", (double)report_info(report).dropped);
    assert_near(now, "logged_seconds", report_info(report).logged_seconds);
    for (int i = 0; i < 3; i++) {
        const kern_finding f = finding_at(report, i);
        json_t *written = json_array_get(json_object_get(now, "findings"), i);
        ck_assert_ptr_eq(written, finding_in(now, f.pattern));
        assert_has_fields_of(finding_in(old, f.pattern), written);
        ck_assert_str_eq(json_string_value(json_object_get(written, "advice")), f.advice);
        ck_assert_str_eq(json_string_value(json_object_get(written, "verdict")), verdicts[f.verdict]);
        assert_near(written, "occurrences", (double)f.occurrences);
        assert_near(written, "seconds_as_is", f.seconds_as_is);
        assert_near(written, "seconds_as_advised", f.seconds_as_advised);
        assert_near(written, "speedup", f.speedup);
        assert_near(written, "saved_seconds", f.saved_seconds);
    }
    json_decref(now);
    json_decref(old);
    free(text);
}
END_TEST

/* A reason may quote a path or a driver's message. */
START_TEST(any_bytes_make_a_json_string)
{
    static const char reason[] = "\"C:\\%s\"\n\t\x7f\xff";
    char *written = NULL;
    kerni_text text = {.write = append_text, .sink = &written};
    kerni_print_string(&text, reason, strlen(reason));
    ASSERT_OK(kerni_finish_text(&text));
    json_t *string = json_loads(written, JSON_DECODE_ANY, NULL);
    ck_assert_pstr_eq(json_string_value(string), "\"C:\\%s\"\n\t\x7f\u00ff");
    json_decref(string);
    free(written);
}
END_TEST

START_TEST(an_empty_log_gives_an_empty_report)
{
    kern_report_destroy(report);
    report = report_on(ctx, start_log(ctx, 0));
    measure_report(ctx, report, 0);
    char *text = write_report(KERN_REPORT_JSON);
    json_t *document = json_loads(text, 0, NULL), *findings = json_object_get(document, "findings");
    ck_assert(json_is_array(findings) && json_array_size(findings) == 0 && !*report_info(report).notes);
    json_decref(document);
    free(text);
}
END_TEST

START_TEST(bad_arguments_get_a_status)
{
#define ASSERT_INVALID(call, words) ASSERT_FAILS(KERN_INVALID_ARGUMENT, call, words)
    kern_log *log = start_log(ctx, 0);
    kern_finding f = {.size = sizeof f};
    ASSERT_INVALID(kern_report_create(NULL, &report), "log must");
    ASSERT_INVALID(kern_report_create(log, NULL), "report must");
    ASSERT_INVALID(kern_report_measure(ctx, NULL, NULL), "report must");
    const kern_measure_options bad[] = {
        {sizeof *bad, -1, 0}, {sizeof *bad, NAN, 0}, {sizeof *bad, 0, -1}, {0, 0, 0}};
    for (int i = 0; i < COUNT(bad); i++)
        ASSERT_INVALID(kern_report_measure(ctx, report, &bad[i]), "options->");
    ASSERT_INVALID(kern_report_describe(NULL, &(kern_report_info){0}), "report must");
    ASSERT_INVALID(kern_report_describe(report, NULL), "info must");
    ASSERT_INVALID(kern_report_describe_finding(NULL, 0, &f), "report must");
    ASSERT_INVALID(kern_report_describe_finding(report, 0, NULL), "finding must");
    ASSERT_INVALID(kern_report_describe_finding(report, -1, &f), "index is -1");
    ASSERT_INVALID(kern_report_describe_finding(report, 3, &f), "has 3 findings");
    ASSERT_INVALID(kern_report_describe_finding(report, 0, &(kern_finding){0}), "finding->size");
    ASSERT_INVALID(kern_report_write(NULL, KERN_REPORT_TEXT, append_text, NULL), "report must");
    ASSERT_INVALID(kern_report_write(report, KERN_REPORT_TEXT, NULL, NULL), "write must");
    ASSERT_INVALID(kern_report_write(report, (kern_report_format)2, append_text, NULL), "format is unknown");
    ck_assert_ptr_null(f.pattern);
    kern_report_destroy(NULL);
    kern_log_destroy(log);
}
END_TEST

START_TEST(the_example_finds_its_mistakes)
{
    static const char *const patterns[] = {"repeated_packing", "unaligned_layer", "range_then_quantize",
                                           "lookup_loop",      "small_pages",     "straddling_rows"};
    char printed[8192] = "", line[64];
    FILE *example = popen("$RUNNER \"$KERN_EXAMPLES/advise\" 3", "r");
    ck_assert(example && fread(printed, 1, sizeof printed - 1, example) > 0 && pclose(example) == 0);
    ASSERT_HAS(printed, " findings in ");
    for (int i = 0; i < COUNT(patterns); i++) {
        snprintf(line, sizeof line, ". %s on cpu", patterns[i]);
        ASSERT_HAS(printed, line);
        ASSERT_HAS(strstr(printed, "With the advice taken"), patterns[i]);
    }
}
END_TEST

SUITE(report, RUN_ONCE)
{
    tcase_add_checked_fixture(tests, make_mistakes, clean_up);
    tcase_add_test(tests, measuring_is_on_request_and_unlogged);
    tcase_add_test(tests, a_finding_over_budget_waits_for_a_larger_one);
    tcase_add_test(tests, a_failed_allocation_is_a_reason);
    tcase_add_test(tests, the_text_tells_each_finding);
    tcase_add_test(tests, the_json_keeps_the_fields_of_version_1);
    tcase_add_test(tests, any_bytes_make_a_json_string);
    tcase_add_test(tests, an_empty_log_gives_an_empty_report);
    tcase_add_test(tests, bad_arguments_get_a_status);
    tcase_add_test(tests, the_example_finds_its_mistakes);
}
