/* What the suites for any device share.
 *
 * A test keeps its arrays on the host, and gives each call copies of them on the device. The host's outputs
 * hold what a reference, or a call with a NULL context, gave. The test then checks that every device copy
 * equals its host array. */
#ifndef TESTS_SUPPORT_DEVICE_DEVICE_H
#define TESTS_SUPPORT_DEVICE_DEVICE_H

#include "tests/embedding/batches.h"
#include "tests/support/random_cases.h"

/* ---- The device ---- */

#ifdef KERN_TEST_EMULATOR
enum { EMULATED = 1 };
#else
enum { EMULATED = 0 };
#endif

/* Multiplies the rounds of random tests. */
enum { EFFORT = EMULATED ? 1 : 4 };

/* The device's number, or CPU. */
enum { CPU = -1 };
extern int device_number;

/* "cpu", "cuda" or "hip". */
extern const char *device_kind;

/* kern_cuda_context_create() or kern_hip_context_create(), by the kind of the device under test. */
kern_status create_gpu_context(int number, void *stream, kern_context **ctx);

/* The context under test. Each test gets a new one. */
extern kern_context *device;

/* Frees the device copies and the context. It runs after each test, and a test may call it earlier. */
void close_device(void);

/* One shape for each way of cutting up a tensor, just large enough that the emulator's grids wrap around. */
enum { WRAPPING_SHAPES = 11 };
extern const shape wrapping_shapes[WRAPPING_SHAPES];

#define SHAPE_FORMAT "%" PRId64 " x %" PRId64 " x %" PRId64
#define SHAPE_FIELDS(s) (s).outer, (s).channels, (s).inner

/* ---- Device copies ---- */

/* The copy of an INPUT starts with the host's values, and lasts until release_device_copies(). An array that
 * is updated in place counts as an input. The copy of an OUTPUT starts as UNTOUCHED, and lasts until the next
 * check_device_copies(). */
typedef enum role { INPUT, OUTPUT } role;

/* These return the device copy of a host array, and make the copy if there is none. For a NULL context they
 * return the host array itself, so one function can make a call both ways. An empty array gives NULL. */
#define ON_DEVICE(ctx, role, type, host, n) array_on_device(ctx, role, #host, type, host, n, 1)
#define ROWS_ON_DEVICE(ctx, role, host) rows_on_device(ctx, role, #host, host)

/* ON_DEVICE() for a pointer to float, int32_t or int64_t, whose copy must be aligned. */
#define TYPED_ON_DEVICE(ctx, role, host, n)                                                                  \
    array_on_device(ctx, role, #host,                                                                        \
                    _Generic(+*(host), float                                                                 \
                             : KERN_F32, int32_t                                                             \
                             : KERN_I32, int64_t                                                             \
                             : KERN_I64),                                                                    \
                    host, n, sizeof *(host))

void *array_on_device(kern_context *ctx, role r, const char *name, kern_dtype type, const void *host,
                      int64_t n, int64_t least_alignment);
kern_rows rows_on_device(kern_context *ctx, role r, const char *name, kern_rows host);

/* Later copies start at a multiple of `alignment` bytes, and their strides are multiples of it. Below 16, a
 * start is an odd multiple, so it has no better alignment. With ANY_ALIGNMENT, which each test starts with,
 * every copy draws its own. */
enum { ANY_ALIGNMENT = 0 };
void align_device_copies(int64_t alignment);

/* Waits for the device. Each copy must equal its host array, and the bytes around the copy and between its
 * rows must be untouched. The arguments describe the case, for the message of a failure. */
__attribute__((format(printf, 1, 2))) void check_device_copies(const char *format, ...);

/* Frees all device copies, and all guarded memory too. */
void release_device_copies(void);

/* ---- Faults ---- */

/* `call(ctx, ...)` must be KERN_OUT_OF_RANGE on the device, with the message that a NULL context gives, and
 * may have written only its outputs. */
#define ASSERT_SAME_FAULT(call, ...)                                                                         \
    do {                                                                                                     \
        take_fault(call(device, __VA_ARGS__));                                                               \
        assert_taken_fault(call(NULL, __VA_ARGS__));                                                         \
    } while (0)

/* The two halves of ASSERT_SAME_FAULT(). Each takes the status of its call. */
void take_fault(kern_status on_device);
void assert_taken_fault(kern_status on_host);

/* Checks how kern_last_error() starts. */
__attribute__((format(printf, 1, 2))) void assert_message_starts(const char *format, ...);

/* check_device_copies(), except that outputs may hold any values. */
void check_device_copies_after_fault(const char *message);

/* ---- Embedding calls. Each takes host arrays, and runs on their device copies. ---- */

kern_bags bags_on_device(kern_context *ctx, kern_bags bags, int64_t bag_count);
kern_row_gradients row_gradients_on_device(kern_context *ctx, kern_row_gradients found, int64_t table_count);

/* A set of the batch's tables and features, with the state for `kind`. The arrays that it was made from are
 * gone when this returns. */
kern_table_set *create_set(kern_context *ctx, const ref_batch *b, kern_optimizer_kind kind);

/* Bags as a call on a set takes them. */
kern_bags without_features(kern_bags bags);

/* These decide how forward(), backward() and update() reach the tables, unless the context is NULL. With
 * use_new_sets() each call makes a set, which it destroys while its work may still be queued. Each test
 * starts with neither. */
void use_new_sets(bool does);
void use_set(const kern_table_set *set);

kern_status forward(kern_context *ctx, const ref_batch *b, kern_rows out);
kern_status backward(kern_context *ctx, const ref_batch *b, kern_rows gradient,
                     const kern_row_gradients *found, float *weight_gradient);
kern_status update(kern_context *ctx, const ref_batch *b, kern_rows gradient, const kern_optimizer *optimizer,
                   float *weight_gradient);

#define BATCH_FORMAT                                                                                         \
    "%" PRId64 " tables, the first of format %d and dim %" PRId64 ", %" PRId64 " indices, pooling %d"
#define BATCH_FIELDS(b)                                                                                      \
    (b)->table_count, (b)->tables->rows.format, (b)->tables->rows.dim, (b)->bags.index_count,                \
        (b)->bags.pooling

/* A forward and an update, with short, long and very long runs of one row. */
typedef struct training_step {
    ref_batch batch;
    kern_rows out, gradient;
    kern_optimizer optimizer;
    float *weight_gradient;
} training_step;

training_step random_training_step(void);
void take_step(kern_context *ctx, const training_step *step);

/* ---- Checks of one random case, shared with the `large` suite. Each releases the device copies. ---- */

void check_min_max(kern_dtype type, shape s);
void check_quantize(quantize_case p);
void check_dynamic(kern_dtype type, kern_dtype code_type, shape s);
void check_transpose(int64_t size, int64_t rows, int64_t cols);
void check_rows(kern_row_format from, kern_row_format to, int64_t count, int64_t dim);
void check_observer(kern_observer_options options, kern_dtype type, shape s);
void check_forward(batch_plan plan);
void check_backward(batch_plan plan);
void check_training(batch_plan plan, kern_optimizer optimizer, int steps);

#endif
