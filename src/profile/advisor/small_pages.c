/* Lookups on the CPU in tables with more pages than its TLB has entries. */
#include "profile/advisor/lookups.h"
#include "profile/advisor/report.h"

enum { LARGE_TABLE = 16 << 20 };

static bool is_large(const kern_rows *table, int32_t device, kern_report *report)
{
    (void)report;
    return device == KERNI_CPU && kerni_bytes_of(table) >= LARGE_TABLE;
}

static bool is_on_small_pages(const kern_rows *table, int32_t device, kern_report *report)
{
    if (!is_large(table, device, report))
        return false;
    const int64_t extent =
        kerni_bytes_of(table) - table->stride_bytes + kern_row_bytes(table->format, table->dim);
    const kerni_pages pages = kerni_pages_of(&report->pages, table->data, extent);
    if (pages == KERNI_PAGES_UNKNOWN)
        kerni_note(report, "The page size of a large table is unknown: it was freed before this report, or "
                           "the system does not tell.");
    return pages == KERNI_PAGES_SMALL;
}

static bool match(kerni_calls calls, kerni_match *m) { return kerni_match_tables(calls[0], is_large, m); }

static bool advise(kerni_finding *f, kern_report *report)
{
    if (!kerni_choose_tables(f, is_on_small_pages, report))
        return false;
    kerni_say(f->problem,
              "Lookups read %s on small pages, in %" PRId64 " table%s such as the one at 0x%" PRIxPTR ".",
              kerni_bytes_word(f->table_bytes).letters, f->table_count, f->table_count > 1 ? "s" : "",
              (uintptr_t)f->table.data);
    kerni_say(f->advice, "Keep tables in memory from kern_alloc_table(), which asks Linux for huge pages.");
    return true;
}

static void prepare(kerni_trial *trial, const kerni_finding *f, void *state)
{
    kerni_lookups *l = state;
    kerni_prepare_both_tables(trial, f, l);
    l->tables[KERNI_AS_IS].rows.data =
        kerni_trial_memory(trial, KERNI_ON_SMALL_PAGES, kerni_bytes_of(&l->tables[KERNI_AS_IS].rows));
    l->tables[KERNI_AS_ADVISED].rows.data =
        kerni_trial_memory(trial, KERNI_ON_DEVICE, kerni_bytes_of(&l->tables[KERNI_AS_ADVISED].rows));
}

const kerni_pattern kerni_small_pages = {
    .name = "small_pages",
    .match = match,
    .advise = advise,
    .state_bytes = sizeof(kerni_lookups),
    .prepare = prepare,
    .run = kerni_run_either_tables,
};
