/* Adding a call to a log. This is all that a logged call pays for. */
#include <stdarg.h>

#include "jobs/cache.h"
#include "jobs/weights.h"
#include "profile/log/log.h"

static const uint8_t copy_bytes[] = {[KERNI_IS_ROWS] = sizeof(kern_rows),
                                     [KERNI_IS_BAGS] = sizeof(kern_bags),
                                     [KERNI_IS_JAGGED] = sizeof(kern_jagged),
                                     [KERNI_IS_QPARAMS] = (sizeof(kern_qparams) + 7) / 8 * 8,
                                     [KERNI_IS_CHANNEL_QPARAMS] = sizeof(kern_channel_qparams),
                                     [KERNI_IS_WEIGHTS] = sizeof(kerni_logged_weights),
                                     [KERNI_IS_WEIGHTS_OPTIONS] = sizeof(kern_weights_options),
                                     [KERNI_IS_CACHE] = 0};

/* A call that has ended. Only one that succeeded is known to point to structs. */
typedef struct draft {
    kerni_value values[KERNI_MOST_ARGUMENTS];
    int count;
    int64_t bytes; /* of its record */
    const kern_cache *cache;
    const kern_table *tables;
    int64_t table_count;
    const kerni_logged_tables *known_tables; /* if the log has them already */
} draft;

static const kern_table *table_at(const draft *d, int64_t t)
{
    return (const kern_table *)((const char *)d->tables + (size_t)t * d->tables->size);
}

static const kerni_logged_tables *_Atomic *place_of_tables(kern_log *log, const draft *d)
{
    return &log->recent_tables[kerni_random((uintptr_t)d->tables->rows.data, (uint64_t)d->table_count) %
                               KERNI_RECENT_TABLES];
}

/* Not 0 unless they are the same. It has no branch, since a short call may have many tables. */
static uint64_t difference(const struct kerni_logged_table *known, const kern_table *table)
{
    const kern_rows *a = &known->rows, *b = &table->rows;
    return (a->format ^ b->format) | ((uintptr_t)a->data ^ (uintptr_t)b->data) |
           (uint64_t)(a->count ^ b->count) | (uint64_t)(a->dim ^ b->dim) |
           (uint64_t)(a->stride_bytes ^ b->stride_bytes) |
           ((uintptr_t)known->cache ^ (uintptr_t)table->cache);
}

/* Finds their cache too. Tables of an older version have none, and are copied every time. */
static void look_for_tables(kern_log *log, draft *d)
{
    const kerni_logged_tables *known = *place_of_tables(log, d);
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
    d->bytes += differences ? (int64_t)(sizeof *known + (size_t)d->table_count * sizeof *known->tables) : 0;
}

static char *copy_tables(const draft *d, char *room)
{
    kerni_logged_tables *list = (kerni_logged_tables *)room;
    list->count = d->table_count;
    for (int64_t t = 0; t < d->table_count; t++) {
        const kern_table *table = table_at(d, t);
        kern_table older;
        if (table->size < sizeof older)
            table = memcpy(memset(&older, 0, sizeof older), table, table->size);
        list->tables[t] = (struct kerni_logged_table){table->rows, table->cache};
    }
    return (char *)&list->tables[list->count];
}

/* The device may be writing the tallies, so they may be of neighbouring batches. */
static const kerni_logged_cache *copy_cache(const kern_cache *cache, void *room)
{
    const volatile kerni_cache_tallies *seen = cache->seen;
    const int64_t misses = (int64_t)seen->misses, fills = (int64_t)(seen->insertions - seen->evictions);
    *(kerni_logged_cache *)room =
        (kerni_logged_cache){cache->number,     cache->slots,        cache->key_count, cache->table_bytes,
                             cache->free_bytes, (int64_t)seen->hits, misses,           misses - fills};
    return room;
}

/* `room` is zeros, which stand for what an older struct lacks. */
static void copy_struct(kerni_kind kind, const void *theirs, void *room)
{
    const bool is_sized =
        kind == KERNI_IS_BAGS || kind == KERNI_IS_JAGGED || kind == KERNI_IS_WEIGHTS_OPTIONS;
    const size_t bytes = is_sized                   ? *(const size_t *)theirs
                         : kind == KERNI_IS_QPARAMS ? sizeof(kern_qparams)
                                                    : SIZE_MAX;
    const kern_weights *weights = theirs;
    if (kind == KERNI_IS_WEIGHTS)
        *(kerni_logged_weights *)room =
            (kerni_logged_weights){weights->outputs, weights->inputs, weights->type};
    else
        memcpy(room, theirs, bytes < copy_bytes[kind] ? bytes : copy_bytes[kind]);
}

