/* Adding a call to a log. This is all that a logged call pays for. */
#include <stdarg.h>

#include "jobs/cache.h"
#include "jobs/table_set.h"
#include "jobs/weights.h"
#include "profile/log/log.h"

/* The room that the copy of each kind of struct takes in a record, a multiple of 8. */
static const uint8_t bytes_of_copy[] = {[KERNI_IS_ROWS] = sizeof(kern_rows),
                                        [KERNI_IS_BAGS] = sizeof(kern_bags),
                                        [KERNI_IS_JAGGED] = sizeof(kern_jagged),
                                        [KERNI_IS_QPARAMS] = (sizeof(kern_qparams) + 7) / 8 * 8,
                                        [KERNI_IS_CHANNEL_QPARAMS] = sizeof(kern_channel_qparams),
                                        [KERNI_IS_WEIGHTS] = sizeof(kerni_logged_weights),
                                        [KERNI_IS_WEIGHTS_OPTIONS] = sizeof(kern_weights_options),
                                        [KERNI_IS_CACHE] = 0};

/* A call that has ended, before it has a record. Its structs are read only if it succeeded, since otherwise
 * the pointers may be bad. */
typedef struct draft {
    kerni_value values[KERNI_MOST_ARGUMENTS];
    int count;
    int64_t bytes; /* of its record */
    const kern_cache *cache;
    const kern_table *tables;
    int64_t table_count;
    const kern_table_set *set;               /* if the tables are a set's */
    const kerni_logged_tables *known_tables; /* if the log has them already */
} draft;

static const kern_table *table_at(const draft *d, int64_t t)
{
    return (const kern_table *)((const char *)d->tables + (size_t)t * d->tables->size);
}

static const kerni_logged_tables *_Atomic *slot_for_tables(kern_log *log, const draft *d)
{
    const uint64_t key = d->set ? (uint64_t)d->set->number
                                : kerni_random((uintptr_t)d->tables->rows.data, (uint64_t)d->table_count);
    return &log->recent_tables[key % KERNI_RECENT_TABLES];
}

/* 0 only if the two tables are the same. There is no branch, since a short call may have many tables. */
static uint64_t difference(const struct kerni_logged_table *known, const kern_table *table)
{
    const kern_rows *a = &known->rows, *b = &table->rows;
    return (a->format ^ b->format) | ((uintptr_t)a->data ^ (uintptr_t)b->data) |
           (uint64_t)(a->count ^ b->count) | (uint64_t)(a->dim ^ b->dim) |
           (uint64_t)(a->stride_bytes ^ b->stride_bytes) |
           ((uintptr_t)known->cache ^ (uintptr_t)table->cache);
}

/* Looks in the log for a list of the draft's tables, and finds their cache. A kern_table of an older version
 * has no cache, and is copied every time. */
static void look_for_tables(kern_log *log, draft *d)
{
    const kerni_logged_tables *known = *slot_for_tables(log, d);
    const int64_t whole = d->tables->size >= sizeof(kern_table) ? d->table_count : 0;
    const bool may_be_same = known && known->count == whole;
    uint64_t differences = !may_be_same;
    const kern_cache *cache = NULL;
    for (int64_t t = 0; t < whole; t++) {
        cache = table_at(d, t)->cache ? table_at(d, t)->cache : cache;
        differences |= may_be_same ? difference(&known->tables[t], table_at(d, t)) : 0;
    }
    d->cache = cache;
    d->known_tables = differences ? NULL : known;
}

/* look_for_tables() for a set, whose number stands for its tables. */
static void look_for_set(kern_log *log, draft *d)
{
    const kerni_logged_tables *known = *slot_for_tables(log, d);
    d->cache = d->set->cache;
    d->known_tables = known && known->set == d->set->number ? known : NULL;
}

