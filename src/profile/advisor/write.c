/* A report as text, and as JSON. */
#include "entry/arguments.h"
#include "profile/advisor/report.h"

enum { JSON_VERSION = 1 };

static kerni_word duration_word(double seconds)
{
    static const struct unit {
        double least_seconds; /* that rounds to 1 in three digits */
        double per_second;
        char suffix[4];
    } units[] = {{.least_seconds = 0.9995, .per_second = 1, .suffix = " s"},
                 {.least_seconds = 0.9995e-3, .per_second = 1e3, .suffix = " ms"},
                 {.per_second = 1e6, .suffix = " us"}};
    const struct unit *unit = units;
    while (unit + 1 < units + KERNI_COUNT(units) && seconds < unit->least_seconds)
        unit++;
    kerni_word word = kerni_real_word(seconds * unit->per_second, seconds < 999 ? 3 : 6);
    memcpy(word.letters + strlen(word.letters), unit->suffix, sizeof unit->suffix);
    return word;
}

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void print_finding(kerni_text *text, int64_t number, const kerni_finding *f)
{
    const kern_finding *facts = &f->facts;
    kerni_print(text, "\n%" PRId64 ". %s on %s, %" PRId64 " time%s in %s\n   %s\n   %s\n", number,
                facts->pattern, kerni_device_word(facts->device).letters, facts->occurrences,
                plural(facts->occurrences), duration_word(facts->logged_seconds).letters, f->problem,
                f->advice);
    if (facts->verdict == KERN_VERDICT_NOT_MEASURED) {
        kerni_print(text, "   Not measured: %s.\n", f->reason);
        return;
    }
    kerni_print(text, "   Measured: %s as it is and %s as advised, %sx. ",
                duration_word(facts->seconds_as_is).letters, duration_word(facts->seconds_as_advised).letters,
                kerni_real_word(facts->speedup, 3).letters);
    if (facts->verdict == KERN_VERDICT_HELPS)
        kerni_print(text, "The run would save %s.\n", duration_word(facts->saved_seconds).letters);
    else
        kerni_print(text, "The advice does not help on this hardware.\n");
}

static void print_text(kerni_text *text, const kern_report *report)
{
    const kern_report_info *info = &report->info;
    kerni_print(text, "%" PRId64 " finding%s in %" PRId64 " call%s, which took %s", info->findings,
                plural(info->findings), info->calls, plural(info->calls),
                duration_word(info->logged_seconds).letters);
    if (info->dropped)
        kerni_print(text, "; %" PRId64 " more did not fit the log", info->dropped);
    kerni_print(text, ".\n%s", report->notes);
    for (int64_t i = 0; i < info->findings; i++)
        print_finding(text, i + 1, &report->findings[i]);
}

static void print_string_field(kerni_text *text, const char *name, const char *string)
{
    kerni_print(text, "      \"%s\": ", name);
    kerni_print_string(text, string, strlen(string));
    kerni_print(text, ",\n");
}

static void print_measurement(kerni_text *text, const kern_finding *facts, const char *name, double value)
{
    kerni_print(text, ",\n      \"%s\": %s", name,
                facts->verdict == KERN_VERDICT_NOT_MEASURED ? "null" : kerni_real_word(value, 6).letters);
}

static void print_json_finding(kerni_text *text, const kerni_finding *f)
{
    static const char verdicts[][16] = {[KERN_VERDICT_NOT_MEASURED] = "not_measured",
                                        [KERN_VERDICT_HELPS] = "helps",
                                        [KERN_VERDICT_DOES_NOT_HELP] = "does_not_help"};
    const kern_finding *facts = &f->facts;
    print_string_field(text, "pattern", facts->pattern);
    print_string_field(text, "device", kerni_device_word(facts->device).letters);
    print_string_field(text, "problem", f->problem);
    print_string_field(text, "advice", f->advice);
    print_string_field(text, "verdict", verdicts[facts->verdict]);
    print_string_field(text, "reason", f->reason);
    kerni_print(text, "      \"occurrences\": %" PRId64 ",\n      \"logged_seconds\": %s", facts->occurrences,
                kerni_real_word(facts->logged_seconds, 6).letters);
    print_measurement(text, facts, "seconds_as_is", facts->seconds_as_is);
    print_measurement(text, facts, "seconds_as_advised", facts->seconds_as_advised);
    print_measurement(text, facts, "speedup", facts->speedup);
    print_measurement(text, facts, "saved_seconds", facts->saved_seconds);
}

static void print_json(kerni_text *text, const kern_report *report)
{
    const kern_report_info *info = &report->info;
    kerni_print(
        text,
        "{\n  \"format\": \"kern-advice\",\n  \"version\": %d,\n  \"kern\": \"%s\",\n  \"calls\": %" PRId64
        ",\n  \"dropped\": %" PRId64 ",\n  \"logged_seconds\": %s,\n  \"notes\": [",
        JSON_VERSION, kern_version(), info->calls, info->dropped,
        kerni_real_word(info->logged_seconds, 6).letters);
    for (const char *line = report->notes, *end; (end = strchr(line, '\n')); line = end + 1) {
        kerni_print(text, "%s", line == report->notes ? "" : ", ");
        kerni_print_string(text, line, (size_t)(end - line));
    }
    kerni_print(text, "],\n  \"findings\": [");
    for (int64_t i = 0; i < info->findings; i++) {
        kerni_print(text, "%s\n    {\n", i ? "," : "");
        print_json_finding(text, &report->findings[i]);
        kerni_print(text, "\n    }");
    }
    kerni_print(text, "\n  ]\n}\n");
}

KERNI_COLD kern_status kern_report_write(const kern_report *report, kern_report_format format,
                                         kern_writer *write, void *sink)
{
    KERNI_REQUIRE(report && write, "%s must not be NULL", report ? "write" : "report");
    KERNI_REQUIRE_ENUM("format", format, KERN_REPORT_JSON);
    kerni_text text = {.write = write, .sink = sink};
    (format == KERN_REPORT_TEXT ? print_text : print_json)(&text, report);
    return kerni_finish_text(&text);
}
