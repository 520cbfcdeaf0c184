/* A loop of lookups, each in a different table, that one call could make. */
#include "profile/advisor/lookups.h"

enum { FEWEST_TABLES = 3 };

typedef struct loop {
    kerni_lookup first;
    int64_t count, span, indices; /* how many tables, calls and indices the loop has */
    kern_rows tables[KERNI_MOST_SCRATCH_TABLES];
} loop;

static bool is_single(const kerni_call *call, kerni_lookup *l)
{
    return !call->cache && kerni_read_lookup(call, l) && l->table_count == 1 && l->bags.features == 1;
}

/* Whether the call may just be preparing a lookup's input. */
static bool only_feeds(const kerni_call *call)
{
    return kerni_is_call(call, "kern_copy") || kerni_is_call(call, "kern_lengths_to_offsets") ||
           kerni_is_call(call, "kern_jagged_concat");
}

static bool can_join(const loop *so_far, const kerni_lookup *next, const kern_rows *table)
{
    const kerni_lookup *first = &so_far->first;
    for (int64_t t = 0; t < so_far->count; t++)
        if (so_far->tables[t].data == table->data)
            return false;
    return next->bags.batch == first->bags.batch && next->bags.pooling == first->bags.pooling &&
           next->bags.index_type == first->bags.index_type && next->out_format == first->out_format &&
           !next->bags.sample_weights == !first->bags.sample_weights && table->count > 0;
}

/* Reads the loop that starts at the first of the calls. A loop ends before a table comes again. */
static bool read_loop(kerni_calls calls, loop *found)
{
    found->count = found->span = found->indices = 0;
    if (!is_single(calls[0], &found->first))
        return false;
    for (int64_t i = 0; calls[i] && found->count < KERNI_COUNT(found->tables); i++) {
        kerni_lookup next;
        if (only_feeds(calls[i]))
            continue;
        if (!is_single(calls[i], &next))
            break;
        const kern_rows table = kerni_table_in(&next, 0);
        if (!can_join(found, &next, &table))
            break;
        found->tables[found->count++] = table;
        found->indices += next.bags.index_count;
        found->span = i + 1;
    }
    return found->count >= FEWEST_TABLES;
}

static bool match(kerni_calls calls, kerni_match *m)
{
    loop found;
    if (!read_loop(calls, &found))
        return false;
    m->key = KERNI_KEY(kerni_bit_width(found.first.bags.batch), found.first.bags.pooling);
    for (const kern_rows *table = found.tables; table < found.tables + found.count; table++)
        m->key += KERNI_KEY(table->format, table->count, table->dim);
    m->span = found.span;
    m->work = (double)found.indices;
    return true;
}

static bool advise(kerni_finding *f, kern_report *report)
{
    (void)report;
    loop found;
    read_loop(f->example.calls, &found);
    kerni_say(f->problem, "A loop of %s() looks up %" PRId64 " tables, one at a time.",
              f->example.calls[0]->signature->name, found.count);
    kerni_say(f->advice,
              "Give one kern_embedding_forward() all the tables, and their indices table by table.");
    return true;
}

/* Tables get fewer rows where the budget asks for it, since what the advice saves is calls. */
static void prepare(kerni_trial *trial, const kerni_finding *f, void *state)
{
    kerni_lookups *l = state;
    loop found;
    if (!read_loop(f->example.calls, &found))
        return;
    l->table_count = found.count;
    l->batch = found.first.bags.batch;
    l->indices_per_table = found.indices / found.count;
    int64_t starts[KERNI_MOST_SCRATCH_TABLES + 1] = {0};
    for (int64_t t = 0; t < found.count; t++) {
        kern_rows *rows = &l->tables[t].rows;
        *rows = found.tables[t];
        rows->count = kerni_min(rows->count, 1 + trial->budget / 2 / found.count / rows->stride_bytes);
        starts[t + 1] =
            kerni_min(starts[t] + kerni_round_up(kerni_bytes_of(rows), KERNI_LINE), KERNI_MAX_LENGTH);
    }
    char *data = kerni_trial_memory(trial, KERNI_ON_DEVICE, starts[found.count]);
    for (int64_t t = 0; t < found.count; t++)
        l->tables[t].rows.data = data ? data + starts[t] : NULL;
    kerni_prepare_lookups(trial, &found.first, l);
}

static kern_status run(kerni_trial *trial, void *state, bool as_advised)
{
    const kerni_lookups *l = state;
    const int64_t at_once = as_advised ? l->table_count : 1;
    for (int64_t t = 0; t < l->table_count; t += at_once)
        KERNI_TRY(kerni_look_up(trial, l, t, at_once));
    return KERN_OK;
}

const kerni_pattern kerni_lookup_loop = {
    .name = "lookup_loop",
    .match = match,
    .advise = advise,
    .state_bytes = sizeof(kerni_lookups),
    .prepare = prepare,
    .run = run,
};
