/* What a log holds, and how it is read. */
#ifndef KERNI_PROFILE_LOG_LOG_H
#define KERNI_PROFILE_LOG_LOG_H

#include <stdatomic.h>

#include "formulas/random.h"
#include "kern/log.h"
#include "profile/log/clock.h"
#include "profile/logged_call.h"

/* Reading a log is rare, so such a function, and what leads to it, is compiled for size. */
#define KERNI_COLD __attribute__((cold))

enum { KERNI_CPU = -1 }; /* as the number of a device */

/* A call's tables. Calls with the same ones mostly share a list. */
typedef struct kerni_logged_tables {
    int64_t count;
    struct kerni_logged_table {
        kern_rows rows;
        const kern_cache *cache; /* only to be compared */
    } tables[];
} kerni_logged_tables;

/* A cache, with its tallies as far as the device had got. */
typedef struct kerni_logged_cache {
    int64_t number, slots, rows, table_bytes, free_bytes;
    int64_t hits, misses;
    int64_t crowded_out; /* the misses that found no empty slot */
} kerni_logged_cache;

typedef struct kerni_logged_weights {
    int64_t outputs, inputs;
    kern_dtype packed_type;
} kerni_logged_weights;

/* An argument. One that is a struct has the `address` of the log's copy, or NULL if the call failed. */
typedef union kerni_value {
    int64_t integer;
    double real;
    const void *address;
} kerni_value;

/* The copies of its structs follow the arguments. */
typedef struct kerni_call {
    _Atomic int32_t bytes; /* up to the next record; 0 until this one is complete */
    kern_status status;
    int32_t device, thread;
    int64_t start, duration; /* in ticks, from the log's creation */
    const kerni_signature *signature;
    const kerni_logged_cache *cache; /* that it used, or NULL */
    union {
        struct {
            float min, max; /* known only on the CPU */
        };
        uint64_t fingerprint;
    } glimpse;
    kerni_value arguments[];
} kerni_call;

enum { KERNI_RECENT_TABLES = 256 };

/* Records are added without a lock, which a fork() could leave held, and never change. */
struct kern_log {
    kerni_recorder recorder;
    kerni_instant created;
    int64_t capacity;
    _Atomic int64_t owners; /* its creator, and the reports on it */
    const kerni_logged_tables *_Atomic recent_tables[KERNI_RECENT_TABLES];
    _Alignas(KERNI_LINE) _Atomic int64_t used; /* it may pass `capacity` */
    _Atomic int64_t dropped;
    _Alignas(KERNI_LINE) char records[];
};

extern const kerni_recorder kerni_log_recorder;

/* By the system's clock, from the log's creation to now. */
KERNI_COLD double kerni_nanoseconds_per_tick(const kern_log *log);

static inline int32_t kerni_device_of(const kern_context *ctx)
{
    return kerni_on_cpu(ctx) ? KERNI_CPU : ctx->device;
}

static inline kern_log *kerni_log_of(const kern_context *ctx) { return ctx ? (kern_log *)ctx->log : NULL; }

/* The call that ended next, or NULL. The first follows NULL. */
KERNI_COLD const kerni_call *kerni_next_call(const kern_log *log, const kerni_call *call);

/* Whether the call is of that function. */
KERNI_COLD bool kerni_is_call(const kerni_call *call, const char *name);

/* By its name in the header. It is 0 or NULL if the function has none such. */
KERNI_COLD kerni_value kerni_argument(const kerni_call *call, const char *name);

/* Steps through the `arguments` of a signature, and gives the length of the name that it passed. */
static inline size_t kerni_pass_name(const char **names)
{
    const size_t length = strcspn(*names, ",");
    *names += length + ((*names)[length] ? sizeof ", " - 1 : 0);
    return length;
}

#endif
