/* Facts about the element types. */
#ifndef KERNI_RUNTIME_DTYPE_H
#define KERNI_RUNTIME_DTYPE_H

#include "kern/core.h"
#include "runtime/base.h"

/* Whether the type is known, and is not FP8, which only conversion and quantization take. */
KERNI_SHARED bool kerni_is_dtype(kern_dtype type) { return type >= KERN_F32 && type <= KERN_I64; }
KERNI_SHARED bool kerni_is_index(kern_dtype type) { return type == KERN_I32 || type == KERN_I64; }
KERNI_SHARED bool kerni_is_float(kern_dtype type)
{
    return type == KERN_F32 || type == KERN_F16 || type == KERN_BF16;
}
KERNI_SHARED bool kerni_is_fp8(kern_dtype type) { return type == KERN_F8_E4M3FN || type == KERN_F8_E5M2; }
/* Whether the type can hold quantized values. */
KERNI_SHARED bool kerni_is_code(kern_dtype type)
{
    return type == KERN_I8 || type == KERN_U8 || type == KERN_I32;
}

/* In bytes. `type` must be valid. */
KERNI_INLINE int64_t kerni_dtype_size(kern_dtype type)
{
    /* A switch would put a range check into kernels. CUDA compiles this as C++, which cannot name the rows.
     */
    static const uint8_t sizes[KERN_F8_E5M2 + 1] = {
        0, /* no type */
        4, /* KERN_F32 */
        2, /* KERN_F16 */
        2, /* KERN_BF16 */
        1, /* KERN_I8 */
        1, /* KERN_U8 */
        4, /* KERN_I32 */
        8, /* KERN_I64 */
        1, /* KERN_F8_E4M3FN */
        1, /* KERN_F8_E5M2 */
    };
    return sizes[type];
}

KERNI_SHARED int32_t kerni_lowest_code(kern_dtype type)
{
    return type == KERN_U8 ? 0 : type == KERN_I8 ? INT8_MIN : INT32_MIN;
}
KERNI_SHARED int32_t kerni_highest_code(kern_dtype type)
{
    return type == KERN_U8 ? UINT8_MAX : type == KERN_I8 ? INT8_MAX : INT32_MAX;
}

/* Element `i` of an array of i32 or i64, at any alignment. */
KERNI_INLINE int64_t kerni_index_at(kern_dtype type, const void *array, int64_t i)
{
    if (type == KERN_I32) {
        int32_t narrow;
        memcpy(&narrow, (const char *)array + 4 * i, sizeof narrow);
        return narrow;
    }
    int64_t wide;
    memcpy(&wide, (const char *)array + 8 * i, sizeof wide);
    return wide;
}

KERNI_INLINE void kerni_set_index(kern_dtype type, void *array, int64_t i, int64_t value)
{
    const int32_t narrow = (int32_t)value;
    if (type == KERN_I32)
        memcpy((char *)array + 4 * i, &narrow, sizeof narrow);
    else
        memcpy((char *)array + 8 * i, &value, sizeof value);
}

KERNI_SHARED const char *kerni_dtype_name(kern_dtype type)
{
    switch (type) {
    case KERN_F32: return "f32";
    case KERN_F16: return "f16";
    case KERN_BF16: return "bf16";
    case KERN_I8: return "i8";
    case KERN_U8: return "u8";
    case KERN_I32: return "i32";
    case KERN_I64: return "i64";
    case KERN_F8_E4M3FN: return "f8_e4m3fn";
    case KERN_F8_E5M2: return "f8_e5m2";
    }
    return "an unknown type";
}

#endif
