/* kern_gemm() on any device. It promises no order of sums, so these inputs make every order exact. */
#include "tests/reference/layers.h"
#include "tests/support/device/device.h"

#ifdef KERN_TEST_GPU
#include "tests/support/device/with_gpu.h"
#endif
#ifdef KERN_TEST_EMULATOR
#include "tests/gpu_emulator/control.h"
#endif

typedef struct product {
    kern_transposed transposed;
    float alpha, beta;
    kern_rows a, b, c;
} product;

static kern_rows small_integers(kern_row_format format, int64_t count, int64_t dim, bool is_transposed)
{
    const kern_rows m = new_table(format, is_transposed ? dim : count, is_transposed ? count : dim);
    for (int64_t r = 0; r < m.count; r++)
        for (int64_t i = 0; i < m.dim; i++)
            ref_store((kern_dtype)format, row_of(&m, r), i, (double)random_in(1, 9));
    return m;
}

static product random_product(kern_transposed transposed, kern_row_format in, kern_row_format out, int64_t m,
                              int64_t n, int64_t k)
{
    product p = {
        .transposed = transposed, .alpha = random_in(0, 1) ? 1 : 0.5F, .beta = (float)random_in(-1, 1) / 4};
    p.a = small_integers(in, m, k, transposed & KERN_TRANSPOSED_A);
    p.b = small_integers(in, k, n, transposed & KERN_TRANSPOSED_B);
    p.c = small_integers(out, m, n, false);
    for (int64_t r = 0; p.beta == 0 && r < m; r++) /* which must not be read */
        ref_store((kern_dtype)out, row_of(&p.c, r), n - 1, NAN);
    align_device_copies(random_in(0, 1) ? 16 : in == out ? ref_size((kern_dtype)in) : 4);
    return p;
}

/* Multiplies on the device, and if that works, on the host too. */
static kern_status multiply(const product *p)
{
    const kern_rows a = ROWS_ON_DEVICE(device, INPUT, p->a), b = ROWS_ON_DEVICE(device, INPUT, p->b),
                    c = ROWS_ON_DEVICE(device, INPUT, p->c);
    const kern_status status = kern_gemm(device, p->transposed, p->alpha, &a, &b, p->beta, &c);
    if (status == KERN_OK)
        ref_gemm(p->transposed, p->alpha, &p->a, &p->b, p->beta, &p->c);
    return status;
}

static product small_product(void)
{
    return random_product(KERN_TRANSPOSED_B, KERN_ROW_F32, KERN_ROW_F32, 3, 4, 5);
}

#ifdef KERNI_NO_BLAS
START_TEST(says_that_it_was_left_out)
{
    const product p = small_product();
    ASSERT_FAILS(KERN_UNSUPPORTED, multiply(&p), "BLAS=0");
    check_device_copies("a refused product");
}
END_TEST

SUITE(gemm, RUN_ONCE) { tcase_add_test(tests, says_that_it_was_left_out); }
#else
static void check_product(kern_transposed transposed, kern_row_format in, kern_row_format out,
                          const int64_t *sides)
{
    const product p = random_product(transposed, in, out, sides[0], sides[1], sides[2]);
    ASSERT_OK(multiply(&p));
    check_device_copies("%" PRId64 " x %" PRId64 " x %" PRId64
                        " of formats %d and %d, transposed %d, alpha %g, beta %g",
                        sides[0], sides[1], sides[2], in, out, transposed, p.alpha, p.beta);
    release_device_copies();
}

START_TEST(multiplies_in_every_layout)
{
    static const kern_row_format formats[][2] = {{KERN_ROW_F32, KERN_ROW_F32},
                                                 {KERN_ROW_F16, KERN_ROW_F16},
                                                 {KERN_ROW_F16, KERN_ROW_F32},
                                                 {KERN_ROW_BF16, KERN_ROW_BF16},
                                                 {KERN_ROW_BF16, KERN_ROW_F32}};
    static const int64_t small[][3] = {{1, 1, 1}, {2, 3, 5}, {1, 9, 13}, {17, 1, 6}, {7, 4, 1}, {20, 35, 13}},
                         large[][3] = {{300, 70, 310},
                                       {45, 500, 290}}; /* for threads, by rows and by columns */
    const kern_transposed transposed = (kern_transposed)_i;
    for (int f = 0; f < (device_number == CPU ? 1 : COUNT(formats)); f++)
        for (int i = 0; i < COUNT(small); i++)
            check_product(transposed, formats[f][0], formats[f][1], small[i]);
    for (int i = 0; !EMULATED && i < COUNT(large); i++)
        check_product(transposed, KERN_ROW_F32, KERN_ROW_F32, large[i]);
}
END_TEST

