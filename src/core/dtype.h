/* Facts about the element types. */
#ifndef KERNI_CORE_DTYPE_H
#define KERNI_CORE_DTYPE_H

#include "core/base.h"
#include "kern/core.h"

static inline bool kerni_is_float(kern_dtype type)
{
    return type == KERN_F32 || type == KERN_F16 || type == KERN_BF16;
}
static inline bool kerni_is_code(kern_dtype type)
{
    return type == KERN_I8 || type == KERN_U8 || type == KERN_I32;
}

/* `type` must be valid. */
KERNI_INLINE int64_t kerni_dtype_size(kern_dtype type)
{
    static const uint8_t sizes[] = {[KERN_F32] = 4, [KERN_F16] = 2, [KERN_BF16] = 2, [KERN_I8] = 1,
                                    [KERN_U8] = 1,  [KERN_I32] = 4, [KERN_I64] = 8};
    return sizes[type];
}

static inline int32_t kerni_lowest_code(kern_dtype type)
{
    return type == KERN_U8 ? 0 : type == KERN_I8 ? INT8_MIN : INT32_MIN;
}
static inline int32_t kerni_highest_code(kern_dtype type)
{
    return type == KERN_U8 ? UINT8_MAX : type == KERN_I8 ? INT8_MAX : INT32_MAX;
}

static inline const char *kerni_dtype_name(kern_dtype type)
{
    switch (type) {
    case KERN_F32: return "f32";
    case KERN_F16: return "f16";
    case KERN_BF16: return "bf16";
    case KERN_I8: return "i8";
    case KERN_U8: return "u8";
    case KERN_I32: return "i32";
    case KERN_I64: return "i64";
    }
    return "an unknown type";
}

#endif
