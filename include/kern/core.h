/** @file
 *  Statuses, element types, and the rules that every call follows.
 *
 *  - The first argument of a call that computes is a context, which chooses the device. NULL is the CPU, on
 *    the calling thread.
 *  - Arrays and results live on that device. Structs are host memory, read before the call returns.
 *  - Lengths and strides count elements unless their name says bytes. A stride of 0 means dense.
 *  - A length is at most 2^56, and so is an array's number of elements. More is KERN_INVALID_ARGUMENT.
 *  - An array passed as `void *` may start at any address. An empty array may be NULL.
 *  - Inputs are never written, and an output must not overlap another array of the call.
 *  - A function that is given to kern must return: it must not throw a C++ exception, or call longjmp().
 *  - In a struct of options, zero means the default. Set its `size` to `sizeof` the struct, so that
 *    later versions can add fields. In an `_info` struct, fields that the library lacks come back as 0.
 *  - Enums have the size of an int, and later versions may add values. A value that this version does not
 *    know is KERN_INVALID_ARGUMENT, and so is an element type that a call does not take. A known row format
 *    that a call cannot take, by itself or with its other formats and options, is KERN_UNSUPPORTED.
 *  - Results do not depend on the device, the instruction set, the threads or the alignment, apart from
 *    the sign and payload of a NaN, and kern_gemm(). Nor do they depend on the caller's floating-point
 *    mode: a call rounds to nearest, keeps subnormals and does not trap, and then restores that mode.
 */
#ifndef KERN_CORE_H
#define KERN_CORE_H

#include <stddef.h>
#include <stdint.h>

/* This header of macOS defines KERN_INVALID_ARGUMENT as a macro. Once it has been read, no later include can
 * bring the macro back. kern_status supplies the name, with the same value. */
#ifdef __APPLE__
#include <mach/kern_return.h>
#undef KERN_INVALID_ARGUMENT
#endif

#define KERN_VERSION_MAJOR 2
#define KERN_VERSION_MINOR 0
#define KERN_VERSION_PATCH 0

/* KERN_API marks the public functions. kern's build defines KERNI_BUILDING, and adds KERNI_EXPORTING for the
 * shared library. So the static library's names stay hidden inside whatever links it. On Windows, a program
 * that links the DLL may define KERN_DLL, which saves a jump in each call. */
#if defined(_WIN32) && defined(KERNI_EXPORTING)
#define KERN_API __declspec(dllexport)
#elif defined(_WIN32) && defined(KERN_DLL)
#define KERN_API __declspec(dllimport)
#elif !defined(_WIN32) && defined(__GNUC__) && (defined(KERNI_EXPORTING) || !defined(KERNI_BUILDING))
#define KERN_API __attribute__((visibility("default")))
#else
#define KERN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/** What a call returns. After a failure, kern_last_error() has the details.
 *
 *  On macOS, KERN_INVALID_ARGUMENT is 4 and KERN_OUT_OF_MEMORY is 1. Apple's headers define their own
 *  KERN_INVALID_ARGUMENT as 4, and kern takes the same number so that a file can include both. */
typedef enum kern_status {
    KERN_OK = 0,
#ifndef __APPLE__
    KERN_INVALID_ARGUMENT = 1, /**< An argument is wrong. No output was touched. */
#else
    KERN_OUT_OF_MEMORY = 1,
#endif
    KERN_OUT_OF_RANGE = 2, /**< A value in an array is wrong. Outputs are unspecified. */
    KERN_UNSUPPORTED = 3,  /**< This build, version or device cannot do it. */
#ifndef __APPLE__
    KERN_OUT_OF_MEMORY = 4, /**< Memory or a thread could not be had. */
#else
    KERN_INVALID_ARGUMENT = 4,
#endif
    KERN_DEVICE_ERROR = 5 /**< The device or its driver failed. */
} kern_status;

/** Element types. "A float type" is one of the first three, "a code type" is I8, U8 or I32. The FP8
 *  types are those of OCP, ONNX and PyTorch, and a call takes them only if it says so. */
typedef enum kern_dtype {
    KERN_F32 = 1,
    KERN_F16 = 2,  /**< IEEE 754 binary16 */
    KERN_BF16 = 3, /**< bfloat16: the upper half of an f32 */
    KERN_I8 = 4,
    KERN_U8 = 5,
    KERN_I32 = 6,
    KERN_I64 = 7,
    KERN_F8_E4M3FN = 8, /**< FP8 with 4 exponent bits, up to 448. It has NaN, and no infinity. */
    KERN_F8_E5M2 = 9    /**< FP8 with 5 exponent bits, up to 57344: the upper half of an f16 */
} kern_dtype;

/** A device, with the threads and scratch memory that calls on it use. See context.h. */
typedef struct kern_context kern_context;

/** This thread's last failure, in words; "" if it had none. The text lasts until its next failure. */
KERN_API const char *kern_last_error(void);

/** The version of the library that is running, as "major.minor.patch". */
KERN_API const char *kern_version(void);

#ifdef __cplusplus
}
#endif

#endif
