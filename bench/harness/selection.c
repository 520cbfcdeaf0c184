/* Which cases a run takes, and how large they count as. */
#include <fnmatch.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

static bench_selection selection;
static bench_case cases[BENCH_MAX_CASES];
static int case_count;
static bench_source *sources;

void bench_register(bench_source *source)
{
    bench_source **place = &sources;
    while (*place && strcmp((*place)->name, source->name) <= 0)
        place = &(*place)->next;
    source->next = *place;
    *place = source;
}

bool bench_on_gpu(void) { return selection.on_gpu; }

const char *bench_logs_folder(void) { return selection.logs_folder; }

void *bench_keep(const void *data, size_t bytes)
{
    static struct kept {
        struct kept *earlier; /* which shows a leak checker that the copies are in use */
        max_align_t data[];
    } * last;
    struct kept *copy = malloc(sizeof *copy + bytes);
    if (!copy)
        bench_die("out of memory");
    copy->earlier = last;
    last = copy;
    return memcpy(copy->data, data, bytes);
}

int64_t bench_cap(int64_t full, int64_t in_smoke)
{
    return selection.tiny && full > in_smoke ? in_smoke : full;
}

bool bench_is_long(const bench_case *c)
{
    const int64_t least = bench_cap(selection.on_gpu ? 16 << 20 : 64 << 20, 16 << 10);
    return c->read_bytes + c->written_bytes >= least || c->before || c->slow;
}

const char *bench_level_of(const bench_case *c)
{
    int64_t bytes = c->read_bytes + c->written_bytes;
    return c->level                               ? c->level
           : bytes <= 256                         ? "call"
           : bench_is_long(c)                     ? "DRAM"
           : bytes <= 1 << 20 || selection.on_gpu ? "L1/L2"
                                                  : "L3";
}

static bool has_one_like(const bench_case *c)
{
    for (int i = 0; i < case_count; i++)
        if (strcmp(cases[i].group, c->group) == 0 &&
            (selection.one_a_group || strcmp(bench_level_of(&cases[i]), bench_level_of(c)) == 0))
            return true;
    return false;
}

void bench_add(const bench_case *c)
{
    char path[160];
    snprintf(path, sizeof path, "%s/%s", c->family, c->name);
    /* On a GPU, short cases show little but the cost of a launch. */
    const bool one_will_do = selection.one_a_group || (selection.on_gpu && !bench_is_long(c));
    if (fnmatch(selection.filter, path, 0) != 0 || (one_will_do && has_one_like(c)))
        return;
    if (case_count == BENCH_MAX_CASES)
        bench_die("more than %d cases", BENCH_MAX_CASES);
    cases[case_count] = *c;
    for (int i = 0; i < BENCH_PEERS; i++)
        if (selection.on_gpu && !c->peers[i].on_gpu)
            cases[case_count].peers[i].run = NULL;
    case_count++;
}

bench_case *bench_select(const bench_selection *wanted, int *count)
{
    selection = *wanted;
    for (const bench_source *source = sources; source; source = source->next)
        source->add_cases();
    if (case_count == 0)
        bench_die("no case matches '%s'; --list names them all", selection.filter);
    *count = case_count;
    return cases;
}
