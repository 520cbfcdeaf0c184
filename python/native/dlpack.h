/* The layouts of DLPack 1.x that the bindings use. Distributions' copies of its header are too old. */
#ifndef KERN_PYTHON_DLPACK_H
#define KERN_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_ROCM = 10, DL_ROCM_HOST = 11, DL_CUDA_MANAGED = 13 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_COMPLEX = 5, DL_BOOL = 6 };
enum { DL_FLOAT8_E4M3FN = 10, DL_FLOAT8_E5M2 = 12 };
enum { DL_READ_ONLY = 1, DL_IS_COPY = 2 };

typedef struct dl_dtype {
    uint8_t code, bits;
    uint16_t lanes;
} dl_dtype;

typedef struct dl_tensor {
    char *data;
    int32_t device_type, device;
    int32_t ndim;
    dl_dtype dtype;
    const int64_t *shape;
    const int64_t *strides; /* in elements; NULL if dense */
    uint64_t byte_offset;
} dl_tensor;

/* What a capsule named "dltensor_versioned" holds. One named "dltensor" starts with a dl_tensor. */
typedef struct dl_managed {
    uint32_t major, minor;
    void *owner;
    void (*release)(struct dl_managed *);
    uint64_t flags;
    dl_tensor tensor;
} dl_managed;

/* A library's functions for exchanging tensors without a call into Python. Each returns 0 on success. */
typedef struct dl_exchange {
    uint32_t major, minor;
    const struct dl_exchange *older;
    int (*allocate)(dl_tensor *prototype, dl_managed **made, void *error_context,
                    void (*set_error)(void *error_context, const char *kind, const char *message));
    int (*from_object)(void *object, dl_managed **managed);
    int (*to_object)(dl_managed *managed, void **object);
    int (*view)(void *object, dl_tensor *tensor); /* may be NULL; the view lasts until Python code runs */
} dl_exchange;

#endif
