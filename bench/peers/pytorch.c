/* PyTorch's observers, trainers and sparse operators are Python, so an interpreter runs them in this process,
 * between kern's samples. */
#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "bench/embedding/traffic.h"
#include "bench/harness/harness.h"

static int (*run_text)(const char *text);

static void start_python(void)
{
    char home[PATH_MAX], executable[PATH_MAX], library[PATH_MAX];
    if (!bench_find_peer("environment", home) || !bench_find_peer("environment/bin/python", executable) ||
        !bench_find_peer("environment/lib/libpython3.so", library))
        bench_die("PyTorch's files are missing; run `make bench PEERS=1`");
    setenv("PYTHONHOME", home, 1);
    setenv("PYTHONPATH", dirname(home), 1);
    setenv("PYTHONEXECUTABLE", executable, 1); /* or it would adopt a virtual environment on the PATH */
    if (strcmp(kern_cpu_isa(), "avx512") != 0)
        setenv("ATEN_CPU_CAPABILITY", "avx2", 1);
    void *python = dlopen(library, RTLD_NOW | RTLD_GLOBAL);
    if (!python)
        bench_die("cannot load Python: %s", dlerror());
    void (*initialize)(int signals);
    *(void **)&initialize = dlsym(python, "Py_InitializeEx");
    *(void **)&run_text = dlsym(python, "PyRun_SimpleString");
    initialize(0);
}

void bench_load_python(const char *module, void *slot)
{
    char text[256];
    snprintf(text, sizeof text,
             "from ctypes import c_void_p, cast\nfrom %s import RUN_FROM_C\n"
             "c_void_p.from_address(%p).value = cast(RUN_FROM_C, c_void_p).value",
             module, slot);
    if (!run_text)
        start_python();
    if (run_text(text) != 0)
        bench_die("cannot run %s.py", module);
}

static bool is_there(const char *name)
{
    char path[PATH_MAX];
    return bench_find_peer(name, path);
}

static bool has_package(const char *package)
{
    char name[80], pattern[PATH_MAX];
    glob_t found;
    snprintf(name, sizeof name, "environment/lib/python3*/site-packages/%s", package);
    bench_find_peer(name, pattern);
    bool has = glob(pattern, 0, NULL, &found) == 0;
    globfree(&found);
    return has;
}

/* ---- Observers ---- */

static void run_observer(const bench_args *a, bool chooses)
{
    static int (*run)(int kind, bool chooses, const void *x, int64_t outer, int64_t channels, int64_t inner,
                      void *dst);
    if (!run)
        bench_load_python("pytorch_observers", &run);
    if (run((int)a->kind, chooses, a->src, a->outer, a->channels, a->inner, a->dst) != 1)
        bench_die("PyTorch's observer failed");
}

static void observe(const bench_args *a) { run_observer(a, false); }
static void choose(const bench_args *a) { run_observer(a, true); }

bench_peer bench_pytorch_observer(bool chooses)
{
    return (bench_peer){.name = "pytorch",
                        .run = !is_there("pytorch_observers.py") ? NULL
                               : chooses                         ? choose
                                                                 : observe};
}

/* ---- Trainers ---- */

enum { FBGEMM, PYTORCH };
enum { SET_UP, FORWARD, BACKWARD };

typedef struct trainer_case {
    int64_t tables, batch, index_count, is_f16, optimizer;
    const void *shapes, *weights, *state, *indices, *offsets, *gradient;
} trainer_case;

static void run_trainer(int action, int peer, const bench_args *a)
{
    static int (*run)(int action, int peer, const trainer_case *c);
    if (!run)
        bench_load_python("pytorch_trainers", &run);
    const bench_traffic *traffic = a->traffic;
    const bench_batch_arrays *arrays = bench_batch_of_turn(a);
    const trainer_case c = {.tables = traffic->table_count,
                            .batch = traffic->batch,
                            .index_count = arrays->index_count,
                            .is_f16 = traffic->format == KERN_ROW_F16,
                            .optimizer = traffic->optimizer,
                            .shapes = traffic->shapes,
                            .weights = a->src,
                            .state = a->dst,
                            .indices = arrays->indices,
                            .offsets = arrays->offsets,
                            .gradient = traffic->gradient};
    if ((action == FORWARD && a->turn == 0 && run(SET_UP, peer, &c) != 1) || run(action, peer, &c) != 1)
        bench_die("the trainer in Python failed");
}

static void fbgemm_forward(const bench_args *a) { run_trainer(FORWARD, FBGEMM, a); }
static void fbgemm_backward(const bench_args *a) { run_trainer(BACKWARD, FBGEMM, a); }
static void pytorch_forward(const bench_args *a) { run_trainer(FORWARD, PYTORCH, a); }
static void pytorch_backward(const bench_args *a) { run_trainer(BACKWARD, PYTORCH, a); }

void bench_pytorch_trainers(const bench_args *args, bench_peer peers[BENCH_PEERS])
{
    const kern_optimizer_kind kind = args->traffic->optimizer;
    if (!is_there("pytorch_trainers.py") || kind > KERN_OPTIMIZER_ROWWISE_ADAGRAD)
        return;
    if (args->traffic->format != KERN_ROW_BF16 && has_package("fbgemm_gpu"))
        peers[FBGEMM] = (bench_peer){.name = "fbgemm_gpu", .run = fbgemm_backward, .before = fbgemm_forward};
    if (args->traffic->format == KERN_ROW_F32) /* PyTorch's state is not row-wise */
        peers[PYTORCH] = (bench_peer){.name = "pytorch",
                                      .run = pytorch_backward,
                                      .may_differ = kind == KERN_OPTIMIZER_ROWWISE_ADAGRAD,
                                      .before = pytorch_forward};
}

/* ---- Sparse operators ---- */

static void run_sparse(const bench_args *a)
{
    static int (*run)(bool is_first, const struct bench_sparse *c, const void *src, void *dst);
    if (!run)
        bench_load_python("pytorch_sparse", &run);
    if (run(a->turn == 0, a->sparse, a->src, a->dst) != 1)
        bench_die("the sparse operator in Python failed");
}

bench_peer bench_pytorch_sparse(const char *package)
{
    return (bench_peer){.name = package,
                        .run = is_there("pytorch_sparse.py") && has_package(package) ? run_sparse : NULL};
}
