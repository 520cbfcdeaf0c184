/* Usage: PROGRAM --isa     names the tier that this program would test
 *        PROGRAM --list    lists the checks
 *        PROGRAM CHECK     runs one, from the repository's root */
#include "runner.h"

#include <stdio.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#endif

void fail(const char *file, int line, const char *complaint)
{
    fprintf(stderr, "%s:%d: %s (last error: %s)\n", file, line, complaint, kern_last_error());
    exit(1);
}

enum { MOST_THREADS = 8 };

typedef struct host_thread {
    void (*run)(int index);
    int index;
#ifdef _WIN32
    HANDLE handle;
#else
    pthread_t handle;
#endif
} host_thread;

#ifdef _WIN32
static DWORD WINAPI enter(void *argument)
#else
static void *enter(void *argument)
#endif
{
    const host_thread *thread = argument;
    thread->run(thread->index);
    return 0;
}

#ifdef _WIN32
static void start(host_thread *t) { REQUIRE((t->handle = CreateThread(NULL, 0, enter, t, 0, NULL))); }
static void join(host_thread *t)
{
    REQUIRE(WaitForSingleObject(t->handle, INFINITE) == WAIT_OBJECT_0 && CloseHandle(t->handle));
}
#else
static void start(host_thread *t) { REQUIRE(pthread_create(&t->handle, NULL, enter, t) == 0); }
static void join(host_thread *t) { REQUIRE(pthread_join(t->handle, NULL) == 0); }
#endif

void run_on_threads(int count, void (*run)(int index))
{
    host_thread threads[MOST_THREADS];
    REQUIRE(count <= MOST_THREADS);
    for (int i = 0; i < count; i++) {
        threads[i] = (host_thread){.run = run, .index = i};
        start(&threads[i]);
    }
    for (int i = 0; i < count; i++)
        join(&threads[i]);
}

int main(int argc, char **argv)
{
#ifdef API_CHECKS_ONLY
    const check *const lists[] = {api_checks, NULL};
#else
    const check *const lists[] = {api_checks, runtime_checks, NULL};
#endif
    const char *wanted = argc == 2 ? argv[1] : "";
    if (strcmp(wanted, "--isa") == 0)
        return puts(kern_cpu_isa()) < 0;
    const bool is_listing = strcmp(wanted, "--list") == 0;
    for (int i = 0; lists[i]; i++) {
        for (const check *c = lists[i]; c->name; c++) {
            if (is_listing) {
                puts(c->name);
            } else if (strcmp(wanted, c->name) == 0) {
                c->run();
                return 0;
            }
        }
    }
    if (!is_listing)
        fprintf(stderr, "there is no check named '%s'\n", wanted);
    return is_listing ? 0 : 2;
}
