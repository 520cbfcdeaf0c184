/* Arrays that come from no other: kern's own memory, and random indices. */
#include "binding.h"

static void free_memory(kern_context *ctx, void *memory) { kern_free(ctx, memory); }
static const handle_kind MEMORY = {.name = "the memory", .destroy = free_memory};

/* Arguments: (bytes, wants huge pages). Returns a handle that owns the host memory, and its address. */
static PyObject *allocate(call *c, PyObject *const *args)
{
    const int64_t bytes = read_i64(c, args[0], "the size");
    const bool is_table = read_flag(c, args[1]);
    void *memory = NULL;
    RUN(c, is_table ? kern_alloc_table(c->ctx, bytes, &memory) : kern_alloc(c->ctx, bytes, &memory));
    PyObject *owner = new_handle(c, &MEMORY, memory);
    return BUILD(c, "OK", owner, (unsigned long long)(uintptr_t)memory);
}

/* Arguments: (out, exponent, count, dtype, seed, first, rows). */
static PyObject *zipf(call *c, PyObject *const *args)
{
    const double exponent = read_double(c, args[1], "exponent");
    const int64_t count = read_i64(c, args[2], "count");
    REQUIRE(c, args[0] != Py_None, "out must be an array"); /* a new one would have no library to belong to */
    const array *drawn = output_vector(c, args[0], read_dtype(c, args[3]), count);
    kern_zipf_options options = {.size = sizeof options, .first = read_i64(c, args[5], "first")};
    if (args[6] != Py_None) {
        options.rows = read_i64(c, args[6], "rows");
        REQUIRE(c, options.rows > 0, "rows must be positive, not %" PRId64, options.rows);
    }
    if (!PyIndex_Check(args[4]))
        fail(c, PyExc_TypeError, "seed must be an integer");
    options.seed = c->failed ? 0 : PyLong_AsUnsignedLongLongMask(args[4]);
    c->failed = PyErr_Occurred();
    RUN(c, kern_zipf(c->ctx, exponent, drawn->type, drawn->data, count, &options));
    return result(c, drawn);
}

const binding memory_bindings[] = {BINDING(allocate, 2), BINDING(zipf, 7), {0}};
