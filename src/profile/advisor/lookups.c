#include "profile/advisor/lookups.h"

bool kerni_read_lookup(const kerni_call *call, kerni_lookup *l)
{
    const bool is_on_set = kerni_is_call(call, "kern_table_set_forward");
    if (kerni_is_call(call, "kern_embedding_bag")) {
        *l = (kerni_lookup){.bags = {.batch = kerni_integer(call, "batch"),
                                     .index_count = kerni_integer(call, "index_count"),
                                     .index_type = (kern_dtype)kerni_integer(call, "index_type"),
                                     .pooling = (kern_pooling)kerni_integer(call, "pooling")},
                            .out_format = KERN_ROW_F32,
                            .table_count = 1,
                            .only = kerni_address(call, "table")};
    } else if (is_on_set || kerni_is_call(call, "kern_embedding_forward")) {
        l->bags = *(const kern_bags *)kerni_address(call, "bags");
        l->out_format = ((const kern_rows *)kerni_address(call, "out"))->format;
        l->list = kerni_address(call, is_on_set ? "set" : "tables");
        l->table_count = l->list->count;
    } else {
        return false;
    }
    l->bags.features = l->bags.features ? l->bags.features : l->table_count;
    if (l->bags.pooling == KERN_POOL_NONE)
        l->bags.batch = 1;
    return l->bags.index_count > 0 && l->bags.batch > 0;
}

kern_rows kerni_table_in(const kerni_lookup *lookup, int64_t t)
{
    kern_rows rows = lookup->list ? lookup->list->tables[t].rows : *lookup->only;
    rows.stride_bytes = rows.stride_bytes ? rows.stride_bytes : kern_row_bytes(rows.format, rows.dim);
    return rows;
}

bool kerni_match_tables(const kerni_call *call, kerni_table_test *test, kerni_match *match)
{
    kerni_lookup l;
    if (call->cache || !kerni_read_lookup(call, &l))
        return false;
    bool any = false;
    for (int64_t t = 0; t < l.table_count; t++) {
        const kern_rows rows = kerni_table_in(&l, t);
        if (!test(&rows, call->device, NULL))
            continue;
        match->key += KERNI_KEY((intptr_t)rows.data, rows.format, rows.count, rows.dim, rows.stride_bytes);
        any = true;
    }
    match->work = (double)l.bags.index_count;
    return any;
}

bool kerni_choose_tables(kerni_finding *f, kerni_table_test *test, kern_report *report)
{
    kerni_lookup l;
    if (!kerni_read_lookup(f->example.calls[0], &l))
        return false;
    for (int64_t t = 0; t < l.table_count; t++) {
        const kern_rows rows = kerni_table_in(&l, t);
        if (!test(&rows, f->facts.device, report))
            continue;
        f->table = kerni_bytes_of(&rows) > kerni_bytes_of(&f->table) ? rows : f->table;
        f->table_count++;
        f->table_bytes = kerni_min(f->table_bytes + kerni_bytes_of(&rows), KERNI_MAX_LENGTH);
    }
    return f->table_count > 0;
}

static void draw_indices(kerni_trial *trial, const kerni_lookups *l, char *indices, int64_t count)
{
    enum { CHUNK = 1024 };
    const int64_t size = kerni_dtype_size(l->bags.index_type);
    for (int64_t done = 0; done < count && kerni_is_live(trial); done += CHUNK) {
        int64_t chunk[CHUNK];
        const int64_t n = kerni_min(CHUNK, count - done);
        for (int64_t i = done; i < done + n; i++) {
            const int64_t rows = l->tables[i / l->indices_per_table % l->table_count].rows.count;
            const uint64_t reach = (uint64_t)(size == 4 ? kerni_min(rows, INT32_MAX) : rows);
            kerni_set_index(l->bags.index_type, chunk, i - done,
                            (int64_t)(kerni_random(1, (uint64_t)i) % reach));
        }
        trial->status = kern_copy(trial->ctx, chunk, indices + done * size, n * size);
    }
}

