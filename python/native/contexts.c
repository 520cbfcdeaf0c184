/* Lending a context to each call. The GIL guards the list of them.
 *
 * CPU calls that overlap get a context each. A CUDA device has only one, under a lock, so that a backward on
 * autograd's thread and a synchronize() on the main one see the same pending error. */
#include "binding.h"

#include <pthread.h>

typedef struct lease {
    struct lease *next;
    kern_context *ctx;
    int device;
    int32_t threads;
    bool on_torch_threads, is_lent;
    pthread_mutex_t lock;
} lease;

static lease *leases;
static int32_t own_threads = 1;
static lease last_logged = {.device = CPU, .threads = 1}; /* the settings of the last CPU call in a profile */
static bool is_forked; /* OpenMP's threads are gone, and it would wait for them */

void check(call *c, kern_status status)
{
    if (status == KERN_OK || c->failed)
        return;
    PyObject *exception = held(c, PyObject_CallFunction(hooks.error, "i", status));
    fail(c, exception, "%s", kern_last_error());
}

static const char *device_name(int device, char text[static 20])
{
    (void)snprintf(text, 20, "cuda:%d", device);
    return device == CPU ? "cpu" : text;
}

void use_device(call *c, int device, const char *name)
{
    char theirs[20], ours[20];
    REQUIRE(c, !c->has_device || device == c->device, "%s is on %s, but the call is on %s", name,
            device_name(device, theirs), device_name(c->device, ours));
    c->device = device;
    c->has_device = true;
}

static lease *new_lease(call *c, const lease *wanted)
{
    const kern_cpu_options options = {.size = sizeof options,
                                      .threads = wanted->threads,
                                      .parallel_for = wanted->on_torch_threads ? run_on_torch_threads : NULL};
    kern_context *ctx = NULL;
    check(c, wanted->device == CPU ? kern_cpu_context_create(&options, &ctx)
                                   : kern_cuda_context_create(wanted->device, NULL, &ctx));
    lease *made = c->failed ? NULL : PyMem_Malloc(sizeof *made);
    if (!made) {
        kern_context_destroy(ctx);
        fail(c, PyExc_MemoryError, "could not allocate a context");
        return NULL;
    }
    *made = (lease){leases,
                    ctx,
                    wanted->device,
                    wanted->threads,
                    wanted->on_torch_threads,
                    false,
                    PTHREAD_MUTEX_INITIALIZER};
    return leases = made;
}

static lease *find_lease(const lease *wanted)
{
    for (lease *l = leases; l; l = l->next)
        if (l->device == wanted->device && l->threads == wanted->threads &&
            l->on_torch_threads == wanted->on_torch_threads && !l->is_lent)
            return l;
    return NULL;
}

static lease *borrow(call *c)
{
    lease wanted = {.device = c->has_device ? c->device : CPU};
    if (wanted.device == CPU && c->is_advising) {
        wanted = last_logged;
        wanted.on_torch_threads &= !is_forked;
    } else if (wanted.device == CPU && c->model && is_torch(c, c->model->object)) {
        wanted.threads = read_i32(c, held(c, PyObject_CallNoArgs(torch.thread_count)), "PyTorch's threads");
        wanted.on_torch_threads = torch.parallel && !is_forked;
    } else if (wanted.device == CPU) {
        wanted.threads = own_threads;
    }
    lease *found = c->failed ? NULL : find_lease(&wanted);
    return found || c->failed ? found : new_lease(c, &wanted);
}

bool enter(call *c)
{
    const bool has_stream = !c->failed && c->model && c->device != CPU;
    void *stream = NULL;
    if (has_stream) {
        PyObject *number =
            held(c, PyObject_CallFunction(hooks.current_stream, "Oi", c->model->object, c->device));
        stream = c->failed ? NULL : PyLong_AsVoidPtr(number);
        c->failed = PyErr_Occurred();
    }
    c->lease = c->failed ? NULL : borrow(c);
    if (!c->lease)
        return false;
    kern_log *log = hold_active_log(c);
    if (log && c->model && c->device == CPU)
        last_logged = *c->lease;
    c->lease->is_lent = c->lease->device == CPU;
    c->ctx = c->lease->ctx;
    c->thread = PyEval_SaveThread();
    pthread_mutex_lock(&c->lease->lock);
    (void)kern_context_set_log(c->ctx, log);
    const kern_status status = has_stream ? kern_context_set_stream(c->ctx, stream) : KERN_OK;
    if (status != KERN_OK)
        leave(c, status);
    return status == KERN_OK;
}