static char *copy_tables(const draft *d, char *room)
{
    kerni_logged_tables *list = (kerni_logged_tables *)room;
    list->count = d->table_count;
    list->set = d->set ? d->set->number : 0;
    for (int64_t t = 0; t < d->table_count; t++) {
        const kern_table *table = table_at(d, t);
        kern_table older;
        if (table->size < sizeof older)
            table = memcpy(memset(&older, 0, sizeof older), table, table->size);
        list->tables[t] = (struct kerni_logged_table){.rows = table->rows, .cache = table->cache};
    }
    return (char *)&list->tables[list->count];
}

/* The device may be writing the tallies, so they may come from two neighbouring batches. */
static const kerni_logged_cache *copy_cache(const kern_cache *cache, void *room)
{
    const volatile kerni_cache_tallies *seen = cache->seen;
    const int64_t misses = (int64_t)seen->misses, fills = (int64_t)(seen->insertions - seen->evictions);
    *(kerni_logged_cache *)room = (kerni_logged_cache){.number = cache->number,
                                                       .slots = cache->slots,
                                                       .rows = cache->key_count,
                                                       .table_bytes = cache->table_bytes,
                                                       .free_bytes = cache->free_bytes,
                                                       .hits = (int64_t)seen->hits,
                                                       .misses = misses,
                                                       .crowded_out = misses - fills};
    return room;
}

/* `room` is zeros, which stand for what an older struct lacks. */
static void copy_struct(kerni_argument_kind kind, const void *theirs, void *room)
{
    const bool is_sized =
        kind == KERNI_IS_BAGS || kind == KERNI_IS_JAGGED || kind == KERNI_IS_WEIGHTS_OPTIONS;
    const size_t bytes = is_sized                   ? *(const size_t *)theirs
                         : kind == KERNI_IS_QPARAMS ? sizeof(kern_qparams)
                                                    : SIZE_MAX;
    const kern_weights *weights = theirs;
    if (kind == KERNI_IS_WEIGHTS)
        *(kerni_logged_weights *)room = (kerni_logged_weights){.outputs = weights->outputs,
                                                               .inputs = weights->inputs,
                                                               .packed_type = kerni_packed_type(weights),
                                                               .group_size = weights->group_size};
    else
        memcpy(room, theirs, bytes < bytes_of_copy[kind] ? bytes : bytes_of_copy[kind]);
}

/* A logged batch has the number of its set's features. If it has `feature_batches`, which will be gone by the
 * time of a report, it has their mean as its `batch`. */
static void complete_bags(const draft *d, kern_bags *bags)
{
    bags->features = d->set ? d->set->features : bags->features;
    if (!bags->feature_batches)
        return;
    const int64_t features = kerni_max(bags->features ? bags->features : d->table_count, 1);
    int64_t total = 0;
    for (int64_t f = 0; f < features; f++)
        total += bags->feature_batches[f];
    bags->batch = kerni_divide_up(total, features);
}

/* Fills in all that follows the record's header. */
static void copy_arguments(kern_log *log, const draft *d, kerni_call *call)
{
    char *room = (char *)&call->arguments[d->count];
    if (d->cache) {
        call->cache = copy_cache(d->cache, room);
        room += sizeof *call->cache;
    }
    for (int i = 0; i < d->count; i++) {
        const kerni_argument_kind kind = call->signature->kinds[i];
        kerni_value value = d->values[i];
        if (kind == KERNI_IS_CACHE) {
            value.address = call->cache;
        } else if (kerni_lists_tables(kind) && d->known_tables) {
            value.address = d->known_tables;
        } else if (kerni_lists_tables(kind) && value.address) {
            value.address = room;
            room = copy_tables(d, room);
            *slot_for_tables(log, d) = value.address;
        } else if (kind >= KERNI_IS_ROWS && value.address) {
            copy_struct(kind, value.address, room);
            if (kind == KERNI_IS_BAGS)
                complete_bags(d, (kern_bags *)room);
            value.address = room;
            room += bytes_of_copy[kind];
        }
        call->arguments[i] = value;
    }
}

