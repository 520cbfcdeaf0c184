/* How a binding reads its arguments, calls kern, and returns.
 *
 * The first failure sets Python's exception and marks the call as failed. From then on the read_ functions
 * give zeros and empty arrays, and RUN does nothing. So a binding is straight-line code that need not check
 * each result. */
#ifndef KERN_PYTHON_BINDING_H
#define KERN_PYTHON_BINDING_H

#include <Python.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "dlpack.h"
#include "kern/kern.h"

enum { CPU = -1 }; /* a `device` is this or a GPU's number */

/* A view of a Python object's elements, which lasts as long as the call. */
typedef struct array {
    const char *name;
    PyObject *object;
    void *data;
    dl_dtype element;
    kern_dtype type; /* 0 if kern has none for `element` */
    int device, ndim;
    const int64_t *shape;
    int64_t count;
    int64_t stride_bytes; /* between a matrix's stored rows, or between pixels; 0 if dense */
    bool is_transposed, is_read_only;
    bool has_channels_last;      /* see CHANNELS_LAST */
    bool is_out;                 /* the caller gave it as `out` */
    const struct array *earlier; /* in the call's `arrays` */
} array;

/* The state of one call from Python. */
typedef struct call {
    bool failed;
    const array *first_array; /* results belong to this array's library */
    int device;               /* the first array's, unless a handle has set it */
    bool has_device;
    const array *arrays;   /* all that read_array() has given, the latest first */
    const array *replaced; /* an input that is also the `out` of output_in_place() */
    bool has_out;          /* whether one of them `is_out` */
    struct holding *holdings;
    char *room; /* on the stack, for scratch() and hold(), which allocate only once it is used up */
    size_t room_left;
    int64_t copies;    /* of arrays whose layout would not do */
    PyObject *written; /* NULL, or a list of the PyTorch tensors that the call writes in place */
    struct lease *lease;
    bool is_advising; /* the advisor is measuring, with the threads of the logged calls */
    PyThreadState *thread;
    kern_context *ctx; /* valid within RUN */

    /* Only for a first array on a GPU. */
    void *stream;
    bool has_torch_exchange;   /* scratch comes from PyTorch's DLPack allocator */
    dl_managed *torch_scratch; /* while kern holds it */
    struct handle *ordered;    /* the call's handle, if its kind `needs_order` */
} call;

enum { MOST_ARGUMENTS = 24 };
typedef struct binding {
    const char *name;
    Py_ssize_t argument_count; /* a call may leave out the last argument, such as `out`, which is then None */
    PyObject *(*function)(call *c, PyObject *const *args); /* returns a borrowed reference */
} binding;
#define BINDING(function, argument_count)                                                                    \
    {                                                                                                        \
#function, argument_count, function                                                                  \
    }

/* Each list ends with an empty entry. */
extern const binding context_bindings[], quantize_bindings[], observer_bindings[], rows_bindings[],
    matrix_bindings[], weights_bindings[], weight_group_bindings[], embedding_bindings[], cache_bindings[],
    layer_bindings[], memory_bindings[], table_layer_bindings[], sparse_bindings[], index_bindings[],
    jagged_bindings[], padded_bindings[], column_bindings[], selection_bindings[], id_bindings[],
    shortcut_bindings[], small_float_bindings[], block_bindings[], profile_bindings[], conv_bindings[],
    converted_conv_bindings[];

/* ---- The one file of vendors/ that the build links ---- */

extern const struct vendor {
    int32_t device_type; /* of the GPU's memory, in DLPack */
    kern_status (*create_context)(int device, void *stream, kern_context **ctx);
} vendor;

/* ---- module.c ---- */

/* NumPy's types, and helpers that are more easily written in Python: see _libraries.py and _errors.py. */
extern struct hooks {
    PyObject *array_type, *scalar_type;
    PyObject *find_torch, *export, *bytes_of_fp8, *copy, *empty, *adopt, *current_stream, *dtype_name,
        *require_unmasked, *require_no_gradient, *out_of_range_error;
} hooks;

bool is_numpy(PyObject *object);

