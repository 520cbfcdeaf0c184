/* kern._native: the functions that the package's Python layer calls, all with positional arguments. */
#include "binding.h"

#include <stddef.h>

struct hooks hooks;

bool is_numpy(PyObject *object)
{
    return PyObject_TypeCheck(object, (PyTypeObject *)hooks.array_type) ||
           PyObject_TypeCheck(object, (PyTypeObject *)hooks.scalar_type);
}

static PyObject *invoke(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    const binding *b = PyCapsule_GetPointer(self, NULL);
    PyObject *completed[MOST_ARGUMENTS];
    if (count == b->argument_count - 1 && count < MOST_ARGUMENTS) {
        for (Py_ssize_t i = 0; i < count; i++)
            completed[i] = args[i];
        completed[count++] = Py_None;
        args = completed;
    }
    if (count != b->argument_count)
        return PyErr_Format(PyExc_TypeError, "%s takes %zd arguments", b->name, b->argument_count);
    _Alignas(max_align_t) char room[4096];
    call c = {.room = room, .room_left = sizeof room};
    PyObject *borrowed = b->function(&c, args);
    report_writes(&c);
    PyObject *returned = c.failed ? NULL : Py_NewRef(borrowed);
    release_holdings(&c);
    return returned;
}

static bool add_bindings(PyObject *module, const binding *list)
{
    static PyMethodDef method = {"binding", (PyCFunction)(void (*)(void))invoke, METH_FASTCALL, NULL};
    for (; list->name; list++) {
        PyObject *self = PyCapsule_New((void *)list, NULL, NULL);
        PyObject *function = self ? PyCFunction_New(&method, self) : NULL;
        const int status = PyModule_AddObjectRef(module, list->name, function);
        Py_XDECREF(function);
        Py_XDECREF(self);
        if (status != 0)
            return false;
    }
    return true;
}

static bool find_hooks(void)
{
    const struct {
        PyObject **hook;
        const char *module, *name;
    } places[] = {{&hooks.array_type, "numpy", "ndarray"},
                  {&hooks.scalar_type, "numpy", "generic"},
                  {&hooks.find_torch, "kern._libraries", "find_torch"},
                  {&hooks.export, "kern._libraries", "export"},
                  {&hooks.bytes_of_fp8, "kern._libraries", "bytes_of_fp8"},
                  {&hooks.copy, "kern._libraries", "copy"},
                  {&hooks.empty, "kern._libraries", "empty"},
                  {&hooks.adopt, "kern._libraries", "adopt"},
                  {&hooks.current_stream, "kern._libraries", "current_stream"},
                  {&hooks.dtype_name, "kern._libraries", "dtype_name"},
                  {&hooks.require_unmasked, "kern._libraries", "require_unmasked"},
                  {&hooks.require_no_gradient, "kern._libraries", "require_no_gradient"},
                  {&hooks.out_of_range_error, "kern._errors", "OutOfRangeError"}};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        PyObject *module = PyImport_ImportModule(places[i].module);
        *places[i].hook = module ? PyObject_GetAttrString(module, places[i].name) : NULL;
        Py_XDECREF(module);
        if (!*places[i].hook)
            return false;
    }
    return true;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "kern._native", .m_size = -1};
    const binding *const lists[] = {
        context_bindings,       quantize_bindings,  observer_bindings,     rows_bindings,
        matrix_bindings,        weights_bindings,   weight_group_bindings, embedding_bindings,
        cache_bindings,         layer_bindings,     memory_bindings,       table_layer_bindings,
        sparse_bindings,        index_bindings,     jagged_bindings,       padded_bindings,
        column_bindings,        selection_bindings, id_bindings,           shortcut_bindings,
        small_float_bindings,   block_bindings,     profile_bindings,      conv_bindings,
        converted_conv_bindings};
    if (!start_contexts())
        return PyErr_NoMemory();
    PyObject *module = find_hooks() ? PyModule_Create(&definition) : NULL;
    for (size_t i = 0; module && i < sizeof lists / sizeof lists[0]; i++)
        if (!add_bindings(module, lists[i]))
            Py_CLEAR(module);
    return module;
}