void leave(call *c, kern_status status)
{
    (void)kern_context_set_log(c->ctx, NULL);
    pthread_mutex_unlock(&c->lease->lock);
    PyEval_RestoreThread(c->thread);
    c->lease->is_lent = false;
    check(c, status);
}

/* ---- Handles ---- */

typedef struct handle {
    const handle_kind *kind;
    void *object;
    int device;
} handle;

static void destroy(const handle *h)
{
    lease *l = h->device == CPU ? NULL : find_lease(&(lease){.device = h->device});
    if (l)
        pthread_mutex_lock(&l->lock);
    h->kind->destroy(l ? l->ctx : NULL, h->object);
    if (l)
        pthread_mutex_unlock(&l->lock);
}

static void release_handle(PyObject *capsule)
{
    handle *h = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    destroy(h);
    PyMem_Free(h);
}

PyObject *new_handle(call *c, const handle_kind *kind, void *object)
{
    if (!object)
        return Py_None;
    const handle draft = {kind, object, c->has_device ? c->device : CPU};
    handle *h = PyMem_Malloc(sizeof *h);
    PyObject *capsule =
        h ? PyCapsule_New(memcpy(h, &draft, sizeof draft), kind->name, release_handle) : PyErr_NoMemory();
    if (!capsule) {
        destroy(&draft);
        PyMem_Free(h);
    }
    return held(c, capsule);
}

void *read_handle(call *c, PyObject *capsule, const handle_kind *kind)
{
    if (!PyCapsule_IsValid(capsule, kind->name))
        fail(c, PyExc_TypeError, "expected the handle of %s", kind->name);
    if (c->failed)
        return NULL;
    const handle *h = PyCapsule_GetPointer(capsule, kind->name);
    use_device(c, h->device, kind->name);
    return h->object;
}

/* ---- Bindings ---- */

static void drop_idle_cpu_contexts(void)
{
    for (lease **link = &leases; *link;) {
        lease *l = *link;
        if (l->device != CPU || l->is_lent) {
            link = &l->next;
            continue;
        }
        *link = l->next;
        kern_context_destroy(l->ctx);
        PyMem_Free(l);
    }
}

static PyObject *set_threads(call *c, PyObject *const *args)
{
    const lease wanted = {.device = CPU, .threads = read_i32(c, args[0], "threads")};
    REQUIRE(c, wanted.threads >= 1, "threads must be at least 1, not %d", wanted.threads);
    drop_idle_cpu_contexts();
    if (!c->failed && new_lease(c, &wanted))
        own_threads = wanted.threads;
    return Py_None;
}

static PyObject *get_threads(call *c, PyObject *const *args)
{
    (void)args;
    return held(c, PyLong_FromLong(own_threads));
}

static PyObject *synchronize(call *c, PyObject *const *args)
{
    use_device(c, read_i32(c, args[0], "device"), "device");
    RUN(c, kern_synchronize(c->ctx));
    return Py_None;
}

static PyObject *version(call *c, PyObject *const *args)
{
    (void)args;
    return held(c, PyUnicode_FromString(kern_version()));
}

static PyObject *cpu_isa(call *c, PyObject *const *args)
{
    (void)args;
    return held(c, PyUnicode_FromString(kern_cpu_isa()));
}

const binding context_bindings[] = {BINDING(set_threads, 1), BINDING(get_threads, 0), BINDING(synchronize, 1),
                                    BINDING(version, 0),     BINDING(cpu_isa, 0),     {0}};

static void note_fork(void) { is_forked = true; }

bool start_contexts(void) { return pthread_atfork(NULL, NULL, note_fork) == 0; }
