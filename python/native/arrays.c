/* Viewing and making arrays: NumPy's through the buffer protocol, and all others through DLPack. */
#include "binding.h"

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "a buffer's shape is used in place");

/* Indexed by kern_dtype, and ended by NULL for read_choice(). */
const char *const DTYPE_NAMES[] = {"",      "float32", "float16",       "bfloat16",    "int8", "uint8",
                                   "int32", "int64",   "float8_e4m3fn", "float8_e5m2", NULL};
static const dl_dtype ELEMENTS[] = {
    [KERN_F32] = {.code = DL_FLOAT, .bits = 32, .lanes = 1},
    [KERN_F16] = {.code = DL_FLOAT, .bits = 16, .lanes = 1},
    [KERN_BF16] = {.code = DL_BFLOAT, .bits = 16, .lanes = 1},
    [KERN_I8] = {.code = DL_INT, .bits = 8, .lanes = 1},
    [KERN_U8] = {.code = DL_UINT, .bits = 8, .lanes = 1},
    [KERN_I32] = {.code = DL_INT, .bits = 32, .lanes = 1},
    [KERN_I64] = {.code = DL_INT, .bits = 64, .lanes = 1},
    [KERN_F8_E4M3FN] = {.code = DL_FLOAT8_E4M3FN, .bits = 8, .lanes = 1},
    [KERN_F8_E5M2] = {.code = DL_FLOAT8_E5M2, .bits = 8, .lanes = 1},
};

/* What readers give for None, and once the call has failed. */
static const array NO_ARRAY = {.name = "", .shape = (const int64_t[]){0, 0}};

/* The name of every array that a call makes. */
static const char RESULT[] = "the result";

/* An array, with what is needed only to judge its layout. */
typedef struct view {
    array array;
    const int64_t *strides; /* NULL if dense */
    int64_t stride_unit;    /* in bytes */
    bool is_lazy;           /* PyTorch can leave a negation or a conjugation for later */
    Py_buffer buffer;
} view;

static int64_t element_bytes(const array *a) { return a->element.bits / 8; }

static void release_buffer(void *buffer) { PyBuffer_Release(buffer); }

static void release_managed(void *data)
{
    dl_managed *managed = data;
    if (managed->release)
        managed->release(managed);
}

/* NumPy exports no array of ml_dtypes' FP8, and PyTorch 2.8 no tensor of its own. So after an export has
 * failed, this gives such an object's bytes, and sets `type`. For any other object it gives None. */
static PyObject *bytes_of_fp8(call *c, PyObject *object, kern_dtype *type)
{
    forget_error(c);
    PyObject *pair = ASK(c, hooks.bytes_of_fp8, object);
    if (pair == Py_None)
        return pair;
    *type = read_dtype(c, PyTuple_GetItem(pair, 1));
    return PyTuple_GetItem(pair, 0);
}

static void view_buffer(call *c, view *v)
{
    const Py_buffer *b = &v->buffer;
    kern_dtype fp8 = 0;
    if (PyObject_GetBuffer(v->array.object, &v->buffer, PyBUF_RECORDS_RO) != 0) {
        PyObject *bytes = bytes_of_fp8(c, v->array.object, &fp8);
        if (c->failed)
            return;
        if (PyObject_GetBuffer(bytes, &v->buffer, PyBUF_RECORDS_RO) != 0) {
            forget_error(c);
            fail(c, PyExc_TypeError, "%s must hold numbers of one of NumPy's own types", v->array.name);
            return;
        }
    }
    hold(c, &v->buffer, release_buffer);
    const char *format = b->format + strspn(b->format, "@=<");
    const int code = strcmp(format, "Zf") == 0  ? DL_COMPLEX
                     : strlen(format) != 1      ? -1
                     : strchr("efd", *format)   ? DL_FLOAT
                     : strchr("bhilq", *format) ? DL_INT
                     : strchr("BHILQ", *format) ? DL_UINT
                     : *format == '?'           ? DL_BOOL
                                                : -1;
    if (code < 0)
        fail(c, PyExc_TypeError, "%s must hold numbers in the machine's byte order, not the format '%s'",
             v->array.name, b->format);
    v->array.data = b->buf;
    v->array.element = fp8 ? ELEMENTS[fp8] : (dl_dtype){(uint8_t)code, (uint8_t)(b->itemsize * 8), 1};
    v->array.device = CPU;
    v->array.ndim = b->ndim;
    v->array.shape = (const int64_t *)b->shape;
    v->array.is_read_only = b->readonly;
    v->strides = (const int64_t *)b->strides;
    v->stride_unit = 1;
}

