#include "report.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <execinfo.h>
#include <set>
#include <string>
#include <unistd.h>

#include "grid.h"

namespace emulator
{

static void print_source_lines()
{
    void *frames[10];
    int count = backtrace(frames, 10);
    std::string command = "addr2line -Cfipe /proc/" + std::to_string(getpid()) + "/exe";
    for (int i = 0; i < count; i++) {
        char call[24];
        snprintf(call, sizeof call, " %p", static_cast<char *>(frames[i]) - 1);
        command += call;
    }
    if (system((command + " | grep -E '\\.(c|cu|cuh):' >&2").c_str()) != 0)
        fputs("(no source lines)\n", stderr);
}

void fail(const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (running_stack)
        fprintf(stderr, "GPU emulator: block %u, thread %u: %s\n", place.block.x, place.thread.x, message);
    else
        fprintf(stderr, "GPU emulator: %s\n", message);
    print_source_lines();
    abort();
}

void log_launch(const void *kernel)
{
    static const char *path = getenv("KERN_EMULATOR_LAUNCH_LOG");
    static std::set<const void *> logged;
    if (!path || !logged.insert(kernel).second)
        return;
    FILE *log = fopen(path, "a");
    if (!log)
        fail("cannot append to %s", path);
    fprintf(log, "%016zx\n", reinterpret_cast<size_t>(kernel));
    fclose(log);
}

} // namespace emulator