void kerni_prepare_lookups(kerni_trial *trial, const kerni_lookup *like, kerni_lookups *l)
{
    enum { ENOUGH_INDICES = 1 << 20, PASSES_OVER_ROWS = 4 };
    const bool pools = like->bags.pooling != KERN_POOL_NONE;
    l->indices_per_table = l->batch * kerni_max(1, (l->indices_per_table + l->batch / 2) / l->batch);
    int64_t most_rows = 0, dims = 0, widest = 0;
    for (kern_table *table = l->tables; table < l->tables + l->table_count; table++) {
        table->size = sizeof *table;
        most_rows = kerni_max(most_rows, table->rows.count);
        widest = kerni_max(widest, table->rows.dim);
        dims = kerni_min(dims + table->rows.dim, KERNI_MAX_LENGTH);
    }
    const int64_t per_turn = kerni_capped_product(l->table_count, l->indices_per_table);
    l->turns = kerni_min(kerni_divide_up(PASSES_OVER_ROWS * most_rows, l->indices_per_table),
                         l->most_turns ? l->most_turns : kerni_divide_up(ENOUGH_INDICES, per_turn));
    const int64_t count = kerni_capped_product(l->turns, per_turn),
                  outputs =
                      pools ? kerni_capped_product(l->batch, dims) : kerni_capped_product(per_turn, widest);
    char *indices =
        kerni_trial_memory(trial, KERNI_ON_DEVICE, count * kerni_dtype_size(like->bags.index_type));
    l->bags = (kern_bags){.size = sizeof l->bags,
                          .batch = l->batch,
                          .indices = indices,
                          .index_type = like->bags.index_type,
                          .pooling = like->bags.pooling};
    if (like->bags.sample_weights)
        l->bags.sample_weights = kerni_trial_memory(trial, KERNI_ON_DEVICE, 4 * per_turn);
    l->out = (kern_rows){.format = like->out_format,
                         .data = kerni_trial_memory(trial, KERNI_ON_DEVICE, 4 * outputs)};
    draw_indices(trial, l, indices, count);
}

kern_status kerni_look_up(kerni_trial *trial, const kerni_lookups *l, int64_t first, int64_t count)
{
    const bool pools = l->bags.pooling != KERN_POOL_NONE;
    const int64_t skipped = (trial->turn % l->turns * l->table_count + first) * l->indices_per_table;
    kern_bags bags = l->bags;
    bags.indices = (const char *)bags.indices + skipped * kerni_dtype_size(bags.index_type);
    bags.index_count = count * l->indices_per_table;
    kern_rows out = l->out;
    out.count = pools ? bags.batch : bags.index_count;
    for (int64_t t = first; t < first + count; t++)
        out.dim = pools ? out.dim + l->tables[t].rows.dim : kerni_max(out.dim, l->tables[t].rows.dim);
    return kern_embedding_forward(trial->ctx, l->tables + first, count, &bags, &out);
}

/* Each table is taken to have an equal share of the call's lookups. */
void kerni_prepare_both_tables(kerni_trial *trial, const kerni_finding *f, kerni_lookups *l)
{
    kerni_lookup like;
    if (!kerni_read_lookup(f->example.calls[0], &like))
        return;
    const double share = (double)f->table_count / (double)like.table_count;
    l->table_count = KERNI_WAYS;
    l->batch = kerni_max(1, (int64_t)(share * (double)(like.bags.features * like.bags.batch)));
    l->indices_per_table = (int64_t)(share * (double)like.bags.index_count);
    l->tables[KERNI_AS_IS].rows = f->table;
    l->tables[KERNI_AS_IS].rows.count =
        kerni_max(f->table.count, kerni_min(f->table_bytes, trial->budget / 3) / f->table.stride_bytes);
    l->tables[KERNI_AS_ADVISED] = l->tables[KERNI_AS_IS];
    kerni_prepare_lookups(trial, &like, l);
}

kern_status kerni_run_either_tables(kerni_trial *trial, void *lookups, bool as_advised)
{
    return kerni_look_up(trial, lookups, as_advised, 1);
}