static void require_own_gpu(call *c, const char *name, int32_t device_type)
{
    const int32_t type = device_type == DL_CUDA_MANAGED ? DL_CUDA : device_type;
    if (type == vendor.device_type)
        return;
    if (type == DL_CUDA)
        fail(c, PyExc_NotImplementedError,
             "%s is on an NVIDIA GPU, but this build of kern is for AMD's: install kern with CUDA=1", name);
    else if (type == DL_ROCM)
        fail(c, PyExc_NotImplementedError,
             "%s is on an AMD GPU, but this build of kern has no HIP back end: install kern with HIP=1",
             name);
    else
        fail(c, PyExc_ValueError, "%s must be on the CPU, CUDA or ROCm, not on DLPack's device type %d", name,
             type);
}

static void view_tensor(call *c, view *v, const dl_tensor *t, uint64_t flags)
{
    /* Pinned memory has either name in any build: PyTorch's ROCm build calls its own kDLCUDAHost. */
    const bool on_host =
        t->device_type == DL_CPU || t->device_type == DL_CUDA_HOST || t->device_type == DL_ROCM_HOST;
    if (!on_host)
        require_own_gpu(c, v->array.name, t->device_type);
    if (t->dtype.lanes != 1 || t->dtype.bits == 0 || t->dtype.bits % 8 != 0)
        fail(c, PyExc_TypeError, "%s must hold single numbers of whole bytes", v->array.name);
    v->array.data = t->data ? t->data + t->byte_offset : NULL;
    v->array.element = t->dtype;
    v->array.device = on_host ? CPU : t->device;
    v->array.ndim = t->ndim;
    v->array.shape = t->shape;
    v->array.is_read_only = flags & (DL_READ_ONLY | DL_IS_COPY);
    v->strides = t->strides;
    v->stride_unit = t->dtype.bits / 8;
}

/* The capsule is held and not consumed, so its own destructor releases the tensor. */
static void view_capsule(call *c, view *v, PyObject *capsule)
{
    const dl_managed *managed = PyCapsule_IsValid(capsule, "dltensor_versioned")
                                    ? PyCapsule_GetPointer(capsule, "dltensor_versioned")
                                    : NULL;
    if (managed && managed->major == 1)
        view_tensor(c, v, &managed->tensor, managed->flags);
    else if (PyCapsule_IsValid(capsule, "dltensor"))
        view_tensor(c, v, PyCapsule_GetPointer(capsule, "dltensor"), 0);
    else
        fail(c, PyExc_TypeError, "%s must be a NumPy array or a DLPack tensor", v->array.name);
}

/* A tensor that the call has just made on the CPU is not lazy, and nothing can change its shape. */
static bool view_own_tensor(call *c, view *v)
{
    dl_tensor tensor;
    if (c->device != CPU || !torch.exchange || !torch.exchange->view)
        return false;
    if (torch.exchange->view(v->array.object, &tensor) == 0)
        view_tensor(c, v, &tensor, 0);
    else
        c->failed = true;
    return true;
}

static void view_torch(call *c, view *v)
{
    if (v->array.name == RESULT && view_own_tensor(c, v))
        return;
    PyObject *tensor = v->array.object;
    PyObject *capsule = torch.exchange ? NULL : PyObject_CallFunctionObjArgs(hooks.export, tensor, NULL);
    kern_dtype fp8 = 0;
    if (!torch.exchange && !capsule) {
        PyObject *bytes = bytes_of_fp8(c, tensor, &fp8);
        capsule = fp8 ? PyObject_CallFunctionObjArgs(hooks.export, bytes, NULL) : NULL;
    }
    dl_managed *managed;
    if (torch.exchange && torch.exchange->from_object(tensor, &managed) == 0) {
        hold(c, managed, release_managed);
        view_tensor(c, v, &managed->tensor, managed->flags);
    } else if (capsule) {
        view_capsule(c, v, held(c, capsule));
        v->array.element = fp8 ? ELEMENTS[fp8] : v->array.element;
    } else {
        forget_error(c);
        fail(c, PyExc_TypeError,
             "%s must be a plain tensor with memory of its own, not a quantized, sparse, nested or meta one",
             v->array.name);
    }
    v->is_lazy = ASK(c, torch.is_negated, tensor) == Py_True ||
                 (v->array.element.code == DL_COMPLEX && ASK(c, torch.is_conjugated, tensor) == Py_True);
}

