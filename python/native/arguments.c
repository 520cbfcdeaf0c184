/* The resources that a call holds until it ends, and the readers of arguments that are not arrays. */
#include "binding.h"

#include <stddef.h>

typedef struct holding {
    struct holding *earlier;
    void *data;
    void (*release)(void *);
    bool is_allocated;
} holding;

void fail(call *c, PyObject *exception, const char *format, ...)
{
    if (c->failed)
        return;
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    PyErr_Format(exception, "%s", message);
    c->failed = true;
}

/* NULL if the call's room lacks so many bytes. */
static void *take_room(call *c, size_t bytes)
{
    if (bytes >= c->room_left)
        return NULL;
    const size_t taken = (bytes + _Alignof(max_align_t) - 1) / _Alignof(max_align_t) * _Alignof(max_align_t);
    c->room += taken;
    c->room_left -= taken;
    return c->room - taken;
}

void hold(call *c, void *data, void (*release)(void *))
{
    holding *in_room = take_room(c, sizeof(holding)),
            *newest = in_room ? in_room : PyMem_Malloc(sizeof *newest);
    if (!newest) { /* `data` leaks, since the binding may still look at it */
        fail(c, PyExc_MemoryError, "could not allocate %zu bytes", sizeof *newest);
        return;
    }
    *newest = (holding){.earlier = c->holdings, .data = data, .release = release, .is_allocated = !in_room};
    c->holdings = newest;
}

void release_holdings(call *c)
{
    PyObject *type, *error, *traceback; /* releasing may run Python code */
    PyErr_Fetch(&type, &error, &traceback);
    while (c->holdings) {
        holding *newest = c->holdings;
        c->holdings = newest->earlier;
        newest->release(newest->data);
        if (newest->is_allocated)
            PyMem_Free(newest);
    }
    PyErr_Restore(type, error, traceback);
}

static void release_object(void *object) { Py_DecRef(object); }

PyObject *held(call *c, PyObject *object)
{
    if (object)
        hold(c, object, release_object);
    c->failed |= !object;
    return object ? object : Py_None;
}

void *scratch(call *c, int64_t count, size_t size)
{
    size_t bytes;
    void *memory = c->failed || __builtin_mul_overflow(count, size, &bytes) ? NULL : take_room(c, bytes);
    if (memory)
        return memset(memory, 0, bytes);
    memory = c->failed ? NULL : PyMem_Calloc((size_t)count, size);
    if (memory)
        hold(c, memory, PyMem_Free);
    else
        fail(c, PyExc_MemoryError, "could not allocate %" PRId64 " items of %zu bytes", count, size);
    return c->failed ? NULL : memory;
}

void forget_error(call *c)
{
    c->failed = PyErr_Occurred() &&
                (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError));
    if (!c->failed)
        PyErr_Clear();
}

static void refuse(call *c, PyObject *exception, PyObject *object, const char *name, const char *wanted)
{
    forget_error(c);
    if (!c->failed)
        PyErr_Format(exception, "%s must be %s, not %.60R", name, wanted, object);
    c->failed = true;
}

void require_unmasked(call *c, PyObject *object, const char *name)
{
    PyTypeObject *plain = (PyTypeObject *)hooks.array_type;
    if (!c->failed && !Py_IS_TYPE(object, plain) && PyObject_TypeCheck(object, plain))
        held(c, PyObject_CallFunction(hooks.require_unmasked, "sO", name, object));
}

static int64_t read_integer(call *c, PyObject *object, const char *name, int64_t most)
{
    require_unmasked(c, object, name);
    if (c->failed)
        return 0;
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (value == -1 && PyErr_Occurred())
        refuse(c, PyExc_TypeError, object, name, "an integer");
    else if (overflow || value > most || value < -most - 1)
        refuse(c, PyExc_ValueError, object, name, most == INT32_MAX ? "of 32 bits" : "of 64 bits");
    return c->failed ? 0 : value;
}

int64_t read_i64(call *c, PyObject *object, const char *name)
{
    return read_integer(c, object, name, INT64_MAX);
}

int32_t read_i32(call *c, PyObject *object, const char *name)
{
    return (int32_t)read_integer(c, object, name, INT32_MAX);
}

double read_double(call *c, PyObject *object, const char *name)
{
    require_unmasked(c, object, name);
    const double value = c->failed ? 0 : PyFloat_AsDouble(object);
    if (value == -1 && PyErr_Occurred())
        refuse(c, PyExc_TypeError, object, name, "a number");
    return value;
}

bool read_flag(call *c, PyObject *object)
{
    require_unmasked(c, object, "a flag");
    const int truth = c->failed ? 0 : PyObject_IsTrue(object);
    c->failed |= truth < 0;
    return truth > 0;
}

int read_choice(call *c, PyObject *object, const char *name, const char *const *choices)
{
    if (c->failed)
        return 0;
    for (int i = 0; choices[i] && PyUnicode_Check(object); i++)
        if (PyUnicode_CompareWithASCIIString(object, choices[i]) == 0)
            return i;
    char wanted[200];
    size_t length = 0;
    for (int i = 0; choices[i] && length < sizeof wanted; i++) {
        const char *separator = choices[i + 1] ? ", " : " or ";
        length += (size_t)snprintf(wanted + length, sizeof wanted - length, "%s'%s'", i ? separator : "",
                                   choices[i]);
    }
    refuse(c, PyExc_ValueError, object, name, wanted);
    return 0;
}

kern_dtype read_dtype(call *c, PyObject *object)
{
    PyObject *name = PyUnicode_Check(object) ? object : ASK(c, hooks.dtype_name, object);
    return (kern_dtype)(KERN_F32 + read_choice(c, name, "dtype", DTYPE_NAMES + KERN_F32));
}

items read_items(call *c, PyObject *object, const char *name, int64_t expected)
{
    require_unmasked(c, object, name);
    if (c->failed)
        return (items){0};
    PyObject *tuple = held(c, PySequence_Tuple(object));
    if (c->failed)
        refuse(c, PyExc_TypeError, object, name, "a sequence");
    const int64_t count = c->failed ? 0 : PyTuple_Size(tuple);
    REQUIRE(c, expected < 0 || count == expected, "%s must have %" PRId64 " items, not %" PRId64, name,
            expected, count);
    PyObject **at = scratch(c, count, sizeof(PyObject *));
    for (int64_t i = 0; at && i < count; i++)
        at[i] = PyTuple_GetItem(tuple, i);
    return (items){at, at ? count : 0};
}

int64_t *read_i64s(call *c, items list, const char *name)
{
    int64_t *values = scratch(c, list.count, sizeof *values);
    for (int64_t i = 0; values && i < list.count; i++)
        values[i] = read_i64(c, list.at[i], name);
    return values;
}
