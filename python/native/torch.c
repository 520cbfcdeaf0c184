/* What the bindings borrow from PyTorch once the program has loaded it. Nothing is linked. */
#include "binding.h"

#include <stdatomic.h>

struct torch torch;

static void find_torch(call *c)
{
    PyObject *found = c->failed ? Py_None : held(c, PyObject_CallNoArgs(hooks.find_torch));
    PyObject *tensor_type, *exchange;
    unsigned long long parallel;
    if (found == Py_None)
        return;
    if (!PyArg_ParseTuple(found, "OOOOOOOOOK", &tensor_type, &torch.thread_count, &torch.is_negated,
                          &torch.is_conjugated, &torch.is_tracing, &torch.increment_version,
                          &torch.empty_on_cpu, &torch.dtypes, &exchange, &parallel)) {
        c->failed = true;
        return;
    }
    Py_INCREF(found); /* for the life of the process */
    if (PyCapsule_IsValid(exchange, "dlpack_exchange_api"))
        torch.exchange = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
    while (torch.exchange && torch.exchange->major != 1)
        torch.exchange = torch.exchange->older;
    memcpy(&torch.parallel, &parallel, sizeof torch.parallel);
    torch.tensor_type = tensor_type;
}

bool is_torch(call *c, PyObject *object)
{
    if (!torch.tensor_type && !is_numpy(object))
        find_torch(c);
    return torch.tensor_type && PyObject_TypeCheck(object, (PyTypeObject *)torch.tensor_type);
}

void require_untraced(call *c)
{
    if (!c->failed && held(c, PyObject_CallNoArgs(torch.is_tracing)) == Py_True)
        fail(c, PyExc_RuntimeError,
             "torch.jit.trace cannot record kern's functions: use the modules of kern.torch");
}

void note_write(call *c, PyObject *tensor)
{
    if (!c->failed && !c->written)
        c->written = held(c, PyList_New(0));
    c->failed = c->failed || PyList_Append(c->written, tensor) != 0;
}

void report_writes(call *c)
{
    if (c->written)
        (void)ASK(c, torch.increment_version, c->written);
}

typedef struct tasks {
    kern_task *task;
    void *work;
    int32_t count;
    atomic_int next;
} tasks;

static void take_tasks(void *data)
{
    tasks *all = data;
    for (int32_t index; (index = all->next++) < all->count;)
        all->task(all->work, index);
}

/* Always runs OpenMP's whole team, as PyTorch does. A smaller team would make OpenMP end the other
 * threads. */
void run_on_torch_threads(void *pool, int32_t count, kern_task *task, void *work)
{
    (void)pool;
    torch.parallel(take_tasks, &(tasks){.task = task, .work = work, .count = count}, 0, 0);
}
