/* Checks that a system keeps the contracts of runtime/os.h. */
#include <stdatomic.h>

#include "runner.h"
#include "runtime/os.h"

enum { TURNS = 2000 };

static kerni_semaphore turn_of[2];
static int turns_taken;

static void take_turns(int index)
{
    for (int i = 0; i < TURNS; i++) {
        kerni_semaphore_wait(&turn_of[index]);
        REQUIRE(turns_taken++ % 2 == index);
        kerni_semaphore_post(&turn_of[1 - index]);
    }
}

static void check_semaphores(void)
{
    REQUIRE(kerni_semaphore_init(&turn_of[0]) == 0 && kerni_semaphore_init(&turn_of[1]) == 0);
    kerni_semaphore_post(&turn_of[0]);
    run_on_threads(2, take_turns);
    REQUIRE(turns_taken == 2 * TURNS);
    kerni_semaphore_post(&turn_of[0]);
    for (int i = 0; i < 2; i++) /* the last turn's post counts too */
        kerni_semaphore_wait(&turn_of[0]);
    kerni_semaphore_destroy(&turn_of[0]);
    kerni_semaphore_destroy(&turn_of[1]);
}

static kerni_once once;
static kerni_mutex mutex;
static kerni_rwlock rwlock;
static int first_calls, under_mutex, under_rwlock;

/* Loses counts unless something keeps the other threads out. */
static void count_slowly(int *count)
{
    const int before = *count;
    kerni_thread_yield();
    *count = before + 1;
}

static void set_up(void)
{
    kerni_rwlock_reset(&rwlock);
    count_slowly(&first_calls);
}

static void count_under_locks(int index)
{
    (void)index;
    kerni_call_once(&once, set_up);
    REQUIRE(first_calls == 1);
    for (int i = 0; i < 50; i++) {
        kerni_mutex_lock(&mutex);
        count_slowly(&under_mutex);
        kerni_mutex_unlock(&mutex);
        kerni_rwlock_lock(&rwlock);
        count_slowly(&under_rwlock);
        kerni_rwlock_unlock(&rwlock);
    }
}

static void check_locks(void)
{
    run_on_threads(4, count_under_locks);
    REQUIRE(under_mutex == 4 * 50 && under_rwlock == 4 * 50);
}

enum { MOST_PASSING_READERS = 200 };
static atomic_int readers_passed;
static atomic_bool is_held, is_writer_coming, has_written;

static void pause_for(int64_t nanoseconds)
{
    for (const int64_t end = kerni_os_nanoseconds() + nanoseconds; kerni_os_nanoseconds() < end;)
        kerni_thread_yield();
}

/* Shares the lock until the other reader has passed it too often, or has stopped for a while. */
static void hold_lock(void)
{
    kerni_rwlock_lock_shared(&rwlock);
    is_held = true;
    while (!is_writer_coming)
        kerni_thread_yield();
    for (int seen = -1; seen != readers_passed; pause_for(200000000))
        seen = readers_passed;
    kerni_rwlock_unlock_shared(&rwlock);
}

static void wait_to_write(void)
{
    while (!is_held)
        kerni_thread_yield();
    is_writer_coming = true;
    kerni_rwlock_lock(&rwlock);
    has_written = true;
    kerni_rwlock_unlock(&rwlock);
}

/* The pauses give the writer two seconds to start waiting. From then on this reader must wait behind it. */
static void keep_reading(void)
{
    while (!is_writer_coming)
        kerni_thread_yield();
    while (!has_written && readers_passed < MOST_PASSING_READERS) {
        kerni_rwlock_lock_shared(&rwlock);
        readers_passed++;
        kerni_rwlock_unlock_shared(&rwlock);
        pause_for(10000000);
    }
}

static void play_role(int index)
{
    void (*const roles[])(void) = {hold_lock, wait_to_write, keep_reading};
    roles[index]();
}

/* Every role ends by itself, even if the lock lets readers pass a waiting writer. */
static void check_writers_go_first(void)
{
    kerni_rwlock_reset(&rwlock);
    run_on_threads(3, play_role);
    REQUIRE(has_written && readers_passed < MOST_PASSING_READERS);
}

/* It uses more stack than musl, macOS or Windows gives by default, from the top down. */
static void use_stack(void *id)
{
    volatile char room[3 << 19];
    for (int i = COUNT(room) - 1; i >= 0; i -= 1024)
        room[i] = 1;
    *(int32_t *)id = room[COUNT(room) - 1] ? kerni_os_thread_id() : 0;
}

static void check_own_thread(void)
{
    kerni_thread thread;
    int32_t id = 0;
    REQUIRE(kerni_thread_start(&thread, use_stack, &id) == 0);
    kerni_thread_join(&thread);
    REQUIRE(id != 0 && id != kerni_os_thread_id());
}

static void check_machine(void)
{
    const int64_t start = kerni_os_nanoseconds(), cache = kerni_os_l3_cache_bytes();
    for (int64_t now = start; now == start; now = kerni_os_nanoseconds()) /* it ends if the clock runs */
        kerni_thread_yield();
    REQUIRE(kerni_os_nanoseconds() > start);
    REQUIRE(kerni_os_process_id() > 0 && kerni_os_usable_cpus() >= 1);
    REQUIRE(cache == 0 || (cache >= 1 << 18 && cache < INT64_C(1) << 34));
}

static void check_libraries(void)
{
#if defined(_WIN32)
    void *library = kerni_os_open_library("msvcrt.dll");
#else
    void *library = kerni_os_open_library(NULL);
#endif
    REQUIRE(library);
    int (*const to_int)(const char *) = (int (*)(const char *))kerni_os_find_symbol(library, "atoi");
    REQUIRE(to_int && to_int("42") == 42);
    REQUIRE(!kerni_os_find_symbol(library, "no_such_symbol"));
    const char *reason = kerni_os_library_error();
    REQUIRE(reason && strstr(reason, "no_such_symbol"));
    kerni_os_close_library(library);
    REQUIRE(!kerni_os_open_library("./no_such_library"));
    reason = kerni_os_library_error();
    REQUIRE(reason && strstr(reason, "no_such_library"));
}

const check runtime_checks[] = {
    {"semaphores", check_semaphores},
    {"locks", check_locks},
    {"writers_go_first", check_writers_go_first},
    {"own_thread", check_own_thread},
    {"machine", check_machine},
    {"libraries", check_libraries},
    {NULL, NULL},
};