/* Views any supported object, whatever its layout. Returns NULL if the call has failed. */
static view *view_object(call *c, PyObject *object, const char *name)
{
    require_unmasked(c, object, name);
    view *v = scratch(c, 1, sizeof *v);
    if (!v)
        return NULL;
    array *a = &v->array;
    a->name = name;
    a->object = object;
    if (is_numpy(object))
        view_buffer(c, v);
    else if (is_torch(c, object))
        view_torch(c, v);
    else
        view_capsule(c, v, ASK(c, hooks.export, object));
    if (c->failed)
        return NULL;
    for (int type = KERN_F32; type <= KERN_F8_E5M2; type++)
        if (a->element.code == ELEMENTS[type].code && a->element.bits == ELEMENTS[type].bits)
            a->type = (kern_dtype)type;
    a->count = 1;
    for (int i = 0; i < a->ndim; i++)
        a->count *= a->shape[i];
    REQUIRE(c, a->data || a->count == 0, "%s has no memory of its own: pass a copy of it", name);
    return c->failed ? NULL : v;
}

static bool is_dense(const view *v)
{
    int64_t dense = element_bytes(&v->array);
    for (int i = v->array.ndim - 1; v->strides && i >= 0; dense *= v->array.shape[i--])
        if (v->array.shape[i] > 1 && v->strides[i] * v->stride_unit != dense)
            return false;
    return true;
}

/* Whether a matrix is stored as dense runs along `axis`, in ascending order. If so, sets its stride. */
static bool has_runs(view *v, int axis)
{
    array *a = &v->array;
    const int64_t size = element_bytes(a), stride = v->strides[!axis] * v->stride_unit;
    if ((a->shape[axis] > 1 && v->strides[axis] * v->stride_unit != size) || stride < a->shape[axis] * size ||
        stride % size != 0)
        return false;
    a->stride_bytes = stride;
    a->is_transposed = axis == 0;
    return true;
}

/* Whether all the runs along the last axis are dense, and lie at equal steps. If so, sets the stride. */
static bool has_even_pixels(view *v)
{
    array *a = &v->array;
    const int last = a->ndim - 1;
    const int64_t size = element_bytes(a);
    int64_t stride = 0, pixels = 1;
    for (int i = last - 1; i >= 0; pixels *= a->shape[i--]) {
        const int64_t step = v->strides[i] * v->stride_unit;
        if (pixels == 1)
            stride = step;
        else if (a->shape[i] > 1 && (step % pixels != 0 || step / pixels != stride))
            return false;
    }
    if ((a->shape[last] > 1 && v->strides[last] * v->stride_unit != size) || stride < a->shape[last] * size ||
        stride % size != 0)
        return false;
    a->stride_bytes = stride;
    return true;
}

/* Gives the dimension whose stride is the `rank`th smallest, counted from 0. */
static int dimension_at(int rank, int ndim, bool has_channels_last)
{
    if (!has_channels_last || rank == ndim - 1)
        return ndim - 1 - rank;
    return rank == 0 ? 1 : ndim - rank;
}

static bool is_dense_with_channels_last(view *v)
{
    array *a = &v->array;
    int64_t dense = element_bytes(a);
    for (int rank = 0; rank < a->ndim; rank++) {
        const int i = dimension_at(rank, a->ndim, true);
        if (a->shape[i] > 1 && v->strides[i] * v->stride_unit != dense)
            return false;
        dense *= a->shape[i];
    }
    a->has_channels_last = true;
    return true;
}

static bool has_allowed_layout(view *v, int flags)
{
    if (v->array.count == 0)
        return true;
    if (v->is_lazy || (uintptr_t)v->array.data % (uintptr_t)element_bytes(&v->array) != 0)
        return false;
    if (is_dense(v) || ((flags & PIXEL_GAPS) && has_even_pixels(v)) ||
        ((flags & CHANNELS_LAST) && is_dense_with_channels_last(v)))
        return true;
    return v->array.ndim == 2 &&
           (((flags & STRIDED) && has_runs(v, 1)) || ((flags & TRANSPOSABLE) && has_runs(v, 0)));
}

