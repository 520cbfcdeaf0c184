/* FBGEMM comes in an adapter beside the program. Loading it by hand keeps PyTorch's own BLAS and C++ runtime
 * away from the rest. */
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/embedding/traffic.h"
#include "bench/harness/harness.h"

typedef bench_fn *finder(const char *operation, const bench_args *args);
static finder *find, *find_bags, *find_linear, *find_conv;

bool bench_find_peer(const char *name, char *path)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return false;
    snprintf(path, PATH_MAX, "%s/peers/%s", dirname(program), name);
    return access(path, F_OK) == 0;
}

const char *bench_load_fbgemm(int32_t threads)
{
    bool held_to_avx2 = strcmp(kern_cpu_isa(), "avx512") != 0;
    char adapter[PATH_MAX];
    if (!bench_find_peer(held_to_avx2 ? "fbgemm-avx2.so" : "fbgemm-native.so", adapter))
        return NULL;
    if (held_to_avx2) {
        setenv("FBGEMM_ENABLE_INSTRUCTIONS", "AVX2", 1);
        setenv("ONEDNN_MAX_CPU_ISA", "AVX2", 1);
    }
    char count[16];
    snprintf(count, sizeof count, "%d", threads);
    setenv("OMP_NUM_THREADS", count, 1); /* for oneDNN and PyTorch */
    setenv("KMP_BLOCKTIME", "1", 1);     /* ms; their idle threads must be asleep by kern's next sample */
    void *library = dlopen(adapter, RTLD_NOW | RTLD_LOCAL);
    const char *const *version = library ? dlsym(library, "bench_fbgemm_version") : NULL;
    if (!version)
        bench_die("cannot load FBGEMM: %s", dlerror());
    *(void **)&find = dlsym(library, "bench_fbgemm_find");
    *(void **)&find_bags = dlsym(library, "bench_fbgemm_find_bags");
    *(void **)&find_linear = dlsym(library, "bench_fbgemm_find_linear");
    *(void **)&find_conv = dlsym(library, "bench_fbgemm_find_conv");
    return *version;
}

bench_peer bench_fbgemm(const char *operation, const bench_args *args)
{
    finder *own = args->conv ? find_conv : args->weight_type ? find_linear : args->traffic ? find_bags : find;
    return (bench_peer){.name = "fbgemm", .run = own ? own(operation, args) : NULL};
}

void bench_fbgemm_bags(bench_case *c)
{
    c->peers[0] = bench_fbgemm("bags", &c->args);
    c->peers[1] = bench_fbgemm("bags_far", &c->args);
    c->peers[1].name = "fbgemm_64";
    c->peers[1].library = "fbgemm";
    c->tolerance = c->args.traffic->format > KERN_ROW_BF16 ? 1e-3 : 0;
}
