/* All that kern asks of the operating system. The folders linux, macos and windows implement it, and posix
 * has what the first two share. Each has several files, so that a program links only what it calls. No type
 * of any system appears here: `storage` is room for the largest of the systems' objects. */
#ifndef KERNI_RUNTIME_OS_H
#define KERNI_RUNTIME_OS_H

#include "runtime/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Threads ---- */

/* A thread's stack, which is address space until it is touched. With glibc the process's own setting holds.
 */
enum { KERNI_THREAD_STACK_BYTES = 8 << 20 };

/* It must not move while the thread runs. */
typedef struct kerni_thread {
    void (*run)(void *);
    void *argument;
    uint64_t storage[1];
} kerni_thread;

/* Returns 0, or the system's error number. The thread blocks signals, which belong to the host's threads, but
 * not faults, which the host's crash handler must still see. */
int kerni_thread_start(kerni_thread *thread, void (*run)(void *), void *argument);
void kerni_thread_join(kerni_thread *thread);
void kerni_thread_yield(void);

typedef struct kerni_semaphore {
    uint64_t storage[16];
} kerni_semaphore;

/* The count starts at 0. Returns 0, or the system's error number. The child of a fork() may post to a
 * semaphore of its parent's, to no effect, and may do nothing else with it. */
int kerni_semaphore_init(kerni_semaphore *semaphore);
void kerni_semaphore_destroy(kerni_semaphore *semaphore);
void kerni_semaphore_post(kerni_semaphore *semaphore);
void kerni_semaphore_wait(kerni_semaphore *semaphore);

/* ---- Locks. None needs destroying. ---- */

/* Zeros make an unlocked mutex. */
typedef struct kerni_mutex {
    uint64_t storage[8];
} kerni_mutex;

void kerni_mutex_lock(kerni_mutex *mutex);
void kerni_mutex_unlock(kerni_mutex *mutex);

/* A thread that waits to hold the lock alone goes before new sharers, so no thread may share it twice. */
typedef struct kerni_rwlock {
    uint64_t storage[33];
} kerni_rwlock;

/* Makes the lock free, whatever it was. Call it before the first use. */
void kerni_rwlock_reset(kerni_rwlock *lock);
void kerni_rwlock_lock_shared(kerni_rwlock *lock);
void kerni_rwlock_unlock_shared(kerni_rwlock *lock);
void kerni_rwlock_lock(kerni_rwlock *lock);
void kerni_rwlock_unlock(kerni_rwlock *lock);

/* It must be static, and is zeros until the function has been called. */
typedef struct kerni_once {
    uint64_t storage[2];
} kerni_once;

/* Calls `function` the first time. Every caller returns only after `function` has. */
void kerni_call_once(kerni_once *once, void (*function)(void));

/* Registers handlers for every later fork(). The latest `before` runs first. Returns false if memory ran
 * out. */
bool kerni_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* ---- Memory ---- */

/* From the heap, or NULL. `bytes` is a multiple of `alignment`, a power of two. */
void *kerni_os_allocate(size_t bytes, size_t alignment);
void kerni_os_free(void *memory);

/* New pages of zeros, or NULL. */
void *kerni_os_map_pages(size_t bytes);
void kerni_os_unmap_pages(void *pages, size_t bytes);

/* Hints for a range that starts at a page. The memory works whatever the system makes of them. */
void kerni_os_prefer_huge_pages(void *pages, size_t bytes);
void kerni_os_prefer_small_pages(void *pages, size_t bytes);

/* A range of the process's addresses. */
typedef struct kerni_mapping {
    int64_t begin, end;
    int64_t resident_bytes, huge_bytes; /* the huge ones are among the resident */
} kerni_mapping;

typedef struct kerni_mappings {
    kerni_mapping *list; /* the caller passes it to free() */
    int64_t count;
} kerni_mappings;

/* The list is empty if the system does not tell. Returns false if memory ran out before the list was
 * whole. */
__attribute__((cold)) bool kerni_os_list_mappings(kerni_mappings *mappings);

/* ---- Shared libraries. A build with BLAS=0 lacks these. ---- */

/* A variable of the environment; NULL if it is unset, or if the program has privileges that its user
 * lacks. */
const char *kerni_os_trusted_variable(const char *name);

/* Returns NULL on failure. A NULL `file` stands for the program. A search for a symbol also covers the
 * libraries that the program or the library has linked, except on Windows. */
void *kerni_os_open_library(const char *file);
void kerni_os_close_library(void *library);
void *kerni_os_find_symbol(void *library, const char *symbol);

/* Why this thread last failed to open a library or to find a symbol, or NULL. */
const char *kerni_os_library_error(void);

/* ---- The process and the machine ---- */

/* A clock that never goes back, from an arbitrary start. */
int64_t kerni_os_nanoseconds(void);

/* The numbers that the system's tools show. */
int32_t kerni_os_process_id(void);
int32_t kerni_os_thread_id(void);

/* How many CPUs the calling thread's affinity and the process's quota let it keep busy. At least 1. */
int64_t kerni_os_usable_cpus(void);

/* 0 if unknown. */
int64_t kerni_os_l3_cache_bytes(void);

#ifdef __x86_64__
/* Whether the system will keep AVX-512's registers intact. `is_enabled` is whether XCR0 says that it saves
 * them now. */
bool kerni_os_allows_avx512(bool is_enabled);
#endif

#ifdef __aarch64__
/* An Arm CPU tells its features only to the operating system. */
typedef struct kerni_arm_features {
    bool neon, dotprod, i8mm, bf16;
} kerni_arm_features;

kerni_arm_features kerni_os_arm_features(void);
#endif

#ifdef __cplusplus
}
#endif

#endif
