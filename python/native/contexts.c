/* Lending a kern_context to each call. A lease is a context with its settings and its lock. The GIL guards
 * the list of leases.
 *
 * CPU calls that overlap get a context each. A GPU has only one context, under a lock, so that a
 * backward on autograd's thread and a synchronize() on the main thread see the same pending error. That
 * context switches to each call's stream, and takes its scratch from the library of the call's arrays.
 *
 * A CPU context that calls have stopped using is retired: it is destroyed, with its scratch and threads. Its
 * lease stays, to notice if the program comes back to it.
 *
 * A thread that holds a context's lock may take the GIL to allocate. So no thread waits for that lock while
 * it holds the GIL. */
#include "binding.h"

#include <pthread.h>

typedef struct handle {
    const handle_kind *kind;
    void *object;
    int device;
    void *stream;        /* of the last call on the handle, if its kind `needs_order` */
    struct handle *next; /* in a lease's `abandoned` list */
} handle;

/* The memory of borrow_staging(). */
typedef struct staging {
    void *memory;
    int64_t bytes;
    int64_t needed_at; /* in the lease's `calls`: when one last wanted over half of it */
} staging;

typedef struct lease {
    struct lease *next;
    kern_context *ctx; /* NULL while a CPU lease is retired */
    int device;
    int32_t threads;
    bool on_torch_threads;
    int64_t used_at, patience; /* in `cpu_calls`: the last use, and the idle time before retiring */
    int users;                 /* the calls that hold `lock` or wait for it */
    handle *abandoned;         /* to destroy, in this order, once there are no users */
    pthread_mutex_t lock;
    call *holder; /* the call that holds `lock` */
    staging staging;
    int64_t calls; /* on a CPU lease */
} lease;

/* Allocating may run any Python code, such as finalizers, while this thread holds a lock. */
static _Thread_local bool is_allocating;

static lease *leases;
static int64_t cpu_calls;
static int32_t own_threads = 1;
static lease last_logged = {.device = CPU, .threads = 1}; /* the settings of the last CPU call in a profile */
static bool is_forked; /* OpenMP's threads are gone, and OpenMP would wait for them */

static PyObject *exception_for(kern_status status)
{
    switch (status) {
    case KERN_INVALID_ARGUMENT: return PyExc_ValueError;
    case KERN_OUT_OF_RANGE: return hooks.out_of_range_error;
    case KERN_UNSUPPORTED: return PyExc_NotImplementedError;
    case KERN_OUT_OF_MEMORY: return PyExc_MemoryError;
    default: return PyExc_RuntimeError;
    }
}

void check(call *c, kern_status status)
{
    if (status != KERN_OK)
        fail(c, exception_for(status), "%s", kern_last_error());
}

/* PyTorch calls AMD's GPUs "cuda" too. */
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

/* ---- Scratch on a GPU ---- */

static void ignore_error(void *unused, const char *kind, const char *message)
{
    (void)unused, (void)kind, (void)message;
}

/* Allocates on the array library's current stream, which is the call's stream. */
static void *allocate_scratch(void *allocator, size_t bytes, void *stream)
{
    (void)stream;
    call *c = ((lease *)allocator)->holder;
    const int64_t count = (int64_t)bytes;
    void *memory = NULL;
    is_allocating = true;
    if (c->has_torch_exchange) { /* this path needs no GIL, which can take milliseconds to get */
        dl_tensor prototype = {.device_type = vendor.device_type,
                               .device = c->device,
                               .ndim = 1,
                               .dtype = {DL_UINT, 8, 1},
                               .shape = &count};
        if (torch.exchange->allocate(&prototype, &c->torch_scratch, NULL, ignore_error) == 0)
            memory = c->torch_scratch->tensor.data + c->torch_scratch->tensor.byte_offset;
    } else {
        PyEval_RestoreThread(c->thread);
        memory = new_vector(c, KERN_U8, count)->data;
        c->thread = PyEval_SaveThread();
    }
    is_allocating = false;
    return memory;
}

/* Scratch from new_vector() needs no release here: the call holds it until it ends. */
static void deallocate_scratch(void *allocator, void *memory, void *stream)
{
    (void)memory, (void)stream;
    call *c = ((lease *)allocator)->holder;
    if (c->torch_scratch)
        c->torch_scratch->release(c->torch_scratch);
    c->torch_scratch = NULL;
}

static kern_status lend_allocator(lease *l)
{
    const kern_stream_allocator allocator = {sizeof allocator, allocate_scratch, deallocate_scratch, l};
    return kern_context_set_allocator(l->ctx, &allocator);
}

/* ---- Staging memory on the CPU ---- */

/* In calls. A model's largest convolution may be the only one of several hundred layers that needs it all. */
enum { STAGING_PATIENCE = 1024 };

static void free_staging(lease *l)
{
    kern_free(NULL, l->staging.memory);
    l->staging = (staging){0};
}

