/* A fetch: names a batch's rows, sorts out the distinct ones, finds them, gives the misses slots, and tells
 * each position where its row is. */
#include "gpu/embedding/cache/cache.cuh"

namespace kerni
{
namespace
{

struct fetch_task {
    directory d;
    fetched_batch batch;
    lookup_sort sort;
    run_numbering numbering;
    int64_t *evicted; /* for each entry that gets a slot: the name of a row to write back, or EMPTY */
    uint32_t now;
    bool inserts;
    int held_count;
    name_list held[MOST_HELD];
};

DEVICE bool is_held(const fetch_task &task, int64_t name)
{
    for (int i = 0; i < task.held_count; i++)
        if (task.held[i].find(name) >= 0)
            return true;
    return false;
}

/* Writes each position's name and home. The batch's extras are each table's first key, or -1 for a table that
 * is not cached. Bad offsets do no harm here. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    name_kernel(const __grid_constant__ fetch_task task, const __grid_constant__ batch b)
{
    const auto *first_keys = static_cast<const int64_t *>(b.extras);
    if (thread_number() == 0)
        *task.batch.inserted_count = 0;
    for (int64_t position = thread_number(); position < task.batch.n; position += thread_count()) {
        const int64_t t = b.features[feature_at(b, position)].table;
        const int64_t row = is_in_a_bag(b, position) ? row_at(b, &b.tables[t], position, false) : -1;
        const int64_t name =
            row < 0 || first_keys[t] < 0 ? task.d.no_name() : task.d.name_of(first_keys[t] + row);
        task.batch.places[position].home = row < 0 ? nullptr : kerni_row(&b.tables[t].rows, row);
        task.sort.unsorted()[position] = task.sort.sorted.word_for(name, position);
    }
}

/* Searches the name's set, two ways at a load. */
DEVICE int32_t slot_of(const directory &d, int64_t name)
{
    const auto first = (int32_t)(d.depth.quotient(name) * WAYS);
    int32_t slot = NO_SLOT;
#pragma unroll 4
    for (int way = 0; way < WAYS; way += 2) {
        const packed<16> two = load_aligned<16>(d.names + first + way);
        UNROLL
        for (int i = 0; i < 2; i++)
            if ((int64_t)(uint64_t{two.words[2 * i + 1]} << 32 | two.words[2 * i]) == name)
                slot = first + way + i;
    }
    return slot;
}

/* Counts the lookups of the run that starts at `start`, and returns its entry's state. */
DEVICE entry_state count_entry(const fetch_task &task, int64_t start, int64_t name, int32_t slot)
{
    const directory &d = task.d;
    if (d.counts)
        d.counts[name] =
            (uint32_t)kerni_min(int64_t{d.counts[name]} + task.sort.sorted.run_length(start), UINT32_MAX);
    if (slot == NO_SLOT)
        return is_held(task, name) ? MISSED_IN_USE : MISSED;
    d.stamps[slot] = task.now;
    return SETTLED;
}

/* All threads of a block call it. They sum first, since an atomic each would take longer than their work. */
DEVICE void add_to_total(counter *total, int own)
{
    const int sum = sum_over_block<BLOCK>(own).total;
    if (threadIdx.x == 0 && sum > 0)
        atomicAdd(total, (counter)sum);
    __syncthreads();
}

/* Each run of one name is an entry, which the thread of its first lookup describes. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) find_kernel(const __grid_constant__ fetch_task task)
{
    const fetched_batch &batch = task.batch;
    const sorted_lookups &sorted = task.sort.sorted;
    int hits = 0, misses = 0;
    for (int64_t i = thread_number(); i - threadIdx.x < batch.n; i += thread_count()) {
        const bool starts_run = i < batch.n && sorted.starts_run(i);
        const int64_t entry =
            task.numbering.runs_before[i / BLOCK] + sum_over_block<BLOCK>(starts_run).before + starts_run - 1;
        __syncthreads();
        if (i < batch.n)
            batch.entries[sorted.position(i)] = (int32_t)entry;
        if (i == batch.n - 1)
            *batch.count = (int32_t)entry + 1;
        if (!starts_run)
            continue;
        const int64_t name = batch.names[entry] = sorted.key(i);
        const bool is_row = name != task.d.no_name(), is_counted = is_row && task.inserts;
        const int32_t slot = batch.slots[entry] = is_row ? slot_of(task.d, name) : NO_SLOT;
        batch.states[entry] = is_counted ? count_entry(task, i, name, slot) : SETTLED;
        hits += is_counted && slot != NO_SLOT;
        misses += is_counted && slot == NO_SLOT;
    }
    add_to_total(&task.d.totals->hits, hits);
    add_to_total(&task.d.totals->misses, misses);
}

/* A pair that orders misses, or victims. The lowest goes first. */
struct rank {
    int64_t major, minor;

