/* The call log and the advisor. */
#include "binding.h"

static void destroy_log(kern_context *ctx, void *log)
{
    (void)ctx;
    kern_log_destroy(log);
}

static void destroy_report(kern_context *ctx, void *report)
{
    (void)ctx;
    kern_report_destroy(report);
}

static const handle_kind LOG = {.name = "the log", .destroy = destroy_log},
                         REPORT = {.name = "the report", .destroy = destroy_report};

static PyObject *active_handle;
static kern_log *active_log;

kern_log *hold_active_log(call *c)
{
    if (active_handle)
        held(c, Py_NewRef(active_handle));
    return active_log;
}

static PyObject *log_create(call *c, PyObject *const *args)
{
    const kern_log_options options = {.size = sizeof options, .bytes = read_i64(c, args[0], "max_bytes")};
    kern_log *log = NULL;
    if (!c->failed)
        check(c, kern_log_create(&options, &log));
    return new_handle(c, &LOG, log);
}

/* None stops the logging. */
static PyObject *log_activate(call *c, PyObject *const *args)
{
    kern_log *log = args[0] == Py_None ? NULL : read_handle(c, args[0], &LOG);
    if (log && active_log)
        fail(c, PyExc_RuntimeError, "kern is already being profiled");
    if (c->failed)
        return Py_None;
    if (active_handle)
        held(c, active_handle);
    active_handle = log ? Py_NewRef(args[0]) : NULL;
    active_log = log;
    return Py_None;
}

static kern_status append(void *buffer, const char *text, size_t bytes)
{
    const Py_ssize_t length = PyByteArray_Size(buffer);
    if (PyByteArray_Resize(buffer, length + (Py_ssize_t)bytes) != 0)
        return KERN_OUT_OF_MEMORY;
    memcpy(PyByteArray_AsString(buffer) + length, text, bytes);
    return KERN_OK;
}

static PyObject *new_buffer(call *c)
{
    return c->failed ? Py_None : held(c, PyByteArray_FromStringAndSize("", 0));
}

static PyObject *filled(call *c, PyObject *buffer, kern_status status)
{
    c->failed = PyErr_Occurred();
    check(c, status);
    return buffer;
}

static PyObject *log_trace(call *c, PyObject *const *args)
{
    const kern_log *log = read_handle(c, args[0], &LOG);
    PyObject *buffer = new_buffer(c);
    return c->failed ? Py_None : filled(c, buffer, kern_log_write_trace(log, append, buffer));
}

static PyObject *report_create(call *c, PyObject *const *args)
{
    kern_log *log = read_handle(c, args[0], &LOG);
    kern_report *report = NULL;
    RUN(c, kern_report_create(log, &report));
    return new_handle(c, &REPORT, report);
}

static PyObject *report_measure(call *c, PyObject *const *args)
{
    kern_report *report = read_handle(c, args[0], &REPORT);
    c->is_advising = true;
    c->device = read_i32(c, args[1], "device");
    const kern_measure_options options = {.size = sizeof options,
                                          .seconds = read_double(c, args[2], "seconds"),
                                          .bytes = read_i64(c, args[3], "max_bytes")};
    RUN(c, kern_report_measure(c->ctx, report, &options));
    return Py_None;
}

static PyObject *report_write(call *c, PyObject *const *args)
{
    const kern_report *report = read_handle(c, args[0], &REPORT);
    const kern_report_format format =
        (kern_report_format)read_choice(c, args[1], "format", CHOICES("text", "json"));
    PyObject *buffer = new_buffer(c);
    return c->failed ? Py_None : filled(c, buffer, kern_report_write(report, format, append, buffer));
}

const binding profile_bindings[] = {BINDING(log_create, 1),
                                    BINDING(log_activate, 1),
                                    BINDING(log_trace, 1),
                                    BINDING(report_create, 1),
                                    BINDING(report_measure, 4),
                                    BINDING(report_write, 2),
                                    {0}};
