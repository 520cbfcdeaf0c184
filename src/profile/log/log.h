/* What a log holds, and how it is read. */
#ifndef KERNI_PROFILE_LOG_LOG_H
#define KERNI_PROFILE_LOG_LOG_H

#include <stdatomic.h>

#include "formulas/random.h"
#include "kern/log.h"
#include "profile/log/clock.h"
#include "profile/logged_call.h"

/* Marks the functions that read a log. They run rarely, so they and their callers are compiled for size. */
#define KERNI_COLD __attribute__((cold))

enum { KERNI_CPU = -1 }; /* as the number of a device */

/* A call's tables. Calls on the same tables usually share one list. */
typedef struct kerni_logged_tables {
    int64_t count;
    int64_t set; /* the number of the set that they are, or 0 */
    struct kerni_logged_table {
        kern_rows rows;
        const kern_cache *cache; /* only compared: it may have been destroyed */
    } tables[];
} kerni_logged_tables;

/* Whether the log keeps such an argument as kerni_logged_tables. */
static inline bool kerni_lists_tables(kerni_argument_kind kind)
{
    return kind == KERNI_IS_TABLES || kind == KERNI_IS_TABLE_SET;
}

/* A cache, with the tallies that the device had reported by the time of the call. */
typedef struct kerni_logged_cache {
    int64_t number, slots, rows, table_bytes, free_bytes;
    int64_t hits, misses;
    int64_t crowded_out; /* the misses that found no empty slot */
} kerni_logged_cache;

typedef struct kerni_logged_weights {
    int64_t outputs, inputs;
    kern_dtype packed_type;
    int32_t group_size;
} kerni_logged_weights;

/* An argument. For a struct, `address` is that of the log's copy, or NULL if the call failed. */
typedef union kerni_value {
    int64_t integer;
    double real;
    const void *address;
} kerni_value;

/* The record of one call. Copies of the structs that it was given follow `arguments`. */
typedef struct kerni_call {
    _Atomic int32_t bytes; /* up to the next record; 0 until the record is complete */
    kern_status status;
    int32_t device, thread;
    int64_t start, duration; /* in ticks, from the log's creation */
    const kerni_signature *signature;
    const kerni_logged_cache *cache; /* the cache that the call used, or NULL */
    union {
        struct {
            float min, max; /* known only on the CPU */
        };
        uint64_t fingerprint;
    } glimpse;
    kerni_value arguments[];
} kerni_call;

enum { KERNI_RECENT_TABLES = 256 }; /* slots in the hash table of lists that calls may share */

/* Records are added without a lock, which a fork() could leave held, and never change. */
struct kern_log {
    kerni_recorder recorder;
    kerni_instant created;
    int64_t capacity;
    _Atomic int64_t owners; /* its creator, and the reports on it */
    const kerni_logged_tables *_Atomic recent_tables[KERNI_RECENT_TABLES];
    _Alignas(KERNI_LINE) _Atomic int64_t used; /* bytes of `records`; it may pass `capacity` */
    _Atomic int64_t dropped;
    _Alignas(KERNI_LINE) char records[];
};

extern const kerni_recorder kerni_log_recorder;

/* Fills in the `glimpse` of a call that succeeded on the CPU, if its signature asks for one. */
void kerni_take_glimpse(kerni_call *call);

/* The length of a tick, measured by the system's clock from the log's creation to now. */
KERNI_COLD double kerni_nanoseconds_per_tick(const kern_log *log);

static inline int32_t kerni_device_of(const kern_context *ctx)
{
    return kerni_on_cpu(ctx) ? KERNI_CPU : ctx->device;
}

static inline kern_log *kerni_log_of(const kern_context *ctx) { return ctx ? (kern_log *)ctx->log : NULL; }

/* The call that ended after `call`, or NULL if there is none. Pass NULL to get the first. */
KERNI_COLD const kerni_call *kerni_next_call(const kern_log *log, const kerni_call *call);

/* Whether the call is of the entry point `name`. */
KERNI_COLD bool kerni_is_call(const kerni_call *call, const char *name);

/* The argument that the public header calls `name`, or zero if the entry point has no such argument. */
KERNI_COLD kerni_value kerni_argument(const kerni_call *call, const char *name);

/* Moves `*names` past one name in the `arguments` of a signature, and returns the length of that name. */
static inline size_t kerni_skip_name(const char **names)
{
    const size_t length = strcspn(*names, ",");
    *names += length + ((*names)[length] ? sizeof ", " - 1 : 0);
    return length;
}

#endif