/* ---- arguments.c ---- */

__attribute__((format(printf, 3, 4))) void fail(call *c, PyObject *exception, const char *format, ...);
#define REQUIRE(c, condition, ...) ((condition) ? (void)0 : fail(c, PyExc_ValueError, __VA_ARGS__))

/* Drops the exception of a conversion that just failed, to make way for one that names the argument. An
 * interrupt or a MemoryError is kept. */
void forget_error(call *c);

/* Releases `data` when the call ends. */
void hold(call *c, void *data, void (*release)(void *));
void release_holdings(call *c);

/* Takes over a new reference until the call ends, and returns it. NULL marks the call as failed, and gives
 * None. */
PyObject *held(call *c, PyObject *object);
/* ASK calls a Python function, and BUILD is Py_BuildValue(). The call holds the result. */
#define ASK(c, hook, ...)                                                                                    \
    ((c)->failed ? Py_None : held(c, PyObject_CallFunctionObjArgs(hook, __VA_ARGS__, NULL)))
#define BUILD(c, ...) ((c)->failed ? Py_None : held(c, Py_BuildValue(__VA_ARGS__)))

/* Zeroed memory that lasts as long as the call. NULL if the call has failed. */
void *scratch(call *c, int64_t count, size_t size);

/* Fails on a masked NumPy array. Every reader calls it. */
void require_unmasked(call *c, PyObject *object, const char *name);

int64_t read_i64(call *c, PyObject *object, const char *name);
int32_t read_i32(call *c, PyObject *object, const char *name);
double read_double(call *c, PyObject *object, const char *name);
bool read_flag(call *c, PyObject *object);
kern_dtype read_dtype(call *c, PyObject *object);

/* The position of a string among `choices`, which end with NULL. */
int read_choice(call *c, PyObject *object, const char *name, const char *const *choices);
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The items of a sequence. Unless `expected` is negative, there must be that many. */
typedef struct items {
    PyObject **at;
    int64_t count;
} items;
items read_items(call *c, PyObject *object, const char *name, int64_t expected);
int64_t *read_i64s(call *c, items list, const char *name);

/* ---- arrays.c ---- */

enum {
    OPTIONAL = 1,     /* None gives an array with no object */
    ANY_TYPE = 2,     /* accepts element types that kern has no name for */
    STRIDED = 4,      /* a matrix may have gaps between its rows */
    TRANSPOSABLE = 8, /* a matrix may be stored by columns */
    WRITTEN = 16,     /* the call writes the array, so a copy will not do */
    ON_HOST = 32,     /* must be in host memory, whatever the call's device */
    OR_ON_HOST = 64,  /* may be in host memory, which the caller knows that the device can reach */
    AS_OUT = 128,     /* only for outputs.c */
    PIXEL_GAPS = 256, /* images may have equal gaps between their pixels, as some channels of wider ones do */
    CHANNELS_LAST = 512 /* the second dimension may be stored as if it were the last */
};

/* Views an array. If `flags` do not allow its layout, views a dense copy instead. */
const array *read_array(call *c, PyObject *object, const char *name, int flags);
const array *read_matrix(call *c, PyObject *object, const char *name, int flags);

/* The stride of a matrix or of images in elements, as the C API takes it. */
static inline int64_t element_stride(const array *matrix)
{
    return matrix->stride_bytes / (matrix->element.bits / 8);
}

/* All that decides how an array of up to 2 dimensions is read. None has a layout of zeros. */
typedef struct layout {
    const void *data;
    int64_t shape[2], strides[2];
    int32_t device_type, device, ndim;
    dl_dtype element;
    int64_t is_read_only; /* so wide that the struct has no padding, and compares as bytes */
} layout;

/* Returns false if the object has no such layout. A tensor of PyTorch 2.10 or later takes a few nanoseconds.
 */
bool find_layout(call *c, PyObject *object, layout *found);
bool has_layout(call *c, PyObject *object, const layout *known);

/* Fails with a TypeError that names the types that were `wanted`. */
void refuse_type(call *c, const array *a, const char *wanted);