kern_status borrow_staging(call *c, int64_t bytes, void **memory)
{
    staging *kept = &c->lease->staging;
    if (bytes > kept->bytes) {
        free_staging(c->lease);
        const kern_status status = kern_alloc(NULL, bytes, &kept->memory);
        if (status != KERN_OK)
            return status;
        kept->bytes = bytes;
    }
    if (bytes > kept->bytes / 2)
        kept->needed_at = c->lease->calls;
    *memory = kept->memory;
    return KERN_OK;
}

/* ---- Retiring CPU contexts ---- */

/* In calls. These match the numbers after which a context gives its scratch back: see
 * kern_cpu_context_create(). */
enum { LEAST_PATIENCE = 64, LONGEST_GAP = 16384 };

static kern_status create_cpu_context(lease *l)
{
    const kern_cpu_options options = {.size = sizeof options,
                                      .threads = l->threads,
                                      .parallel_for = l->on_torch_threads ? run_on_torch_threads : NULL};
    return kern_cpu_context_create(&options, &l->ctx);
}

/* Retires the CPU leases that have been idle for too long. The first use of a lease on PyTorch's threads
 * means that their number has just changed, so it also retires the leases for other numbers. */
static void retire_others(const lease *current)
{
    const bool is_new_on_torch = current->used_at == 0 && current->on_torch_threads;
    for (lease *l = leases; l; l = l->next) {
        if (l == current || l->device != CPU || l->users > 0 || !l->ctx)
            continue;
        const int64_t idle = cpu_calls - l->used_at;
        if ((idle > LEAST_PATIENCE && idle > l->patience) ||
            (is_new_on_torch && l->on_torch_threads && l->threads != current->threads)) {
            free_staging(l);
            kern_context_destroy(l->ctx);
            l->ctx = NULL;
        }
    }
}

/* Returns the lease, with its context recreated if it was retired, or NULL on failure. A lease that is wanted
 * back soon after retiring waits longer the next time. */
static lease *use_cpu_lease(call *c, lease *l)
{
    const bool is_first_use = l->used_at == 0;
    const int64_t gap = ++cpu_calls - l->used_at;
    retire_others(l);
    l->used_at = cpu_calls;
    if (++l->calls - l->staging.needed_at > STAGING_PATIENCE && l->staging.memory)
        free_staging(l);
    if (l->ctx)
        return l;
    l->patience = gap > LONGEST_GAP || is_first_use ? 0 : 2 * gap;
    const kern_status status = create_cpu_context(l);
    check(c, status);
    return status == KERN_OK ? l : NULL;
}

/* ---- Leases ---- */

static lease *new_lease(call *c, const lease *wanted)
{
    lease *made = PyMem_Malloc(sizeof *made);
    if (!made) {
        fail(c, PyExc_MemoryError, "could not allocate a context");
        return NULL;
    }
    *made = (lease){.next = leases,
                    .device = wanted->device,
                    .threads = wanted->threads,
                    .on_torch_threads = wanted->on_torch_threads,
                    .lock = PTHREAD_MUTEX_INITIALIZER};
    kern_status status = wanted->device == CPU ? create_cpu_context(made)
                                               : vendor.create_context(wanted->device, c->stream, &made->ctx);
    if (status == KERN_OK && wanted->device != CPU)
        status = lend_allocator(made);
    if (status == KERN_OK && wanted->device != CPU)
        status = kern_context_switch_stream(made->ctx, c->stream);
    if (status == KERN_OK)
        return leases = made;
    check(c, status);
    kern_context_destroy(made->ctx);
    PyMem_Free(made);
    return NULL;
}

static lease *find_lease(const lease *wanted)
{
    for (lease *l = leases; l; l = l->next)
        if (l->device == wanted->device && l->threads == wanted->threads &&
            l->on_torch_threads == wanted->on_torch_threads && (l->device != CPU || l->users == 0))
            return l;
    return NULL;
}

static lease *borrow(call *c)
{
    lease wanted = {.device = c->has_device ? c->device : CPU};
    if (wanted.device == CPU && c->is_advising) {
        wanted = last_logged;
        wanted.on_torch_threads &= !is_forked;
    } else if (wanted.device == CPU && c->first_array && is_torch(c, c->first_array->object)) {
        wanted.threads = read_i32(c, held(c, PyObject_CallNoArgs(torch.thread_count)), "PyTorch's threads");
        wanted.on_torch_threads = torch.parallel && !is_forked;
    } else if (wanted.device == CPU) {
        wanted.threads = own_threads;
    }
    lease *found = c->failed ? NULL : find_lease(&wanted);
    if (!found && !c->failed)
        found = new_lease(c, &wanted);
    return found && found->device == CPU ? use_cpu_lease(c, found) : found;
}

/* Work without an array on the device has no stream and no allocator. It runs on the default stream, after
 * all earlier work and before all later work. */
static kern_status begin_on_default_stream(lease *l)
{
    const kern_status status = kern_context_set_allocator(l->ctx, NULL);
    return status == KERN_OK ? kern_context_set_stream(l->ctx, NULL) : status;
}

static kern_status end_on_default_stream(lease *l)
{
    const kern_status status = kern_context_set_stream(l->ctx, NULL);
    (void)lend_allocator(l); /* fails only for wrong arguments */
    return status;
}

