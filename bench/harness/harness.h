/* The parts of kern-bench that are the same for every family. */
#ifndef BENCH_HARNESS_HARNESS_H
#define BENCH_HARNESS_HARNESS_H

#include <stdio.h>

#include "bench.h"
#include "random.h"

__attribute__((noreturn, format(printf, 1, 2))) void bench_die(const char *format, ...);

/* The numbers of cases that a quick run does not take, by its two reasons. */
typedef struct bench_left_out {
    int too_large, not_in_sample;
} bench_left_out;

/* What a run is on. */
typedef struct bench_setup {
    const char *device;
    int32_t threads;
    bool smoke;
    const char *fbgemm, *openblas; /* their versions, or NULL */
    const char *logs_folder;       /* or NULL */
    const struct bench_gpu *gpu;   /* NULL on the CPU */
    double copy_bandwidth;         /* the GPU's, in GB/s */
    bench_left_out left_out;
} bench_setup;

/* ---- selection.c ---- */

enum { BENCH_MAX_CASES = 2048 };

typedef struct bench_selection {
    const char *filter;
    bool on_gpu;
    bool tiny; /* sizes are those of a smoke run */
    bool one_a_group;
    const char *logs_folder; /* or NULL */
} bench_selection;

/* Gathers the families' cases: at least one. Call it once, before anything that depends on the selection. */
bench_case *bench_select(const bench_selection *wanted, int *count);

/* Such a case starts from cold caches, and each of its samples is one call. */
bool bench_is_long(const bench_case *c);

/* Where its data lives. */
const char *bench_level_of(const bench_case *c);

/* ---- quick.c ---- */

/* A quick run takes no case that needs more memory than this. Of each group and level it takes so many. */
enum { BENCH_QUICK_MOST_GB = 3, BENCH_QUICK_CASES_IN_DRAM = 2, BENCH_QUICK_CASES_IN_CACHE = 4 };

/* Removes the cases that a quick run does not take, keeps the order of the others, and updates `count`. */
bench_left_out bench_keep_quick_cases(bench_case *cases, int *count);

/* ---- calls.c ---- */

/* Runs each case once on the CPU, and prints a line for each call of kern that its clock would cover. */
void bench_list_calls(bench_case *cases, int count);

/* ---- data.c ---- */

typedef struct bench_array {
    void *data;
    int64_t bytes;
    kern_dtype filled_with;
    int64_t spoiled_bytes;    /* at its start, by a case */
    struct bench_array *next; /* of those that bench_release_data() frees */
} bench_array;

/* Makes an array at least so large. If it grows, it loses its contents. */
void bench_reserve(kern_context *ctx, bench_array *a, int64_t bytes,
                   kern_status (*allocate)(kern_context *, int64_t, void **));

/* Frees the array, if it has been reserved. It may be reserved again. */
void bench_release(kern_context *ctx, bench_array *a);

/* Puts seeded values in the first `bytes` of the array. */
void bench_fill(kern_context *ctx, bench_array *a, kern_dtype type, int64_t bytes);

/* Repeats some bytes of the host's over memory on the context's device. */
void bench_tile(kern_context *ctx, const void *pattern, int64_t pattern_bytes, void *to, int64_t bytes);
void bench_zero(kern_context *ctx, void *to, int64_t bytes);

/* kern_zipf() with the exponent and the seed that all cases share. */
void bench_zipf(kern_context *ctx, kern_dtype type, void *to, int64_t n, int64_t rows);

/* Points the case's arguments at arrays on the context's device, with seeded values in the inputs. */
void bench_provide_data(kern_context *ctx, bench_case *c);

/* Frees every array, after which another context may have them. */
void bench_release_data(kern_context *ctx);

/* ---- measure.c ---- */

typedef struct bench_result {
    bench_case c;
    const char *level; /* where the data lives */
    double ns, ceiling_ns, peer_ns[BENCH_PEERS];
    double spread; /* the interquartile range of kern's samples, over their median; 0 on a GPU */
} bench_result;

bench_result bench_measure(const bench_case *c, int32_t threads);

/* Sorts the samples. */
double bench_median(double *samples, int count);

/* ---- ceiling.c ---- */

/* Plain loops that move the bytes of a case. Which variant is fastest depends on the size and the machine. */
enum { BENCH_CEILING_VARIANTS = 6 };
void bench_ceiling(const bench_case *c, const bench_args *args, int variant);

/* bench_args.run_shares, on the context's pool. */
void bench_run_shares(const bench_args *args, int64_t bytes, bench_share_task *task, void *work);

/* Drops the bytes from every cache. */
void bench_flush(const void *data, int64_t bytes);

/* ---- peers/ ---- */

/* Whether `PEERS=1` has put the file `name` beside the program. `path` has PATH_MAX bytes. */
bool bench_find_peer(const char *name, char *path);

/* Stores the RUN_FROM_C of a Python module of those files in the function pointer at `slot`. */
void bench_load_python(const char *module, void *slot);

/* Loads FBGEMM, held to kern's instruction set, if it was built. Returns its version, or NULL. */
const char *bench_load_fbgemm(int32_t threads);
const char *bench_start_openblas(void);

/* ---- output.c ---- */

void bench_print_heading(const bench_setup *setup);
void bench_print_left_out(bench_left_out left_out); /* prints nothing if nothing is left out */
void bench_print_result(const bench_result *result, int number, int total);
void bench_write_json(FILE *file, const bench_setup *setup, const bench_result *results, int count);

/* ---- summary.c ---- */

void bench_print_summary(const bench_result *results, int count);

#endif
