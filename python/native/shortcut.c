/* Chooses the way that a call of one of torch.ops.fbgemm takes: see kern/fbgemm/_ops/library.py. In Python
 * the choice would take half as long as a whole small operator of FBGEMM's. */
#include "binding.h"

/* Where a call's arguments differ, the last wins. FAILED comes with an exception. */
typedef enum way { KERNEL, AUTOGRAD, DISPATCHER, FAILED } way;

/* The items of a shortcut's state, after a function for each way. */
enum { TENSOR_TYPES = DISPATCHER + 1, CONSTANT_TYPES, WATCHERS, SETTINGS, STATE_ITEMS };

static PyObject *is_meta, *requires_grad; /* names of attributes */

/* Takes over `answer`, and gives `if_true` or KERNEL. */
static way way_if(PyObject *answer, way if_true)
{
    const int truth = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return truth < 0 ? FAILED : truth ? if_true : KERNEL;
}

static bool is_among(PyObject *types, PyObject *object)
{
    for (Py_ssize_t i = 0, count = PyTuple_Size(types); i < count; i++)
        if ((PyObject *)Py_TYPE(object) == PyTuple_GetItem(types, i))
            return true;
    return false;
}

/* A schema nests lists no more than `depth` deep. */
static way way_for(PyObject *state, PyObject *value, int depth) // NOLINT(misc-no-recursion)
{
    if (is_among(PyTuple_GetItem(state, TENSOR_TYPES), value)) {
        const way of_device = way_if(PyObject_GetAttr(value, is_meta), DISPATCHER);
        return of_device != KERNEL ? of_device : way_if(PyObject_GetAttr(value, requires_grad), AUTOGRAD);
    }
    const bool is_list = PyList_CheckExact(value);
    if (!is_list && !PyTuple_CheckExact(value))
        return is_among(PyTuple_GetItem(state, CONSTANT_TYPES), value) ? KERNEL : DISPATCHER;
    way found = depth > 0 ? KERNEL : DISPATCHER;
    for (Py_ssize_t i = 0; found < DISPATCHER && i < Py_SIZE(value); i++) {
        const way own =
            way_for(state, is_list ? PyList_GetItem(value, i) : PyTuple_GetItem(value, i), depth - 1);
        found = own > found ? own : found;
    }
    return found;
}

/* A watcher is a function that says whether something records operators. A setting is (a module's globals, a
 * name, the value that it has while nothing does). */
static way way_for_watchers(PyObject *state)
{
    PyObject *watchers = PyTuple_GetItem(state, WATCHERS), *settings = PyTuple_GetItem(state, SETTINGS);
    way found = KERNEL;
    for (Py_ssize_t i = 0; found == KERNEL && i < Py_SIZE(watchers); i++)
        found = way_if(PyObject_CallNoArgs(PyTuple_GetItem(watchers, i)), DISPATCHER);
    for (Py_ssize_t i = 0; found == KERNEL && i < Py_SIZE(settings); i++) {
        PyObject *setting = PyTuple_GetItem(settings, i);
        if (PyDict_GetItem(PyTuple_GetItem(setting, 0), PyTuple_GetItem(setting, 1)) !=
            PyTuple_GetItem(setting, 2))
            found = DISPATCHER;
    }
    return found;
}

static PyObject *take_way(PyObject *state, PyObject *args, PyObject *named)
{
    enum { DEPTH = 2 };
    way found = way_for_watchers(state);
    found = found == KERNEL ? way_for(state, args, DEPTH + 1) : found;
    PyObject *value;
    for (Py_ssize_t at = 0; found < DISPATCHER && named && PyDict_Next(named, &at, NULL, &value);) {
        const way own = way_for(state, value, DEPTH);
        found = own > found ? own : found;
    }
    return found == FAILED ? NULL : PyObject_Call(PyTuple_GetItem(state, found), args, named);
}

/* Arguments: (state). Returns a function that passes its arguments on to the function for their way. */
static PyObject *shortcut(call *c, PyObject *const *args)
{
    static PyMethodDef method = {"operator", (PyCFunction)(void (*)(void))take_way,
                                 METH_VARARGS | METH_KEYWORDS, NULL};
    REQUIRE(c, PyTuple_CheckExact(args[0]) && PyTuple_Size(args[0]) == STATE_ITEMS,
            "state must be a tuple of %d items", STATE_ITEMS);
    if (!c->failed && !is_meta)
        c->failed = !(requires_grad = PyUnicode_InternFromString("requires_grad")) ||
                    !(is_meta = PyUnicode_InternFromString("is_meta"));
    return c->failed ? Py_None : held(c, PyCFunction_New(&method, args[0]));
}

const binding shortcut_bindings[] = {BINDING(shortcut, 1), {0}};