/* Fails unless `a` has `type`, or is an optional array that is absent. */
void require_type(call *c, const array *a, kern_dtype type);

/* The elements of an array that must have `count` of `type`, in any shape. */
void *read_values(call *c, PyObject *object, const char *name, int flags, kern_dtype type, int64_t count);

/* Fails unless `a` is absent, is a flat list of values, or has the given shape. Dimensions of size 1 are
 * ignored. */
void require_shape(call *c, const array *a, int ndim, const int64_t *shape, const char *shape_owner);

/* The tuple of `ndim` sizes. The call holds it. */
PyObject *shape_tuple(call *c, int ndim, const int64_t *shape);

/* Describes a float matrix as it is stored: the rows of a transposed matrix are its columns. */
kern_rows float_rows(call *c, const array *matrix);

/* Makes an array in the library and on the device of the call's first array. A `type` of 0 takes that array's
 * type. */
const array *new_array(call *c, kern_dtype type, int ndim, const int64_t *shape);
const array *new_vector(call *c, kern_dtype type, int64_t count);
const array *new_matrix(call *c, kern_dtype type, int64_t rows, int64_t cols);

/* As new_array() with a `type` of 0, in the layout CHANNELS_LAST. The first array is a CPU tensor of
 * PyTorch's. */
const array *new_channels_last_tensor(call *c, int ndim, const int64_t *shape);

/* The Python object to return for a new array or an output, or a tuple for several. NULL becomes None. */
PyObject *result(call *c, const array *made);
PyObject *results(call *c, int count, const array *const *made);
#define RESULTS(c, ...)                                                                                      \
    results(c, sizeof((const array *[]){__VA_ARGS__}) / sizeof(array *), (const array *[]){__VA_ARGS__})

extern const char *const DTYPE_NAMES[];

/* ---- outputs.c ----
 *
 * A public function that returns arrays takes a last, keyword-only argument `out=None`, and passes it on as
 * its binding's last argument. The binding calls output_array() and its kin in place of new_array(), and
 * returns result() as usual, which gives back the very object. With several results, `out` is a tuple:
 *
 *     PyObject *const *out = read_outputs(c, args[3], 2);
 *     const array *values = output_vector(c, out[0], type, count);
 *     const array *weights = has_weights ? output_vector(c, out[1], KERN_F32, count) : no_output(c, out[1]);
 *     RUN(c, ...);
 *     return RESULTS(c, values, weights);
 *
 * `out` must have exactly the result's shape, type and device, be writable and dense, need no gradient, and
 * share no memory with another array of the call. PyTorch's version counter is told of the write. */

/* The array that receives a result: `out`, or a new one if that is None. `type` is as for new_array(). */
const array *output_array(call *c, PyObject *out, kern_dtype type, int ndim, const int64_t *shape);
const array *output_vector(call *c, PyObject *out, kern_dtype type, int64_t count);
const array *output_matrix(call *c, PyObject *out, kern_dtype type, int64_t rows, int64_t cols);

/* As output_matrix(), but `out` may have gaps between its rows, so the binding must pass its stride on. */
const array *output_rows(call *c, PyObject *out, kern_dtype type, int64_t rows, int64_t cols);

/* As output_array(), but `out` may have PIXEL_GAPS. */
const array *output_images(call *c, PyObject *out, kern_dtype type, int ndim, const int64_t *shape);

/* An output with the shape and type of `src`, for a binding that also works if `out` is that very array. */
const array *output_in_place(call *c, PyObject *out, const array *src);

/* Stands for a result that this call does not give. It returns NULL, and fails unless `out` is None. */
const array *no_output(call *c, PyObject *out);

/* The `count` items of a tuple `out`, any of which may be None. All are None if `out` is. Never NULL. */
enum { MOST_OUTPUTS = 8 };
PyObject *const *read_outputs(call *c, PyObject *out, int count);

void require_exact_shape(call *c, const array *a, int ndim, const int64_t *shape);

/* Reads an array that must have exactly the shape and the type of `model`, as a gradient must. */
const array *read_alike(call *c, PyObject *object, const char *name, int flags, const array *model);

