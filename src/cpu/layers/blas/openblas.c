/* Loads OpenBLAS and keeps it from using threads of its own. The host program may use the same OpenBLAS,
 * whose thread count is a setting of the whole process. So kern sets the count to 1 only while one of its
 * calls is running, and then restores it. */
#include "cpu/layers/blas/openblas.h"

#include "cpu/layers/blas/file_names.h"
#include "cpu/layers/blas/preferred_file.h"
#include "runtime/loader.h"
#include "runtime/os.h"
#include "runtime/status.h"

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 }; /* CBLAS's values */
enum { SERIAL_BUILD, PTHREADS_BUILD, OPENMP_BUILD };     /* openblas_get_parallel()'s values */

/* Each calling thread takes one of OpenBLAS's buffers, of which a build may have as few as 50. */
enum { MOST_THREADS = 32 };

static struct {
    void (*sgemm)(int order, int a_transposition, int b_transposition, int m, int n, int k, float alpha,
                  const float *a, int a_stride, const float *b, int b_stride, float beta, float *c,
                  int c_stride);
    int (*get_parallel)(void);
    const char *(*get_config)(void);
    int (*get_threads)(void);
    void (*set_threads)(int);
} blas;

/* The first place is for kerni_openblas_prefer(). */
static const char *files[] = {NULL, KERNI_OPENBLAS_FILES, NULL};

static kerni_library library = {
    .variable = "KERN_OPENBLAS",
    .files = files + 1,
    .symbols = (const char *const[]){"cblas_sgemm", "openblas_get_parallel", "openblas_get_config",
                                     "openblas_get_num_threads", "openblas_set_num_threads", NULL},
    .prefix = "scipy_"}; /* that of the builds on PyPI */

static const char *failure;
static int build;

/* An OpenMP build of OpenBLAS follows OpenMP's thread count instead, which is a setting of the calling
 * thread. */
static int (*get_own_threads)(void);
static void (*set_own_threads)(int);

/* Calls hold the gate for reading, and fork() takes it for writing. So a child inherits no held lock, neither
 * kern's nor OpenBLAS's. */
static kerni_rwlock gate;

/* How many calls this thread is inside. A host's pool may run a second call on a thread that is waiting for
 * its shares. The second call must not take the gate again, or it would deadlock behind a waiting fork(). */
static _Thread_local int nesting;

static kerni_mutex counting;
static int calls_inside, host_threads;

static void close_gate(void) { kerni_rwlock_lock(&gate); }
static void open_gate(void) { kerni_rwlock_unlock(&gate); }

/* The child's thread has a new id, so it does not own the lock that it took. */
static void renew_gate(void) { kerni_rwlock_reset(&gate); }

void kerni_openblas_prefer(const char *file)
{
    files[0] = file;
    library.files = files;
}

static void load(void)
{
    kerni_rwlock_reset(&gate);
    void *handle = kerni_load(&library, &blas);
    if (!handle || strstr(blas.get_config(), "USE64BITINT")) {
        failure = handle ? "this build of it takes 64-bit integers" : library.failure;
        return;
    }
    build = blas.get_parallel();
    if (build == OPENMP_BUILD) {
        get_own_threads = (int (*)(void))kerni_find_symbol(handle, "omp_get_max_threads");
        set_own_threads = (void (*)(int))kerni_find_symbol(handle, "omp_set_num_threads");
    }
    /* fork() runs the latest handler first, so close_gate() runs before OpenBLAS's handler, which stops
     * OpenBLAS's threads. */
    if (!kerni_os_at_fork(close_gate, open_gate, renew_gate))
        failure = "there is no memory for a fork handler";
}

/* Counts a call in (+1) or out (-1). The first call in sets OpenBLAS's thread count to 1, and the last call
 * out restores the host's. */
static void count_call(int change)
{
    kerni_mutex_lock(&counting);
    const bool is_first = calls_inside == 0;
    if (is_first)
        host_threads = blas.get_threads();
    calls_inside += change;
    /* If the host has set a count other than 1 meanwhile, that count stays. */
    if (host_threads > 1 && (is_first || (calls_inside == 0 && blas.get_threads() == 1)))
        blas.set_threads(is_first ? 1 : host_threads);
    kerni_mutex_unlock(&counting);
}

kern_status kerni_openblas_enter(int32_t *most_threads)
{
    static kerni_once once;
    kerni_call_once(&once, load);
    if (failure)
        return KERNI_FAIL(KERN_UNSUPPORTED, "kern_gemm cannot use OpenBLAS: %s", failure);
    *most_threads = build == SERIAL_BUILD ? 1 : MOST_THREADS;
    if (build == SERIAL_BUILD) /* a serial build may have no locks of its own */
        close_gate();
    else if (nesting++ == 0)
        kerni_rwlock_lock_shared(&gate);
    if (build == PTHREADS_BUILD)
        count_call(1);
    return KERN_OK;
}

void kerni_openblas_leave(void)
{
    if (build == PTHREADS_BUILD)
        count_call(-1);
    if (build == SERIAL_BUILD)
        open_gate();
    else if (--nesting == 0)
        kerni_rwlock_unlock_shared(&gate);
}

void kerni_openblas_multiply(const kerni_gemm_job *job)
{
    const int own_threads = get_own_threads && set_own_threads ? get_own_threads() : 1;
    if (own_threads > 1)
        set_own_threads(1);
    blas.sgemm(ROW_MAJOR, job->a.is_transposed ? TRANSPOSED : AS_IS,
               job->b.is_transposed ? TRANSPOSED : AS_IS, job->m, job->n, job->k, job->alpha, job->a.data,
               job->a.stride, job->b.data, job->b.stride, job->beta, job->c.data, job->c.stride);
    if (own_threads > 1)
        set_own_threads(own_threads);
}