/* The three products of a layer. In its weights' gradient the sums are empty, so only beta acts. */
START_TEST(takes_an_empty_batch)
{
    for (int round = 0; round < 6; round++) {
        check_product(KERN_TRANSPOSED_B, KERN_ROW_F32, KERN_ROW_F32, (const int64_t[]){0, 4, 3});
        check_product(KERN_TRANSPOSED_NONE, KERN_ROW_F32, KERN_ROW_F32, (const int64_t[]){0, 3, 4});
        check_product(KERN_TRANSPOSED_A, KERN_ROW_F32, KERN_ROW_F32, (const int64_t[]){4, 1 + round % 2, 0});
    }
}
END_TEST

/* TF32 would lose the last bit of these inputs. */
START_TEST(keeps_the_precision_of_f32)
{
    const product p = random_product(KERN_TRANSPOSED_NONE, KERN_ROW_F32, KERN_ROW_F32, 64, 64, 64);
    for (int64_t r = 0; r < p.a.count; r++)
        ref_store(KERN_F32, row_of(&p.a, r), r, 1 + 0x1p-11);
    ASSERT_OK(multiply(&p));
    check_device_copies("a product of 12-bit values");
}
END_TEST

START_TEST(refuses_odd_addresses)
{
    const product p = small_product();
    align_device_copies(1);
    ASSERT_FAILS(KERN_UNSUPPORTED, multiply(&p), "multiples of 4");
    check_device_copies("a refused product");
}
END_TEST

#ifdef KERN_TEST_GPU
START_TEST(refuses_mixed_formats)
{
    product p = random_product(KERN_TRANSPOSED_NONE, KERN_ROW_F16, KERN_ROW_BF16, 2, 2, 2);
    ASSERT_FAILS(KERN_UNSUPPORTED, multiply(&p), "not f16, f16 and bf16");
    p.b.format = KERN_ROW_BF16;
    p.c.format = KERN_ROW_F16;
    ASSERT_FAILS(KERN_UNSUPPORTED, multiply(&p), "not f16, bf16 and f16");
    check_device_copies("refused products");
}
END_TEST

START_TEST(follows_the_contexts_stream_and_device)
{
    cudaStream_t streams[] = {new_stream(), new_stream()};
    ASSERT_CUDA(cudaSetDevice((device_number + 1) % device_count()));
    product p = small_product();
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(kern_context_set_stream(device, streams[i]));
        ASSERT_OK(multiply(&p));
        check_device_copies("a product on stream %d", i);
    }
    close_device();
    for (int i = 0; i < 2; i++)
        ASSERT_CUDA(cudaStreamDestroy(streams[i]));
}
END_TEST
#endif

#ifdef KERN_TEST_EMULATOR
/* The smallest call of kern_gemm(), on values that are never set. */
static kern_status try_gemm(void)
{
    void *x = NULL;
    kern_status status = kern_alloc(device, 32, &x);
    if (status == KERN_OK) {
        const kern_rows a = {KERN_ROW_F32, x, 1, 1, 0}, c = {KERN_ROW_F32, (char *)x + 16, 1, 1, 0};
        status = kern_gemm(device, KERN_TRANSPOSED_NONE, 0, &a, &a, 0, &c);
    }
    kern_free(device, x);
    return status;
}