/* Fails if an `out` shares memory with another array of the call. RUN calls it. */
void require_outputs_apart(call *c);

/* ---- torch.c ---- */

extern struct torch {
    PyObject *tensor_type, *thread_count, *is_negated, *is_conjugated, *is_tracing, *increment_version,
        *empty_on_cpu;
    PyObject *dtypes;            /* a tuple, in the order of kern_dtype */
    const dl_exchange *exchange; /* NULL before PyTorch 2.10 */
    void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
} torch;

bool is_torch(call *c, PyObject *object);

/* Fails while torch.jit.trace records, since its graph would hold the call's result as a constant. */
void require_untraced(call *c);

/* Autograd refuses a backward that needs a tensor's old values only if it is told of the write. So the
 * tensors that a call will write are noted, and are reported together once it has succeeded. */
void note_write(call *c, PyObject *tensor);
void report_writes(call *c);

/* A kern_cpu_options.parallel_for on PyTorch's OpenMP threads. */
void run_on_torch_threads(void *pool, int32_t count, kern_task *task, void *work);

/* ---- contexts.c ---- */

/* Borrows a context as `c->ctx`, evaluates `expression` without the GIL, and raises an exception if its
 * status is a failure. */
#define RUN(c, expression)                                                                                   \
    do {                                                                                                     \
        if (enter(c))                                                                                        \
            leave(c, expression);                                                                            \
    } while (0)
bool enter(call *c);
void leave(call *c, kern_status status);
void check(call *c, kern_status status);

/* Uncleared memory for the rest of one RUN on the CPU, which may ask once. It is kept for later calls:
 * malloc() would hand a large block back to the system each time, and faulting it in again can cost more than
 * the call. */
kern_status borrow_staging(call *c, int64_t bytes, void **memory);

/* Sets the call's device, or fails if an earlier argument has set another. `name` is for the message. */
void use_device(call *c, int device, const char *name);
bool start_contexts(void);

/* A handle owns an object of kern's, on the call's device. */
typedef struct handle_kind {
    const char *name;
    void (*destroy)(kern_context *ctx, void *object);
    bool needs_order; /* calls on different streams must not overlap, though kern would let them */
} handle_kind;
PyObject *new_handle(call *c, const handle_kind *kind, void *object);
void *read_handle(call *c, PyObject *capsule, const handle_kind *kind);

/* ---- profile.c ---- */

/* The active log, kept alive until the call ends. NULL unless kern is being profiled. */
kern_log *hold_active_log(call *c);

/* ---- weights.c ---- */

extern const handle_kind WEIGHTS;
kern_weights_info describe_weights(call *c, const kern_weights *weights);

/* Opens a stored form until the call ends, in constant time. NULL if the call has failed. */
const kern_weights *open_for_call(call *c, const array *stored);

/* Reads the arguments (scale, zero_point). Each is None, a number, or an array with `count` entries. */
kern_scaling read_scaling(call *c, PyObject *const *args, int64_t count);

/* ---- Shared by families ---- */

/* None leaves `qmin` and `qmax` at 0, which means every code of the type. */
void read_code_range(call *c, PyObject *object, int32_t *qmin, int32_t *qmax);

/* Reads the arguments (code_range, rounding). */
kern_qparams read_coding(call *c, PyObject *const *args);

/* Reads the arguments (scheme, method, code_range, power_of_two). */
kern_choose_options read_choose_options(call *c, PyObject *const *args);

typedef struct tensor_shape {
    int64_t outer, channels, inner;
} tensor_shape;
/* Views `x` along the axis in `object`. None gives one channel. */
tensor_shape read_channel_axis(call *c, const array *x, PyObject *object);
/* Views `x` as `outer` rows along its last axis, of `channels` values each. */
tensor_shape flatten_to_rows(const array *x);

kern_activation read_activation(call *c, PyObject *object);

/* Reads the arguments (rows, format, dim). */
kern_rows read_rows(call *c, PyObject *const *args, int flags);

#endif