    __device__ bool operator<(const rank &other) const
    {
        return major != other.major ? major < other.major : minor < other.minor;
    }
};
constexpr int64_t NEVER = INT64_MAX;

DEVICE rank lowest(const group &g, rank own)
{
    for (int distance = g.size / 2; distance > 0; distance /= 2)
        if (const rank other = {g.across(distance, own.major), g.across(distance, own.minor)}; other < own)
            own = other;
    return own;
}

/* Finds the next of a set's entries, from `first` on, to get a slot. Its rank is minus its count, which is 0
 * under LRU, and then its number. */
DEVICE rank next_miss(const group &g, const fetch_task &task, int64_t set, int64_t first)
{
    const fetched_batch &batch = task.batch;
    const int64_t end = (set + 1) * task.d.depth.value;
    rank best = {NEVER, 0};
    for (int64_t entry = first + g.lane; entry < *batch.count && batch.names[entry] < end; entry += g.size) {
        if (batch.states[entry] == SETTLED || batch.slots[entry] != NO_SLOT)
            continue;
        const rank miss = {task.d.counts ? -int64_t{task.d.counts[batch.names[entry]]} : 0, entry};
        if (miss < best)
            best = miss;
    }
    return lowest(g, best);
}

/* A slot's rank as a victim: an empty slot first, then by count under LFU or by age under LRU. A row that
 * this batch or a held batch names is NEVER evicted. */
DEVICE rank worth_of(const fetch_task &task, int64_t slot)
{
    const directory &d = task.d;
    const int64_t name = d.names[slot];
    if (name == EMPTY)
        return {INT64_MIN, slot};
    const uint32_t age = task.now - d.stamps[slot];
    return {age == 0 || is_held(task, name) ? NEVER : d.counts ? d.counts[name] : -int64_t{age}, name};
}

struct insert_tally {
    int insertions, evictions;
};

DEVICE void insert(const fetch_task &task, int64_t entry, int64_t slot, insert_tally *tally)
{
    const directory &d = task.d;
    tally->insertions++;
    tally->evictions += d.names[slot] != EMPTY;
    task.evicted[entry] = d.dirty[slot] ? d.names[slot] : EMPTY;
    task.batch.slots[entry] = (int32_t)slot;
    d.names[slot] = task.batch.names[entry];
    d.stamps[slot] = task.now;
    d.dirty[slot] = 0;
}

DEVICE bool is_first_miss_of_its_set(const fetch_task &task, int64_t entry)
{
    const fetched_batch &batch = task.batch;
    if (entry >= *batch.count || batch.states[entry] == SETTLED)
        return false;
    const int64_t first_name = task.d.depth.quotient(batch.names[entry]) * task.d.depth.value;
    while (--entry >= 0 && batch.names[entry] >= first_name)
        if (batch.states[entry] != SETTLED)
            return false;
    return true;
}

/* Gives slots to the misses of a set, from its `first` on. A lane takes a way, and each way takes at most one
 * miss. */
DEVICE void fill_set(const group &g, const fetch_task &task, int64_t first, insert_tally *tally)
{
    const int64_t set = task.d.depth.quotient(task.batch.names[first]), slot = set * WAYS + g.lane;
    int64_t inserted = -1;
    rank own = worth_of(task, slot);
    for (rank miss = next_miss(g, task, set, first); miss.major != NEVER;
         miss = next_miss(g, task, set, first)) {
        const rank victim = lowest(g, own);
        if (victim.major > -miss.major)
            break;
        g.sync();
        if (!(victim < own)) {
            insert(task, inserted = miss.minor, slot, tally);
            own.major = NEVER;
        }
        g.sync();
    }
    if (inserted >= 0)
        task.batch.inserted[atomicAdd(task.batch.inserted_count, 1)] = (int32_t)inserted;
}

/* A group looks through `at_once` entries at a time, and takes the sets whose first miss is among them. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) insert_kernel(const __grid_constant__ fetch_task task, int at_once)
{
    const group g(WAYS);
    insert_tally tally = {};
    for (int64_t first = g.number() * at_once; first < *task.batch.count; first += g.count() * at_once)
        for (unsigned found = g.ballot(g.lane < at_once && is_first_miss_of_its_set(task, first + g.lane));
             found; found &= found - 1)
            fill_set(g, task, first + __ffs((int)found) - 1, &tally);
    add_to_total(&task.d.totals->insertions, tally.insertions);
    add_to_total(&task.d.totals->evictions, tally.evictions);
}

/* Points each position to its row's slot, or to its home. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    locate_kernel(const __grid_constant__ directory d, const fetched_batch batch)
{
    for (int64_t position = thread_number(); position < batch.n; position += thread_count()) {
        const int32_t slot = batch.slots[batch.entries[position]];
        row_place &place = batch.places[position];
        place.address = slot == NO_SLOT ? const_cast<char *>(place.home) : d.slot(slot);
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    share_slots_kernel(const fetched_batch older, const fetched_batch newer)
{
    for (int64_t entry = thread_number(); entry < *older.count; entry += thread_count())
        if (older.slots[entry] == NO_SLOT)
            if (const int64_t same = newer.find(older.names[entry]); same >= 0)
                older.slots[entry] = newer.slots[same];
}

/* Gives the task its arrays: the batch's from the holder's memory, and the rest from the scratch, which
 * also has room for the job's `blocks`. */
kern_status provide(context *ctx, const kerni_lookup_job &job, holder *into, fetch_task *task,
                    kerni_feature_block **blocks)
{
    fetched_batch &batch = task->batch;
    batch.n = job.bags.index_count;
    KERNI_TRY(plan_lookup_sort(ctx, batch.n, task->d.no_name(), &task->sort));
    KERNI_TRY(plan_run_numbering(ctx, batch.n, &task->numbering));
    KERNI_TRY(lay_out(ctx, &into->memory, [&](kerni_arena *a) {
        take(a, batch.n, &batch.names);
        take(a, 1, &batch.count);
        take(a, batch.n, &batch.slots);
        take(a, batch.n, &batch.states);
        take(a, batch.n, &batch.entries);
        take(a, batch.n, &batch.places);
        take(a, batch.n, &batch.inserted);
        take(a, 1, &batch.inserted_count);
        take(a, batch.n, &task->sort.sorted.words);
    }));
    batch.sorted = task->sort.sorted;
    batch.has_only_cached_tables = kerni_summary_of(&job).are_all_cached;
    return lay_out(ctx, &ctx->scratch, [&](kerni_arena *a) {
        take_for_lookup_sort(a, &task->sort);
        take_for_run_numbering(a, batch.n, &task->numbering);
        take(a, batch.n, &task->evicted);
        take(a, block_count(job), blocks);
    });
}

kern_status find_rows(context *ctx, const kerni_lookup_job &job, const fetch_task &task,
                      kerni_feature_block *blocks)
{
    const auto write_first_keys = [&](int64_t *keys) {
        for (int64_t t = 0; t < job.table_count; t++) {
            const kerni_cached_table *cached = kerni_cached_table_at(job.cache, &job.tables[t].rows);
            keys[t] = cached ? cached->first_key : -1;
        }
    };
    batch b;
    KERNI_TRY(
        describe_with_keys(ctx, described_for::FETCH, job, blocks, job.table_count, write_first_keys, &b));
    KERNI_TRY(launch(ctx, task.batch.n, name_kernel, task, b));
    KERNI_TRY(sort_lookups(ctx, task.sort));
    KERNI_TRY(number_runs(ctx, task.sort.sorted, task.numbering));
    return launch(ctx, task.batch.n, find_kernel, task);
}

kern_status bring_rows(context *ctx, const fetch_task &task)
{
    const int64_t at_once = kerni_min(WAYS, kerni_divide_up(task.batch.n * WAYS, most_threads(ctx)));
    KERNI_TRY(launch(ctx, kerni_divide_up(task.batch.n, at_once) * WAYS, insert_kernel, task, (int)at_once));
    KERNI_TRY(exchange_rows(ctx, task.d, task.batch, task.evicted));
    return launch(ctx, task.batch.n, locate_kernel, task.d, task.batch);
}

} // namespace

kern_status fetch(context *ctx, cache *c, const kerni_lookup_job &job, bool inserts, holder *into)
{
    fetch_task task = {.d = c->on_device};
    kerni_feature_block *blocks;
    KERNI_TRY(provide(ctx, job, into, &task, &blocks));
    for (const holder &other : c->holders)
        if (other.ticket && other.batch.n > 0)
            task.held[task.held_count++] = other.batch;
    task.inserts = inserts;
    task.now = c->clock += inserts;
    into->batch = task.batch;
    into->may_defer = inserts && task.held_count > 0 && task.batch.n > 0;
    if (task.batch.n == 0)
        return KERN_OK;
    KERNI_TRY(find_rows(ctx, job, task, blocks));
    return inserts ? break_on_failure(c, bring_rows(ctx, task))
                   : launch(ctx, task.batch.n, locate_kernel, task.d, task.batch);
}

kern_status share_slots(context *ctx, const directory &d, const fetched_batch &older,
                        const fetched_batch &newer)
{
    KERNI_TRY(launch(ctx, older.n, share_slots_kernel, older, newer));
    return launch(ctx, older.n, locate_kernel, d, older);
}

kern_status forget_slots(context *ctx, const directory &d, const fetched_batch &batch)
{
    KERNI_TRY(fill_bytes(ctx, batch.slots, 0xff, batch.n * int64_t{sizeof *batch.slots}));
    return launch(ctx, batch.n, locate_kernel, d, batch);
}

} // namespace kerni