static kern_status join_stream(call *c, bool follows_other_streams)
{
    const kern_status status = follows_other_streams ? kern_context_set_stream(c->ctx, c->stream) : KERN_OK;
    return status == KERN_OK ? kern_context_switch_stream(c->ctx, c->stream) : status;
}

static void find_stream(call *c)
{
    PyObject *number =
        held(c, PyObject_CallFunction(hooks.current_stream, "Oi", c->first_array->object, c->device));
    c->stream = c->failed ? NULL : PyLong_AsVoidPtr(number);
    c->failed = PyErr_Occurred();
    c->has_torch_exchange = !c->failed && is_torch(c, c->first_array->object) && torch.exchange;
}

bool enter(call *c)
{
    const bool is_on_gpu = c->has_device && c->device != CPU;
    if (c->has_out)
        require_outputs_apart(c);
    if (is_on_gpu && is_allocating)
        fail(c, PyExc_RuntimeError,
             "kern cannot use a GPU from code that runs while it allocates its scratch");
    if (is_on_gpu && c->first_array && !c->failed)
        find_stream(c);
    kern_log *log = c->failed ? NULL : hold_active_log(c);
    c->lease = c->failed ? NULL : borrow(c);
    if (!c->lease)
        return false;
    if (log && c->first_array && c->device == CPU)
        last_logged = *c->lease;
    const bool follows_other_streams = c->ordered && c->ordered->stream != c->stream;
    if (c->ordered)
        c->ordered->stream = c->stream;
    c->lease->users++;
    c->ctx = c->lease->ctx;
    c->thread = PyEval_SaveThread();
    pthread_mutex_lock(&c->lease->lock);
    c->lease->holder = c;
    (void)kern_context_set_log(c->ctx, log);
    const kern_status status = !is_on_gpu       ? KERN_OK
                               : c->first_array ? join_stream(c, follows_other_streams)
                                                : begin_on_default_stream(c->lease);
    if (status != KERN_OK)
        leave(c, status);
    return status == KERN_OK;
}

/* Destroys the abandoned handles if the lease has no users. None can arrive meanwhile, since this thread
 * keeps the GIL. */
static void destroy_abandoned(lease *l)
{
    if (l->users > 0 || !l->abandoned)
        return;
    (void)begin_on_default_stream(l);
    while (l->abandoned) {
        handle *h = l->abandoned;
        l->abandoned = h->next;
        h->kind->destroy(l->ctx, h->object);
        PyMem_Free(h);
    }
    (void)end_on_default_stream(l);
}

void leave(call *c, kern_status status)
{
    lease *l = c->lease;
    (void)kern_context_set_log(c->ctx, NULL);
    if (l->device != CPU && !c->first_array) {
        const kern_status ending = end_on_default_stream(l);
        status = ending == KERN_OK ? status : ending; /* the message is that of the later failure */
    }
    pthread_mutex_unlock(&l->lock);
    PyEval_RestoreThread(c->thread);
    c->failed |= PyErr_Occurred() != NULL; /* allocating may have run Python that raised */
    check(c, status);
    l->users--; /* only now, since check() runs Python, and set_threads() frees idle leases */
    destroy_abandoned(l);
}

/* ---- Handles ---- */

/* Destroys a handle's object, now or once its device's context is free. It never waits for the context, which
 * the calling thread itself may hold. */
static void abandon(handle *h)
{
    lease *l = h->device == CPU ? NULL : find_lease(&(lease){.device = h->device});
    if (!l) {
        h->kind->destroy(NULL, h->object);
        PyMem_Free(h);
        return;
    }
    handle **last = &l->abandoned;
    while (*last)
        last = &(*last)->next;
    *last = h;
    destroy_abandoned(l);
}

static void release_handle(PyObject *capsule)
{
    abandon(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

PyObject *new_handle(call *c, const handle_kind *kind, void *object)
{
    if (!object)
        return Py_None;
    const int device = c->has_device ? c->device : CPU;
    handle *h = PyMem_Malloc(sizeof *h);
    if (!h) {
        if (device == CPU) /* an object on a GPU leaks, since it needs a handle to wait for its context */
            kind->destroy(NULL, object);
        return held(c, PyErr_NoMemory());
    }
    *h = (handle){.kind = kind, .object = object, .device = device};
    PyObject *capsule = PyCapsule_New(h, kind->name, release_handle);
    if (!capsule)
        abandon(h);
    return held(c, capsule);
}

void *read_handle(call *c, PyObject *capsule, const handle_kind *kind)
{
    if (!PyCapsule_IsValid(capsule, kind->name))
        fail(c, PyExc_TypeError, "expected the handle of %s", kind->name);
    if (c->failed)
        return NULL;
    handle *h = PyCapsule_GetPointer(capsule, kind->name);
    use_device(c, h->device, kind->name);
    if (kind->needs_order)
        c->ordered = h;
    return h->object;
}

/* ---- Bindings ---- */

static void drop_idle_cpu_contexts(void)
{
    for (lease **link = &leases; *link;) {
        lease *l = *link;
        if (l->device != CPU || l->users > 0) {
            link = &l->next;
            continue;
        }
        *link = l->next;
        free_staging(l);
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
