/* What a family's file needs in order to describe its cases. */
#ifndef BENCH_HARNESS_BENCH_H
#define BENCH_HARNESS_BENCH_H

#include <stdbool.h>

#include "kern/kern.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BENCH_COUNT(array) (sizeof(array) / sizeof *(array))

typedef void bench_share_task(void *work, int32_t share, int32_t shares);

/* The arguments of one call, the same for kern and its peers. */
typedef struct bench_args {
    kern_dtype src_type, dst_type;
    int64_t outer, channels, inner; /* a flat array is 1 x 1 x n, and a matrix 1 x rows x cols */
    int64_t src_stride, dst_stride; /* of a transpose; for rows, in bytes */
    kern_rounding rounding;
    kern_row_format src_format, dst_format;
    kern_row_range range;
    kern_observer_kind kind;
    kern_dtype weight_type; /* of a linear layer */
    bool trains;            /* of a whole model */
    const struct bench_layer *layer;
    const struct bench_conv *conv;
    struct bench_traffic *traffic;
    const struct bench_sparse *sparse;

    /* The harness fills in the rest. */
    kern_context *ctx;
    int32_t threads; /* the context's, which a peer is to use too */
    void (*run_shares)(const struct bench_args *args, int64_t bytes, bench_share_task *task, void *work);
    int64_t turn; /* 0 while outputs are compared; later it differs on every call */
    const void *src;
    void *dst;
    kern_qparams params;
    kern_channel_qparams channel_params; /* `params` again for each channel, and each column of a matrix */
    float *found_floats;                 /* room for a result of each channel */
    int32_t *found_ints;
} bench_args;

typedef void bench_fn(const bench_args *args);

typedef struct bench_peer {
    const char *name;
    bench_fn *run;       /* NULL if the peer is absent or lacks the operation */
    double may_differ;   /* the share of output bytes in which it is known to differ from kern */
    bench_fn *before;    /* as in bench_case */
    bool on_gpu;         /* it runs there too */
    bool is_kern;        /* called in another way, and so no rival */
    const char *library; /* that it comes from, if that is not its name */
} bench_peer;

/* A case may have two. With several threads the harness adds a last one: kern on one thread. */
enum { BENCH_PEERS = 3 };

typedef struct bench_case {
    const char *family;
    const char *group; /* cases of a group and a cache level are averaged together */
    char name[80];
    bench_args args;
    int64_t misalignment; /* elements by which both arrays start past a cache line */
    bool reduces;         /* its output is next to nothing: for a tensor, two floats a channel */
    bool second_input;    /* another array follows the first in `src` */
    bool changes_src;     /* so a GPU's `src` must equal the CPU's too */
    bool back_to_back;    /* on a GPU its calls overlap, so even long ones are timed in a row */
    bool slow;            /* it is timed as a long case, however few its bytes */
    int64_t read_bytes, written_bytes;
    int64_t operations;           /* if not 0, its rate counts these and not bytes */
    int64_t src_bytes, dst_bytes; /* the arrays' extents, if they are not the two above */
    int64_t other_bytes;          /* the memory that it needs besides those arrays, if that is gigabytes */
    bench_fn *prepare;            /* if not NULL, runs once before the others */
    int64_t prepared_bytes;       /* of both arrays, which it may overwrite */
    bench_fn *finish;             /* if not NULL, frees what `prepare` made */
    bench_fn *kern;
    bench_fn *before; /* if not NULL, runs before each call of `kern`, outside the clock */
    bench_peer peers[BENCH_PEERS];
    double
        tolerance; /* if not 0, outputs are compared as `dst_type`, to this error: absolute, and relative */

    /* For a case that does not stream through two arrays: its own data, their level, and its own ceiling. */
    void (*provide)(struct bench_case *c);
    const char *level;
    void (*ceiling)(const struct bench_case *c, const bench_args *args, int variant);
} bench_case;

typedef struct bench_source {
    const char *name;
    void (*add_cases)(void);
    struct bench_source *next;
} bench_source;

void bench_register(bench_source *source);

/* Stands before the body of a function that calls bench_add(). So no list names the cases' files, which are
 * taken in the order of their paths. */
#define BENCH_CASES(function)                                                                                \
    static void function(void);                                                                              \
    __attribute__((constructor)) static void register_##function(void)                                       \
    {                                                                                                        \
        static bench_source source = {.name = __FILE__, .add_cases = (function)};                            \
        bench_register(&source);                                                                             \
    }                                                                                                        \
    static void function(void)

/* Adds the case to the run, if it passes the filter. A smoke run takes only the first of each group, and a
 * quick run a sample of each. A GPU takes only its own peers, and of the short cases only the first of each
 * group and level. */
void bench_add(const bench_case *c);

bool bench_on_gpu(void);

/* The folder of click logs that --logs names, or NULL. */
const char *bench_logs_folder(void);

/* A copy that lasts as long as the program, for a case's arguments to point to. */
void *bench_keep(const void *data, size_t bytes);

/* A size or a count: `full`, but at most `in_smoke` in a smoke run. */
int64_t bench_cap(int64_t full, int64_t in_smoke);

/* A case that still lacks a size. Its name starts with `prefix` and the types. */
bench_case bench_model(const char *family, const char *group, const char *prefix, kern_dtype src_type,
                       kern_dtype dst_type, bench_fn *kern);

/* Adds `model` on flat arrays: of each standard length, or only of one in L2 and one in DRAM. */
void bench_add_lengths(bench_case model, bool every_length);

/* On a GPU, adds `model` on a flat array so long that starting and draining the card do not show. */
void bench_add_gpu_length(bench_case model);

/* Adds `model` on a tensor of this shape. */
void bench_add_shape(bench_case model, int64_t outer, int64_t channels, int64_t inner);

/* Ends the program with kern's message unless the call succeeded. Its text is what --calls prints. */
#define bench_check(call) bench_check_call(call, #call)
void bench_check_call(kern_status status, const char *text);

int64_t bench_size_of(kern_dtype type);
const char *bench_name_of(kern_dtype type);
const char *bench_format_name(kern_row_format format);

/* Each peer's way of doing `operation` on the types in `args`. */
bench_peer bench_fbgemm(const char *operation, const bench_args *args);
bench_peer bench_openblas_transpose(const bench_args *args);
bench_peer bench_pytorch_observer(bool chooses);
bench_peer bench_pytorch_sparse(const char *package);

#ifdef __cplusplus
}
#endif

#endif
