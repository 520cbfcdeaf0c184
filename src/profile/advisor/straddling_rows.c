/* Rows that touch more cache lines than their length needs, because of their address or their stride. */
#include "profile/advisor/lookups.h"

enum { LARGE_TABLE = 2 << 20, GPU_SECTOR = 32 };
#define LEAST_WASTE 1.2 /* in lines touched over lines needed */

static int64_t line_on(int32_t device) { return device == KERNI_CPU ? KERNI_LINE : GPU_SECTOR; }

/* The average number of lines that a row touches. The rows' offsets within lines repeat after `line` rows. */
static double lines_touched(uintptr_t address, int64_t stride, int64_t row_bytes, int64_t line)
{
    int64_t lines = 0;
    for (int64_t row = 0; row < line; row++, address += (uintptr_t)stride)
        lines += ((int64_t)(address & (uintptr_t)(line - 1)) + row_bytes + line - 1) >> __builtin_ctzll(line);
    return (double)lines / (double)line;
}

/* A stride at which no row straddles, unless that takes over a quarter more memory. */
static int64_t better_stride(const kern_rows *table, int64_t line)
{
    const int64_t bytes = kern_row_bytes(table->format, table->dim),
                  padded =
                      bytes < line ? kerni_power_of_two_up_to(2 * bytes - 1) : kerni_round_up(bytes, line);
    return 4 * padded <= 5 * table->stride_bytes ? padded : table->stride_bytes;
}

static double lines_of(const kern_rows *table, int32_t device, bool as_advised)
{
    const int64_t line = line_on(device);
    return lines_touched(as_advised ? 0 : (uintptr_t)table->data,
                         as_advised ? better_stride(table, line) : table->stride_bytes,
                         kern_row_bytes(table->format, table->dim), line);
}

static bool straddles(const kern_rows *table, int32_t device, kern_report *report)
{
    (void)report;
    return kerni_bytes_of(table) >= LARGE_TABLE &&
           ((uintptr_t)table->data | (uintptr_t)table->stride_bytes) % (uintptr_t)line_on(device) != 0 &&
           lines_of(table, device, false) >= LEAST_WASTE * lines_of(table, device, true);
}

static bool match(kerni_calls calls, kerni_match *m) { return kerni_match_tables(calls[0], straddles, m); }

static bool advise(kerni_finding *f, kern_report *report)
{
    if (!kerni_choose_tables(f, straddles, report))
        return false;
    const kern_rows *table = &f->table;
    const int32_t device = f->facts.device;
    kerni_say(f->problem,
              "In %" PRId64 " table%s such as the one at 0x%" PRIxPTR ", a row of %" PRId64
              " bytes touches %s cache lines where %s would do.",
              f->table_count, f->table_count > 1 ? "s" : "", (uintptr_t)table->data,
              kern_row_bytes(table->format, table->dim),
              kerni_real_word(lines_of(table, device, false), 3).letters,
              kerni_real_word(lines_of(table, device, true), 3).letters);
    kerni_say(f->advice,
              "Start it at a multiple of %" PRId64
              " bytes, as kern_alloc_table() does, with a stride_bytes of %" PRId64 ".",
              line_on(device), better_stride(table, line_on(device)));
    return true;
}

static void prepare(kerni_trial *trial, const kerni_finding *f, void *state)
{
    kerni_lookups *l = state;
    kern_rows *as_is = &l->tables[KERNI_AS_IS].rows, *as_advised = &l->tables[KERNI_AS_ADVISED].rows;
    kerni_prepare_both_tables(trial, f, l);
    char *data = kerni_trial_memory(trial, KERNI_ON_DEVICE, kerni_bytes_of(as_is) + KERNI_LINE);
    as_is->data = data ? data + (uintptr_t)f->table.data % KERNI_LINE : NULL;
    as_advised->stride_bytes = better_stride(&f->table, line_on(f->facts.device));
    as_advised->data = kerni_trial_memory(trial, KERNI_ON_DEVICE, kerni_bytes_of(as_advised));
}

const kerni_pattern kerni_straddling_rows = {
    .name = "straddling_rows",
    .match = match,
    .advise = advise,
    .state_bytes = sizeof(kerni_lookups),
    .prepare = prepare,
    .run = kerni_run_either_tables,
};
