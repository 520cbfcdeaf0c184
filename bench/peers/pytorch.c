/* PyTorch's observers are Python, so an interpreter runs them in this process, between kern's samples. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "../harness.h"

/* run() of pytorch_observers.py, which stores it here. */
static int (*run_in_python)(int kind, bool chooses, const void *x, int64_t outer, int64_t channels,
                            int64_t inner, void *dst);

static void start_python(void)
{
    char home[PATH_MAX], executable[PATH_MAX], library[PATH_MAX], script[PATH_MAX], line[64];
    if (!bench_find_peer("torch", home) || !bench_find_peer("torch/bin/python", executable) ||
        !bench_find_peer("torch/lib/libpython3.so", library) ||
        !bench_find_peer("pytorch_observers.py", script))
        bench_die("PyTorch's files are missing; run `make bench PEERS=1`");
    setenv("PYTHONHOME", home, 1);
    setenv("PYTHONEXECUTABLE", executable, 1); /* or it would adopt a virtual environment on the PATH */
    if (strcmp(kern_cpu_isa(), "avx512") != 0)
        setenv("ATEN_CPU_CAPABILITY", "avx2", 1);
    void *python = dlopen(library, RTLD_NOW | RTLD_GLOBAL);
    if (!python)
        bench_die("cannot load Python: %s", dlerror());
    void (*initialize)(int signals);
    int (*run_text)(const char *text), (*run_file)(FILE * file, const char *name, int close);
    *(void **)&initialize = dlsym(python, "Py_InitializeEx");
    *(void **)&run_text = dlsym(python, "PyRun_SimpleString");
    *(void **)&run_file = dlsym(python, "PyRun_SimpleFileEx");
    initialize(0);
    snprintf(line, sizeof line, "publish(%p)", (void *)&run_in_python);
    FILE *file = fopen(script, "r");
    if (!file || run_file(file, script, 1) != 0 || run_text(line) != 0)
        bench_die("cannot run %s", script);
}

static void run(const bench_args *a, bool chooses)
{
    if (!run_in_python)
        start_python();
    if (run_in_python((int)a->kind, chooses, a->src, a->outer, a->channels, a->inner, a->dst) != 1)
        bench_die("PyTorch's observer failed");
}

static void observe(const bench_args *a) { run(a, false); }
static void choose(const bench_args *a) { run(a, true); }

bench_peer bench_pytorch_observer(bool chooses)
{
    char path[PATH_MAX];
    bool is_there = bench_find_peer("pytorch_observers.py", path);
    return (bench_peer){"pytorch", !is_there ? NULL : chooses ? choose : observe, 0};
}
