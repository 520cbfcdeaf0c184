/* Runs each planted bug and its corrected version in a process of its own. */
#include <cstdio>
#include <cstdlib>
#include <string>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "planted.cuh"

void expect(bool condition)
{
    if (condition)
        return;
    fprintf(stderr, "%s\n", wrong_result);
    _exit(1);
}

int *fresh_ints(int count)
{
    int *ints;
    expect(cudaMalloc(&ints, count * sizeof(int)) == cudaSuccess);
    return ints;
}

int *zeroed_ints(int count)
{
    int *ints = fresh_ints(count);
    expect(cudaMemsetAsync(ints, 0, count * sizeof(int)) == cudaSuccess);
    return ints;
}

cudaStream_t new_stream(unsigned flags)
{
    cudaStream_t stream;
    expect(cudaStreamCreateWithFlags(&stream, flags) == cudaSuccess);
    return stream;
}

int fetch(const int *on_device)
{
    int value;
    expect(cudaMemcpyAsync(&value, on_device, sizeof value, cudaMemcpyDefault) == cudaSuccess);
    return value;
}

/* Returns whether the run succeeded, and adds what it said to `report`. */
static bool run_apart(const PlantedBug &planted, bool bug, std::string &report)
{
    int ends[2];
    expect(pipe(ends) == 0);
    pid_t child = fork();
    expect(child >= 0);
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        planted.run(bug);
        expect(cudaDeviceSynchronize() == cudaSuccess);
        _exit(0);
    }
    close(ends[1]);
    char text[4096];
    for (ssize_t length; (length = read(ends[0], text, sizeof text)) > 0;)
        report.append(text, length);
    close(ends[0]);
    int status;
    expect(waitpid(child, &status, 0) == child);
    return status == 0;
}

int main()
{
    rlimit no_core_files = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core_files);

    int passed = 0, failed = 0;
    for (const auto *list : {&memory_bugs, &thread_bugs, &host_bugs, &stream_bugs}) {
        for (const PlantedBug &planted : *list) {
#ifdef __SANITIZE_THREAD__
            const char *words = planted.race_report;
#else
            const char *words = planted.asan_report;
#endif
            std::string report;
            bool good = run_apart(planted, false, report);
            if (!good)
                printf("%s: the corrected version was rejected\n%s", planted.name, report.c_str());
            if (good && words &&
                (run_apart(planted, true, report) || report.find(words) == std::string::npos)) {
                printf("%s: the bug was not rejected with '%s'\n%s", planted.name, words, report.c_str());
                good = false;
            }
            ++(good ? passed : failed);
        }
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed > 0;
}