/* Hashes the bytes eight at a time, each with its place. `key` tells one array or row from another. */
static uint64_t hash_of(const char *data, int64_t bytes, uint64_t key)
{
    uint64_t sum = 0, word;
    int64_t at = 0;
    for (; at + 8 <= bytes; at += 8) {
        memcpy(&word, data + at, 8);
        sum += kerni_random(word, (uint64_t)at);
    }
    word = 0;
    memcpy(&word, data + at, (size_t)(bytes - at));
    return kerni_random(sum + kerni_random(word, (uint64_t)at), key);
}

/* Hashes all that kern_weights_pack() read. With only a sample, the advice to pack once could be given for
 * weights that change. */
static uint64_t fingerprint(const kerni_value *arguments)
{
    enum { TYPE, SRC, OUTPUTS, INPUTS, STRIDE, OPTIONS };
    const kern_weights_options none = {0},
                               *options = arguments[OPTIONS].address ? arguments[OPTIONS].address : &none;
    const kern_dtype type = (kern_dtype)arguments[TYPE].integer;
    const bool by_input = options->layout == KERN_LAYOUT_ROW_PER_INPUT;
    const int64_t size = kerni_dtype_size(type), rows = arguments[by_input ? INPUTS : OUTPUTS].integer,
                  row_bytes = size * arguments[by_input ? OUTPUTS : INPUTS].integer,
                  stride = arguments[STRIDE].integer ? size * arguments[STRIDE].integer : row_bytes;
    uint64_t sum = 0;
    for (int64_t row = 0; row < rows; row++)
        sum += hash_of((const char *)arguments[SRC].address + row * stride, row_bytes, (uint64_t)row);
    const void *const per_output[] = {options->scaling.scales, options->scaling.zero_points};
    for (int i = 0; type == KERN_I8 && i < KERNI_COUNT(per_output); i++)
        if (per_output[i])
            sum += hash_of(per_output[i], 4 * arguments[OUTPUTS].integer, (uint64_t)(rows + i));
    return sum;
}

static void take_glimpse(kerni_call *call)
{
    enum { MIN = 3, MAX };
    if (call->signature->glimpse == KERNI_GLIMPSE_RANGE) {
        call->glimpse.min = *(const float *)call->arguments[MIN].address;
        call->glimpse.max = *(const float *)call->arguments[MAX].address;
    } else if (call->signature->glimpse == KERNI_GLIMPSE_WEIGHTS) {
        call->glimpse.fingerprint = fingerprint(call->arguments);
    }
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
        const kerni_kind kind = call->signature->kinds[i];
        kerni_value value = d->values[i];
        if (kind == KERNI_IS_CACHE) {
            value.address = call->cache;
        } else if (kind == KERNI_IS_TABLES && d->known_tables) {
            value.address = d->known_tables;
        } else if (kind == KERNI_IS_TABLES && value.address) {
            value.address = room;
            room = copy_tables(d, room);
            *place_of_tables(log, d) = value.address;
        } else if (kind >= KERNI_IS_ROWS && value.address) {
            copy_struct(kind, value.address, room);
            value.address = room;
            room += copy_bytes[kind];
        }
        call->arguments[i] = value;
    }
}

static void read_arguments(const uint8_t *kinds, bool succeeded, va_list arguments, draft *d)
{
    for (d->count = 0; kinds[d->count] != KERNI_IS_ABSENT; d->count++) {
        const kerni_kind kind = kinds[d->count];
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
        d->bytes += (int64_t)sizeof *value + (value->address ? copy_bytes[kind] : 0);
        if (kind == KERNI_IS_CACHE)
            d->cache = value->address;
        if (kind == KERNI_IS_TABLES) {
            d->tables = value->address;
            d->table_count = 1;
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

    draft d;
    d.bytes = sizeof(kerni_call);
    d.cache = NULL;
    d.tables = NULL;
    d.table_count = 0;
    d.known_tables = NULL;
    va_list arguments;
    va_start(arguments, ctx);
    read_arguments(signature->kinds, status == KERN_OK, arguments, &d);
    va_end(arguments);
    if (d.tables)
        look_for_tables(log, &d);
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
    if (status == KERN_OK && kerni_on_cpu(ctx))
        take_glimpse(call);
    atomic_store_explicit(&call->bytes, (int32_t)d.bytes, memory_order_release);
    return status;
}

const kerni_recorder kerni_log_recorder = {begin, end};