static void read_arguments(const uint8_t *kinds, bool succeeded, va_list arguments, draft *d)
{
    for (d->count = 0; kinds[d->count] != KERNI_IS_ABSENT; d->count++) {
        const kerni_argument_kind kind = kinds[d->count];
        kerni_value *value = &d->values[d->count];
        if (kind == KERNI_IS_INTEGER)
            value->integer = va_arg(arguments, int64_t);
        else if (kind == KERNI_IS_ENUM || kind == KERNI_IS_TYPE)
            value->integer = (int32_t)va_arg(arguments, unsigned);
        else if (kind == KERNI_IS_REAL)
            value->real = va_arg(arguments, double);
        else
            value->address = va_arg(arguments, const void *);
        if (kind >= KERNI_IS_ROWS && !succeeded)
            value->address = NULL;
        d->bytes += (int64_t)sizeof *value + (value->address ? bytes_of_copy[kind] : 0);
        if (kind == KERNI_IS_CACHE)
            d->cache = value->address;
        if (kind == KERNI_IS_TABLES) {
            d->tables = value->address;
            d->table_count = 1;
        } else if (kind == KERNI_IS_TABLE_SET && value->address) {
            d->set = value->address;
            d->tables = d->set->tables;
            d->table_count = d->set->table_count;
        } else if (kind == KERNI_IS_INTEGER && d->count > 0 && kinds[d->count - 1] == KERNI_IS_TABLES) {
            d->table_count = value->integer;
        }
    }
}

static int32_t this_thread(void)
{
    static _Thread_local int32_t id;
    return id ? id : (id = kerni_os_thread_id());
}

static void begin(kern_context *ctx)
{
    ctx->open_log = ctx->log;
    ctx->log = NULL;
    ctx->call_start = kerni_ticks();
}

static kern_status end(const kerni_signature *signature, kern_status status, kern_context *ctx, ...)
{
    const int64_t now = kerni_ticks();
    kern_log *log = (kern_log *)(ctx->log = ctx->open_log);
    ctx->open_log = NULL;

    draft d; /* no initializer, which would clear `values` on every call */
    d.bytes = sizeof(kerni_call);
    d.cache = NULL;
    d.tables = NULL;
    d.set = NULL;
    d.table_count = 0;
    d.known_tables = NULL;
    va_list arguments;
    va_start(arguments, ctx);
    read_arguments(signature->kinds, status == KERN_OK, arguments, &d);
    va_end(arguments);
    if (d.set)
        look_for_set(log, &d);
    else if (d.tables)
        look_for_tables(log, &d);
    if (d.tables && !d.known_tables)
        d.bytes += (int64_t)(sizeof *d.known_tables + (size_t)d.table_count * sizeof *d.known_tables->tables);
    d.bytes += d.cache ? (int64_t)sizeof(kerni_logged_cache) : 0;

    const int64_t place = atomic_fetch_add_explicit(&log->used, d.bytes, memory_order_relaxed);
    if (place + d.bytes > log->capacity) {
        log->dropped++;
        return status;
    }
    kerni_call *call = (kerni_call *)(log->records + place);
    for (int64_t ahead = 0; ahead < d.bytes; ahead += KERNI_LINE) /* the next record's place */
        __builtin_prefetch(log->records + kerni_min(place + d.bytes + KERNI_LINE + ahead, log->capacity), 1);
    call->status = status;
    call->device = kerni_device_of(ctx);
    call->thread = this_thread();
    call->start = kerni_max(0, ctx->call_start - log->created.ticks); /* cores' clocks may differ a little */
    call->duration = kerni_max(0, now - ctx->call_start);
    call->signature = signature;
    copy_arguments(log, &d, call);
    if (status == KERN_OK && signature->glimpse != KERNI_NO_GLIMPSE && kerni_on_cpu(ctx))
        kerni_take_glimpse(call);
    atomic_store_explicit(&call->bytes, (int32_t)d.bytes, memory_order_release);
    return status;
}

const kerni_recorder kerni_log_recorder = {.begin = begin, .end = end};