void refuse_type(call *c, const array *a, const char *wanted)
{
    static const char *const KINDS[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
    fail(c, PyExc_TypeError, "%s must be %s, not %s%d", a->name, wanted,
         a->element.code <= DL_BOOL ? KINDS[a->element.code] : "float", a->element.bits);
}

const array *read_array(call *c, PyObject *object, const char *name, int flags)
{
    view *v = object == Py_None && (flags & OPTIONAL) ? NULL : view_object(c, object, name);
    if (!v)
        return &NO_ARRAY;
    if (!v->array.type && !(flags & ANY_TYPE))
        refuse_type(c, &v->array,
                    "float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, int8, uint8, int32 or int64");
    REQUIRE(c, !(flags & WRITTEN) || !v->array.is_read_only, "%s is read-only, and would be written", name);
    if ((flags & OR_ON_HOST) && v->array.device == CPU)
        flags |= ON_HOST;
    if (flags & ON_HOST)
        REQUIRE(c, v->array.device == CPU, "%s must be in host memory", name);
    else
        use_device(c, v->array.device, name);
    if (!has_allowed_layout(v, flags)) {
        REQUIRE(c, !(flags & WRITTEN), "%s is written in place, so its rows must be contiguous", name);
        c->copies++;
        v = view_object(c, ASK(c, hooks.copy, object), name);
        REQUIRE(c, v && has_allowed_layout(v, 0), "%s must be contiguous", name);
    }
    if (c->failed || !v)
        return &NO_ARRAY;
    v->array.object = object; /* a copy may belong to another library */
    v->array.is_out = flags & AS_OUT;
    v->array.earlier = c->arrays;
    c->arrays = &v->array;
    if ((flags & WRITTEN) && is_torch(c, object))
        note_write(c, object);
    if (!c->first_array && !(flags & ON_HOST)) {
        c->first_array = &v->array;
        if (is_torch(c, object))
            require_untraced(c);
    }
    return &v->array;
}

const array *read_matrix(call *c, PyObject *object, const char *name, int flags)
{
    const array *matrix = read_array(c, object, name, flags | STRIDED);
    REQUIRE(c, matrix->ndim == 2, "%s must have 2 dimensions, not %d", name, matrix->ndim);
    return c->failed ? &NO_ARRAY : matrix;
}

static bool layout_of_tensor(const dl_tensor *t, bool is_read_only, layout *found)
{
    *found = (layout){.data = t->data ? t->data + t->byte_offset : NULL,
                      .device_type = t->device_type,
                      .device = t->device,
                      .ndim = t->ndim,
                      .element = t->dtype,
                      .is_read_only = is_read_only};
    for (int i = 0; i < t->ndim && i < 2; i++) {
        found->shape[i] = t->shape[i];
        found->strides[i] = t->strides ? t->strides[i] : 0;
    }
    return t->ndim <= 2;
}

bool find_layout(call *c, PyObject *object, layout *found)
{
    dl_tensor tensor = {0};
    if (object == Py_None)
        return layout_of_tensor(&tensor, false, found);
    if (is_torch(c, object) && torch.exchange && torch.exchange->view) {
        if (torch.exchange->view(object, &tensor) == 0)
            return layout_of_tensor(&tensor, false, found);
        forget_error(c);
        return false;
    }
    const view *v = view_object(c, object, "an array of the tables");
    if (!v || v->is_lazy)
        return false;
    const array *a = &v->array;
    tensor = (dl_tensor){.data = a->data,
                         .device = a->device,
                         .ndim = a->ndim,
                         .dtype = a->element,
                         .shape = a->shape,
                         .strides = v->strides};
    return layout_of_tensor(&tensor, a->is_read_only, found);
}

bool has_layout(call *c, PyObject *object, const layout *known)
{
    layout found;
    return find_layout(c, object, &found) && memcmp(&found, known, sizeof found) == 0;
}

void require_type(call *c, const array *a, kern_dtype type)
{
    if (a->object && a->type != type)
        refuse_type(c, a, DTYPE_NAMES[type]);
}

void *read_values(call *c, PyObject *object, const char *name, int flags, kern_dtype type, int64_t count)
{
    const array *values = read_array(c, object, name, flags | ANY_TYPE);
    require_type(c, values, type);
    REQUIRE(c, !values->object || values->count == count, "%s must have %" PRId64 " elements, not %" PRId64,
            name, count, values->count);
    return values->data;
}

void require_shape(call *c, const array *a, int ndim, const int64_t *shape, const char *shape_owner)
{
    bool is_alike = true;
    for (int i = 0, j = 0; i < a->ndim; i++) {
        if (a->shape[i] == 1 || a->shape[i] == a->count)
            continue;
        while (j < ndim && shape[j] == 1)
            j++;
        is_alike = is_alike && j < ndim && shape[j++] == a->shape[i];
    }
    REQUIRE(c, is_alike, "%s must have the shape of %s", a->name, shape_owner);
}

PyObject *shape_tuple(call *c, int ndim, const int64_t *shape)
{
    PyObject *sizes = held(c, PyTuple_New(ndim));
    for (int i = 0; i < ndim && !c->failed; i++) {
        PyObject *size = PyLong_FromLongLong(shape[i]);
        c->failed = !size || PyTuple_SetItem(sizes, i, size) != 0;
    }
    return sizes;
}

kern_rows float_rows(call *c, const array *matrix)
{
    if (matrix->type < KERN_F32 || matrix->type > KERN_BF16)
        refuse_type(c, matrix, "float32, float16 or bfloat16");
    return (kern_rows){.format = (kern_row_format)matrix->type,
                       .data = matrix->data,
                       .count = matrix->shape[matrix->is_transposed],
                       .dim = matrix->shape[!matrix->is_transposed],
                       .stride_bytes = matrix->stride_bytes};
}

/* Allocates a CPU tensor as torch.compile's programs do, in half the time of torch.empty(). */
static PyObject *new_torch_tensor(call *c, kern_dtype type, int ndim, const int64_t *shape,
                                  bool has_channels_last)
{
    int64_t *strides = scratch(c, ndim, sizeof *strides);
    if (!strides)
        return Py_None;
    uint64_t stride = 1; /* it may wrap around, but PyTorch then refuses the shape */
    for (int rank = 0; rank < ndim; rank++) {
        const int i = dimension_at(rank, ndim, has_channels_last);
        strides[i] = (int64_t)stride;
        stride *= (uint64_t)(shape[i] > 1 ? shape[i] : 1);
    }
    const kern_dtype known = type ? type : c->first_array->type;
    PyObject *dtype = known ? PyTuple_GetItem(torch.dtypes, known - KERN_F32)
                            : held(c, PyObject_GetAttrString(c->first_array->object, "dtype"));
    PyObject *sizes = shape_tuple(c, ndim, shape), *steps = shape_tuple(c, strides ? ndim : 0, strides);
    PyObject *tensor = ASK(c, torch.empty_on_cpu, sizes, steps, dtype);
    if (c->failed && PyErr_ExceptionMatches(PyExc_RuntimeError)) {
        forget_error(c);
        fail(c, PyExc_MemoryError, "could not allocate the result");
    }
    return tensor;
}

static PyObject *new_object(call *c, kern_dtype type, int ndim, const int64_t *shape)
{
    if (c->device == CPU && is_torch(c, c->first_array->object))
        return new_torch_tensor(c, type, ndim, shape, false);
    PyObject *sizes = shape_tuple(c, ndim, shape);
    return c->failed ? Py_None
                     : held(c, PyObject_CallFunction(hooks.empty, "OOs", c->first_array->object, sizes,
                                                     DTYPE_NAMES[type]));
}

const array *new_array(call *c, kern_dtype type, int ndim, const int64_t *shape)
{
    const view *v = c->failed ? NULL : view_object(c, new_object(c, type, ndim, shape), RESULT);
    return v ? &v->array : &NO_ARRAY;
}

const array *new_channels_last_tensor(call *c, int ndim, const int64_t *shape)
{
    view *v = c->failed ? NULL : view_object(c, new_torch_tensor(c, 0, ndim, shape, true), RESULT);
    if (!v)
        return &NO_ARRAY;
    v->array.has_channels_last = true;
    return &v->array;
}

const array *new_vector(call *c, kern_dtype type, int64_t count) { return new_array(c, type, 1, &count); }

const array *new_matrix(call *c, kern_dtype type, int64_t rows, int64_t cols)
{
    return new_array(c, type, 2, (const int64_t[]){rows, cols});
}

PyObject *result(call *c, const array *made)
{
    if (c->failed || !made)
        return Py_None;
    const bool is_final = is_numpy(c->first_array->object) ? made->ndim > 0 : !is_numpy(made->object);
    return is_final || made->is_out ? made->object
                                    : ASK(c, hooks.adopt, c->first_array->object, made->object);
}

PyObject *results(call *c, int count, const array *const *made)
{
    PyObject *tuple = c->failed ? Py_None : held(c, PyTuple_New(count));
    for (int i = 0; i < count && !c->failed; i++)
        PyTuple_SetItem(tuple, i, Py_NewRef(result(c, made[i])));
    return tuple;
}
