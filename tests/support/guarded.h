/* Guarded memory: buffers that show when a call reads or writes outside them. */
#ifndef TESTS_SUPPORT_GUARDED_H
#define TESTS_SUPPORT_GUARDED_H

#include "tests/reference/reference.h"

/* The byte that fills memory which no call has written. */
enum { UNTOUCHED = 0xa5 };

/* Returns a buffer that starts or ends at an unmapped page, or else lies at a random address. Every byte of
 * it starts as UNTOUCHED. */
void *guarded(int64_t bytes);

/* Like guarded(), at a multiple of `alignment`. */
void *guarded_aligned(int64_t bytes, int64_t alignment);

#define GUARDED(type, count) ((type *)guarded_aligned((int64_t)sizeof(type) * (count), _Alignof(type)))

/* A guarded copy of `n` elements. */
void *writable_copy(kern_dtype type, const void *array, int64_t n);

/* Zeros that take up memory only where they are used. They are not guarded, and last until the test ends. */
void *sparse_zeros(int64_t bytes);

/* Takes a guarded buffer. A later write to it ends the test. */
void make_read_only(const void *memory);

/* Gives up every guarded buffer, whose pages later buffers reuse, and fails if a byte around one was written.
 * It also runs after each test. */
void release_guarded(void);

/* Whether every byte is still UNTOUCHED. */
bool is_untouched(const void *memory, int64_t bytes);

#endif