START_TEST(makes_one_handle_which_may_fail)
{
    emulator_fail_allocation(2);
    ASSERT_FAILS(KERN_OUT_OF_MEMORY, try_gemm(), KERNI_GPU_IS_HIP ? "rocBLAS" : "cuBLAS");
    const product p = small_product();
    ASSERT_OK(multiply(&p));
    const emulator_counts before = emulator_get_counts();
    ASSERT_OK(multiply(&p));
    ck_assert_int_eq(emulator_get_counts().allocations, before.allocations);
    ck_assert_int_eq(emulator_get_counts().synchronizations, before.synchronizations);
    check_device_copies("two products");
}
END_TEST

static void *lend_nothing(void *allocator, size_t bytes, void *stream)
{
    (void)allocator, (void)bytes, (void)stream;
    return NULL;
}

static void take_nothing_back(void *allocator, void *memory, void *stream)
{
    (void)allocator, (void)memory, (void)stream;
}

/* The emulator fails if two streams that nothing orders use one workspace of rocBLAS's. The capture follows a
 * stream that has made no product, and so must find a handle elsewhere. */
START_TEST(multiplies_on_streams_that_overlap)
{
    const kern_stream_allocator no_scratch = {
        .size = sizeof no_scratch, .allocate = lend_nothing, .deallocate = take_nothing_back};
    cudaStream_t streams[] = {new_stream(), new_stream(), new_stream()};
    const product p[] = {small_product(), small_product(), small_product()};
    kern_rows a[3], b[3], c[3];
    for (int i = 0; i < 3; i++) {
        a[i] = ROWS_ON_DEVICE(device, INPUT, p[i].a);
        b[i] = ROWS_ON_DEVICE(device, INPUT, p[i].b);
        c[i] = ROWS_ON_DEVICE(device, INPUT, p[i].c);
    }
    ASSERT_OK(kern_synchronize(device));
    ASSERT_OK(kern_context_set_allocator(device, &no_scratch));
    for (int turn = 0; turn < 5; turn++) {
        const int i = turn < 4 ? turn % 2 : 2;
        if (i == 2) {
            ck_assert_double_gt(emulator_interleave(streams[0], streams[1]), 1);
            ASSERT_OK(kern_context_switch_stream(device, NULL));
            ASSERT_OK(kern_synchronize(device));
            emulator_pretend_capture(streams[i], 1);
        }
        ASSERT_OK(kern_context_switch_stream(device, streams[i]));
        ASSERT_OK(kern_gemm(device, p[i].transposed, p[i].alpha, &a[i], &b[i], p[i].beta, &c[i]));
        ref_gemm(p[i].transposed, p[i].alpha, &p[i].a, &p[i].b, p[i].beta, &p[i].c);
    }
    emulator_pretend_capture(streams[2], 0);
    ASSERT_OK(kern_context_set_stream(device, NULL));
    check_device_copies("products on three streams");
    close_device();
    for (int i = 0; i < 3; i++)
        ASSERT_CUDA(cudaStreamDestroy(streams[i]));
}
END_TEST

START_TEST(says_that_the_blas_is_missing)
{
    setenv(KERNI_GPU_IS_HIP ? "KERN_ROCBLAS" : "KERN_CUBLAS", "libno-such-blas.so", 1);
    ASSERT_FAILS(KERN_UNSUPPORTED, try_gemm(),
                 KERNI_GPU_IS_HIP ? "KERN_ROCBLAS (libno-such-blas.so" : "KERN_CUBLAS (libno-such-blas.so");
}
END_TEST
#endif

SUITE(gemm, RUN_ONCE)
{
    tcase_add_loop_test(tests, multiplies_in_every_layout, 0, KERN_TRANSPOSED_BOTH + 1);
    tcase_add_test(tests, takes_an_empty_batch);
    tcase_add_test(tests, keeps_the_precision_of_f32);
    tcase_add_test(tests, refuses_odd_addresses);
    if (device_number == CPU)
        return;
#ifdef KERN_TEST_GPU
    tcase_add_test(tests, refuses_mixed_formats);
    tcase_add_test(tests, follows_the_contexts_stream_and_device);
#endif
#ifdef KERN_TEST_EMULATOR
    tcase_add_test(tests, makes_one_handle_which_may_fail);
    tcase_add_test(tests, multiplies_on_streams_that_overlap);
    tcase_add_test(tests, says_that_the_blas_is_missing);
#endif
}
#endif
