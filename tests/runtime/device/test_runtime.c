/* kern beside the GPU's runtime: streams, graphs and the current device. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_GPU
#include "tests/support/device/with_gpu.h"
#ifdef KERN_TEST_EMULATOR
#include "tests/gpu_emulator/control.h"
#endif

cudaStream_t new_stream(void)
{
    cudaStream_t stream = NULL;
    ASSERT_CUDA(cudaSetDevice(device_number));
    ASSERT_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static cudaStream_t reopen_on_new_stream(void)
{
    cudaStream_t stream = new_stream();
    close_device();
    ASSERT_OK(create_gpu_context(device_number, stream, &device));
    return stream;
}

static void close_with(cudaStream_t stream)
{
    close_device();
    ASSERT_CUDA(cudaStreamDestroy(stream));
}

START_TEST(works_on_the_callers_stream)
{
    cudaStream_t stream = reopen_on_new_stream();
    const float x[] = {3, -1, 7}, expected[] = {-1, 7};
    float found[2] = {0};
    float *values = TYPED_ON_DEVICE(device, OUTPUT, x, 3),
          *range = TYPED_ON_DEVICE(device, OUTPUT, expected, 2);
    ASSERT_CUDA(cudaMemcpyAsync(values, x, sizeof x, cudaMemcpyHostToDevice, stream));
    ASSERT_OK(kern_min_max(device, KERN_F32, values, 3, range, range + 1));
    ASSERT_CUDA(cudaMemcpyAsync(found, range, sizeof found, cudaMemcpyDeviceToHost, stream));
    ASSERT_CUDA(cudaStreamSynchronize(stream));
    assert_same_array(KERN_F32, found, expected, 2, "range");

    const training_step step = random_training_step();
    take_step(device, &step);
    take_step(NULL, &step);
    check_device_copies("a step on the caller's stream");
    close_with(stream);
}
END_TEST

START_TEST(changing_streams_keeps_the_order)
{
    cudaStream_t streams[] = {reopen_on_new_stream(), new_stream(), NULL};
    training_step step = random_training_step();
    for (int i = 1; i <= 4; i++, step.optimizer.step++) {
        take_step(device, &step);
        take_step(NULL, &step);
        ASSERT_OK(kern_context_set_stream(device, streams[i % 3]));
    }
    check_device_copies("steps on several streams");
    ASSERT_CUDA(cudaStreamDestroy(streams[0]));
    check_min_max(KERN_F32, (shape){1, 1, 100});
    close_with(streams[1]);
}
END_TEST

int device_count(void)
{
    int count = 0;
    ASSERT_CUDA(cudaGetDeviceCount(&count));
    return count;
}

static void assert_current(int expected)
{
    int current = -1;
    ASSERT_CUDA(cudaGetDevice(&current));
    ck_assert_int_eq(current, expected);
}

/* The test can fail only where there are two devices, as in the emulator. */
START_TEST(leaves_the_current_device_alone)
{
    const int other = (device_number + 1) % device_count();
    close_device();
    ASSERT_CUDA(cudaSetDevice(other));
    ASSERT_OK(create_gpu_context(device_number, NULL, &device));
    assert_current(other);
    check_training(small_plan(true), random_optimizer(KERN_OPTIMIZER_ADAGRAD), 1);
    check_forward(small_plan(false));
    check_dynamic(KERN_F32, KERN_U8, (shape){2, 3, 50});
    check_rows(KERN_ROW_F32, KERN_ROW_Q4, 3, 20);
    check_transpose(4, 5, 7);
    check_observer((kern_observer_options){.kind = KERN_OBSERVER_HISTOGRAM}, KERN_F32, (shape){1, 1, 50});
    assert_current(other);
    void *memory = NULL;
    ck_assert_int_eq(kern_alloc(device, INT64_C(1) << 50, &memory), KERN_OUT_OF_MEMORY);
    assert_current(other);
    close_device();
    assert_current(other);
}
END_TEST

START_TEST(refuses_a_device_that_does_not_exist)
{
    kern_context *ctx = NULL;
    ASSERT_FAILS(KERN_UNSUPPORTED, create_gpu_context(device_count(), NULL, &ctx), "device");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, create_gpu_context(-1, NULL, &ctx), "device");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, create_gpu_context(device_number, NULL, NULL),
                 "ctx must not be NULL");
    ck_assert_ptr_null(ctx);
    check_min_max(KERN_F32, (shape){1, 1, 100});
}
END_TEST

START_TEST(refuses_the_other_vendor)
{
    kern_context *ctx = NULL;
    if (KERNI_GPU_IS_HIP)
        ASSERT_FAILS(KERN_UNSUPPORTED, kern_cuda_context_create(0, NULL, &ctx), "has no CUDA back end");
    else
        ASSERT_FAILS(KERN_UNSUPPORTED, kern_hip_context_create(0, NULL, &ctx), "has no HIP back end");
    ck_assert_ptr_null(ctx);
}
END_TEST

/* ---- The host's allocator, and streams that are not ordered ---- */

/* Lends each block only once, and spoils it in stream order when it comes back. */
static struct pool {
    char *memory;
    size_t used, lent_bytes; /* `lent_bytes` is 0 unless a block is out */
    void *stream;
    int loans;
    bool is_exhausted;
} pool;
enum { POOL_BYTES = 16 << 20 };

static void *lend(void *allocator, size_t bytes, void *stream)
{
    ck_assert_ptr_eq(allocator, &pool);
    ck_assert_uint_eq(pool.lent_bytes, 0);
    assert_current(device_number);
    pool.used = (pool.used + 63) / 64 * 64;
    ck_assert(bytes > 0 && bytes <= POOL_BYTES - pool.used);
    if (pool.is_exhausted)
        return NULL;
    pool.lent_bytes = bytes;
    pool.stream = stream;
    pool.loans++;
    return pool.memory + pool.used;
}

static void take_back(void *allocator, void *memory, void *stream)
{
    ck_assert_ptr_eq(allocator, &pool);
    ck_assert_ptr_eq(memory, pool.memory + pool.used);
    ck_assert_ptr_eq(stream, pool.stream);
    ASSERT_CUDA(cudaMemsetAsync(memory, 0xff, pool.lent_bytes, stream));
    pool.used += pool.lent_bytes;
    pool.lent_bytes = 0;
}

static void open_pool(void)
{
    void *memory = NULL;
    ASSERT_OK(kern_alloc(device, POOL_BYTES, &memory));
    pool = (struct pool){.memory = memory};
    const kern_stream_allocator allocator = {sizeof allocator, lend, take_back, &pool};
    ASSERT_OK(kern_context_set_allocator(device, &allocator));
}

static void close_pool(void)
{
    ck_assert_uint_eq(pool.lent_bytes, 0);
    ASSERT_OK(kern_context_set_stream(device, NULL));
    ASSERT_OK(kern_context_set_allocator(device, NULL));
    kern_free(device, pool.memory);
}

static void check_step(training_step *step, const char *description)
{
    take_step(device, step);
    take_step(NULL, step);
    step->optimizer.step++;
    check_device_copies("%s", description);
}

START_TEST(scratch_is_lent_for_one_call)
{
    cudaStream_t stream = reopen_on_new_stream();
    training_step step = random_training_step();
    check_step(&step, "a step on the context's own scratch");
    open_pool();
    check_step(&step, "a step on lent scratch");
    ck_assert_int_gt(pool.loans, 0);
    ck_assert_ptr_eq(pool.stream, stream);
    close_pool();
    const int loans = pool.loans;
    check_step(&step, "a step after the allocator was taken away");
    ck_assert_int_eq(pool.loans, loans);
    close_with(stream);
}
END_TEST

START_TEST(an_exhausted_allocator_fails_only_its_call)
{
    training_step step = random_training_step();
    open_pool();
    pool.is_exhausted = true;
    ASSERT_FAILS(KERN_OUT_OF_MEMORY, update(device, &step.batch, step.gradient, &step.optimizer, NULL),
                 "bytes of scratch");
    ASSERT_OK(kern_synchronize(device));
    check_device_copies_after_fault("an update without scratch");
    pool.is_exhausted = false;
    check_step(&step, "the next step");
    close_pool();
}
END_TEST

START_TEST(refuses_what_an_allocator_cannot_serve)
{
    const kern_stream_allocator half = {.size = sizeof half, .allocate = lend};
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_context_set_allocator(device, &half), "deallocate");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_context_switch_stream(device, NULL), "set_allocator");
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_context_set_allocator(NULL, NULL), "CPU");
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_context_switch_stream(NULL, NULL), "CPU");
}
END_TEST

/* A table of one row, and a lookup that is ready on the device before any stream needs it. */
typedef struct tiny_lookup {
    kern_table table;
    kern_bags bags;
    kern_rows out;
} tiny_lookup;

static tiny_lookup new_tiny_lookup(int32_t index)
{
    const struct {
        float row[4], out[4];
        int32_t index, offsets[2];
    } host = {.row = {1, 2, 3, 4}, .index = index, .offsets = {0, 1}};
    void *memory = NULL;
    ASSERT_OK(kern_alloc(device, sizeof host, &memory));
    ASSERT_OK(kern_copy(device, &host, memory, sizeof host));
    ASSERT_OK(kern_synchronize(device));
    float *floats = memory;
    const int32_t *integers = (int32_t *)memory + 8;
    return (tiny_lookup){.table = {.size = sizeof(kern_table), .rows = {KERN_ROW_F32, floats, 1, 4, 0}},
                         .bags = {.size = sizeof(kern_bags),
                                  .features = 1,
                                  .batch = 1,
                                  .indices = integers,
                                  .index_count = 1,
                                  .index_type = KERN_I32,
                                  .offsets = integers + 1,
                                  .offset_type = KERN_I32},
                         .out = {KERN_ROW_F32, floats + 4, 1, 4, 0}};
}

static void look_up_on(cudaStream_t stream, const tiny_lookup *lookup)
{
    ASSERT_OK(kern_context_switch_stream(device, stream));
    ASSERT_OK(kern_embedding_forward(device, &lookup->table, 1, &lookup->bags, &lookup->out));
}

/* A call may report the lookup before it, and is then made again. */
static void look_up_despite_faults(cudaStream_t stream, const tiny_lookup *lookup)
{
    ASSERT_OK(kern_context_switch_stream(device, stream));
    kern_status status = KERN_OUT_OF_RANGE;
    while (status == KERN_OUT_OF_RANGE)
        status = kern_embedding_forward(device, &lookup->table, 1, &lookup->bags, &lookup->out);
    ASSERT_OK(status);
}

/* Subtracts the lookup's last output from its row. */
static kern_status train_on_output(const tiny_lookup *lookup, const kern_optimizer *optimizer)
{
    return kern_embedding_update(device, &lookup->table, 1, &lookup->bags, &lookup->out, optimizer, 1, NULL);
}

static float first_weight(const tiny_lookup *lookup)
{
    float weight = NAN;
    ASSERT_OK(kern_copy(device, lookup->table.rows.data, &weight, sizeof weight));
    ASSERT_CUDA(cudaDeviceSynchronize());
    return weight;
}

START_TEST(the_next_call_reports_bad_data_and_does_nothing_else)
{
    const tiny_lookup good = new_tiny_lookup(0), bad = new_tiny_lookup(7);
    cudaStream_t other = new_stream();
    open_pool();
    look_up_on(NULL, &good);
    look_up_on(_i ? other : NULL, &bad);
    ASSERT_OK(kern_context_switch_stream(device, NULL));
    ck_assert_float_eq(first_weight(&good), 1); /* a copy leaves the fault unreported */
#ifdef KERN_TEST_EMULATOR
    const emulator_counts before = emulator_get_counts();
#endif
    ASSERT_FAILS(KERN_OUT_OF_RANGE, train_on_output(&good, NULL),
                 "did nothing, since an earlier one met bad data: feature 0, position 0: index 7");
#ifdef KERN_TEST_EMULATOR
    ck_assert_int_eq(emulator_get_counts().synchronizations, before.synchronizations);
#endif
    ck_assert_float_eq(first_weight(&good), 1);
    ASSERT_OK(train_on_output(&good, NULL));
    ck_assert_float_eq(first_weight(&good), 0);
    ASSERT_OK(kern_synchronize(device));
    kern_free(device, good.table.rows.data);
    kern_free(device, bad.table.rows.data);
    close_pool();
    ASSERT_CUDA(cudaStreamDestroy(other));
}
END_TEST

/* The loop's second turn uses more streams than the context keeps a state for. */
START_TEST(bad_data_is_reported_from_streams_that_are_gone)
{
    const tiny_lookup bad = new_tiny_lookup(7);
    open_pool();
    for (int streams = 2; streams <= 70; streams += 68) {
        for (int i = 0; i < streams; i++) {
            cudaStream_t stream = new_stream();
            look_up_despite_faults(stream, &bad);
            ASSERT_CUDA(cudaStreamDestroy(stream));
        }
        ASSERT_OK(kern_context_switch_stream(device, NULL));
        ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_synchronize(device), "7");
        ASSERT_OK(kern_synchronize(device));
    }
    training_step step = random_training_step();
    check_step(&step, "a step after the report");
    kern_free(device, bad.table.rows.data);
    close_pool();
}
END_TEST

START_TEST(set_stream_follows_every_switched_stream)
{
    cudaStream_t streams[] = {new_stream(), new_stream()};
    training_step step = random_training_step();
    open_pool();
    for (int i = 0; i < 4; i++, step.optimizer.step++) {
        ASSERT_OK(kern_context_set_stream(device, streams[i % 2]));
        ASSERT_OK(kern_context_switch_stream(device, streams[i % 2]));
        take_step(device, &step);
        take_step(NULL, &step);
    }
    check_device_copies("steps on two streams");
    close_pool();
    ASSERT_CUDA(cudaStreamDestroy(streams[0]));
    ASSERT_CUDA(cudaStreamDestroy(streams[1]));
}
END_TEST

#ifdef KERN_TEST_EMULATOR
/* The emulator runs nothing before the wait, so no call can have heard of the first fault. */
START_TEST(bad_data_holds_back_only_its_own_update)
{
    const tiny_lookup good = new_tiny_lookup(0), first = new_tiny_lookup(7), later = new_tiny_lookup(8);
    ASSERT_OK(train_on_output(&good, NULL)); /* with a gradient of zeros, so that the scratch is there */
    ASSERT_OK(kern_embedding_forward(device, &good.table, 1, &good.bags, &good.out));
    ASSERT_OK(kern_embedding_forward(device, &first.table, 1, &first.bags, &first.out));
    ASSERT_OK(train_on_output(&later, NULL));
    ASSERT_OK(train_on_output(&good, NULL));
    ASSERT_OK(kern_dense_update(device, &first.table, &good.out, NULL, 2));
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_synchronize(device), "index 7");
    ASSERT_OK(kern_synchronize(device));
    ck_assert_float_eq(first_weight(&good), 0);
    ck_assert_float_eq(first_weight(&first), -1);
    kern_free(device, good.table.rows.data);
    kern_free(device, first.table.rows.data);
    kern_free(device, later.table.rows.data);
}
END_TEST

/* The emulator runs captured work at once, so a repeated call stands for a replay. */
START_TEST(each_replay_rounds_with_new_noise)
{
    enum { DIM = 256, REPLAYS = 100 };
    cudaStream_t stream = reopen_on_new_stream();
    float ones[DIM];
    for (int i = 0; i < DIM; i++)
        ones[i] = 1;
    const kern_rows weights = table_of(KERN_ROW_BF16, 1, DIM, ones);
    const kern_table table = {.size = sizeof table, .rows = ROWS_ON_DEVICE(device, INPUT, weights)};
    const kern_rows gradient = {KERN_ROW_F32, TYPED_ON_DEVICE(device, INPUT, ones, DIM), 1, DIM, 0};
    const tiny_lookup row_0 = new_tiny_lookup(0);
    const kern_optimizer sgd = {.size = sizeof sgd, .step = 1};
    for (int turn = 0; turn <= REPLAYS; turn++) {
        emulator_pretend_capture(stream, turn > 0);
        const double rate = turn > 0 ? 0.001 : 0;
        ASSERT_OK(_i ? kern_dense_update(device, &table, &gradient, &sgd, rate)
                     : kern_embedding_update(device, &table, 1, &row_0.bags, &gradient, &sgd, rate, NULL));
    }
    emulator_pretend_capture(stream, 0);
    ASSERT_OK(kern_copy(device, table.rows.data, weights.data, 2 * DIM));
    ASSERT_OK(kern_synchronize(device));
    const float *trained = values_of(&weights);
    double mean = 0;
    for (int i = 0; i < DIM; i++)
        mean += trained[i] / DIM;
    ck_assert_double_eq_tol(mean, 1 - 0.001 * REPLAYS, 0.005);
    kern_free(device, row_0.table.rows.data);
    close_with(stream);
}
END_TEST

START_TEST(a_capture_refuses_an_optimizer_that_counts_steps)
{
    cudaStream_t stream = reopen_on_new_stream();
    training_step step = random_training_step();
    take_step(device, &step); /* which makes the device copies */
    take_step(NULL, &step);
    emulator_pretend_capture(stream, 1);
    ASSERT_FAILS(KERN_UNSUPPORTED, update(device, &step.batch, step.gradient, &step.optimizer, NULL),
                 "graph");
    emulator_pretend_capture(stream, 0);
    check_step(&step, "a step after the capture");
    close_with(stream);
}
END_TEST

/* Blocks that no graph uses are still freed as the scratch grows. */
START_TEST(a_graph_keeps_the_scratch_that_a_call_outgrows)
{
    cudaStream_t stream = reopen_on_new_stream();
    const tiny_lookup small = new_tiny_lookup(0);
    ASSERT_OK(train_on_output(&small, NULL));
    emulator_pretend_capture(stream, 1);
    ASSERT_OK(train_on_output(&small, NULL));
    emulator_pretend_capture(stream, 0);
    const int64_t blocks = emulator_get_counts().live_allocations;
    for (int64_t batch = 100; batch <= 1000; batch *= 10) {
        check_backward(
            (batch_plan){.tables = 1, .rows = 9, .dim = 4, .batch = batch, .shortest = 1, .longest = 1});
        ck_assert_int_eq(emulator_get_counts().live_allocations, blocks + 1);
    }
    kern_free(device, small.table.rows.data);
    close_with(stream);
    ck_assert_int_eq(emulator_get_counts().live_allocations, 0);
}
END_TEST

/* The loop's second turn is on a switched stream. */
START_TEST(a_free_during_a_capture_is_postponed)
{
    cudaStream_t stream = reopen_on_new_stream();
    void *on_device = NULL, *on_host = NULL;
    open_pool();
    ASSERT_OK(kern_alloc(device, 64, &on_device));
    ASSERT_OK(kern_alloc_host(device, 64, &on_host));
    const int64_t blocks = emulator_get_counts().live_allocations;
    emulator_pretend_capture(stream, 1);
    if (_i)
        ASSERT_OK(kern_context_switch_stream(device, stream));
    kern_free(device, on_device);
    kern_free(device, on_host);
    ck_assert_int_eq(emulator_get_counts().live_allocations, blocks);
    emulator_pretend_capture(stream, 0);
    ASSERT_OK(kern_synchronize(device));
    ck_assert_int_eq(emulator_get_counts().live_allocations, blocks - 2);
    kern_free(device, pool.memory);
    close_with(stream);
    ck_assert_int_eq(emulator_get_counts().live_allocations, 0);
}
END_TEST

START_TEST(calls_on_switched_streams_overlap)
{
    const tiny_lookup lookups[] = {new_tiny_lookup(0), new_tiny_lookup(7)};
    cudaStream_t streams[] = {new_stream(), new_stream()};
    open_pool();
    for (int i = 0; i < 2; i++) /* the first switch to a stream waits for it */
        ASSERT_OK(kern_context_switch_stream(device, streams[i]));
    for (int i = 0; i < 2; i++)
        look_up_on(streams[i], &lookups[i]);
    ck_assert_double_gt(emulator_interleave(streams[0], streams[1]), 1);
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_synchronize(device), "7");
    for (int i = 0; i < 2; i++)
        kern_free(device, lookups[i].table.rows.data);
    close_pool();
}
END_TEST

START_TEST(a_capture_on_a_new_stream_neither_allocates_nor_waits)
{
    const tiny_lookup bad = new_tiny_lookup(7);
    cudaStream_t captured = new_stream(), fork = new_stream();
    open_pool();
    ASSERT_OK(kern_context_switch_stream(device, NULL));
    emulator_pretend_capture(captured, 1);
    emulator_pretend_capture(fork, 1);
    const emulator_counts before = emulator_get_counts();
    look_up_on(captured, &bad);
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_context_switch_stream(device, fork), "once before");
    look_up_on(captured, &bad);
    ck_assert_int_eq(emulator_get_counts().allocations, before.allocations);
    ck_assert_int_eq(emulator_get_counts().synchronizations, before.synchronizations);
    emulator_pretend_capture(captured, 0);
    emulator_pretend_capture(fork, 0);
    ASSERT_OK(kern_context_switch_stream(device, NULL));
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_synchronize(device), "7");
    kern_free(device, bad.table.rows.data);
    close_pool();
}
END_TEST

START_TEST(a_switch_without_memory_leaves_the_context_where_it_was)
{
    cudaStream_t stream = new_stream();
    training_step step = random_training_step();
    open_pool();
    ASSERT_OK(kern_context_switch_stream(device, NULL));
    for (int nth = 1; nth <= 2; nth++) { /* the record of faults, and the page of descriptors */
        emulator_fail_allocation(nth);
        ck_assert_int_eq(kern_context_switch_stream(device, stream), KERN_OUT_OF_MEMORY);
        check_step(&step, "a step after a failed switch");
        ck_assert_ptr_null(pool.stream);
    }
    close_pool();
}
END_TEST
#else
/* Looks up so many different tables that the context must make room for their descriptions. */
static void describe_other_tables(void)
{
    enum { TABLES = 300 };
    static const float rows[TABLES] = {5}, expected[] = {5};
    static const int32_t index[] = {0};
    kern_rows table = {KERN_ROW_F32, TYPED_ON_DEVICE(device, INPUT, rows, TABLES), .dim = 1};
    for (table.count = 1; table.count <= TABLES; table.count++)
        ASSERT_OK(kern_embedding_bag(device, &table, KERN_POOL_SUM, KERN_I32,
                                     TYPED_ON_DEVICE(device, INPUT, index, 1), 1, NULL, 1,
                                     TYPED_ON_DEVICE(device, OUTPUT, expected, 1)));
}

static void outgrow_the_scratch(int64_t rows)
{
    float *zeros = GUARDED(float, rows), *more_zeros = GUARDED(float, rows);
    memset(zeros, 0, (size_t)rows * sizeof *zeros);
    memset(more_zeros, 0, (size_t)rows * sizeof *zeros);
    const kern_table table = {
        .size = sizeof table,
        .rows = {KERN_ROW_F32, TYPED_ON_DEVICE(device, INPUT, zeros, rows), rows, 1, 0}};
    const kern_rows gradient = {KERN_ROW_F32, TYPED_ON_DEVICE(device, INPUT, more_zeros, rows), rows, 1, 0};
    ASSERT_OK(kern_dense_update(device, &table, &gradient, NULL, 1));
}

START_TEST(a_graph_replays_a_training_step)
{
    cudaStream_t stream = reopen_on_new_stream();
    training_step step = random_training_step();
    step.optimizer.kind = KERN_OPTIMIZER_ADAGRAD;
    step.optimizer.rounding = KERN_WEIGHT_NEAREST;
    take_step(device, &step); /* which makes the device copies and the scratch memory */
    take_step(NULL, &step);

    void *unused = NULL;
    ASSERT_OK(kern_alloc(device, 64, &unused));
    cudaGraph_t graph = NULL;
    cudaGraphExec_t replay = NULL;
    ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    take_step(device, &step);
    kern_free(device, unused); /* which must not invalidate the capture */
    ASSERT_CUDA(cudaStreamEndCapture(stream, &graph));
    ASSERT_CUDA(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    for (int i = 0; i < 3; i++) {
        ASSERT_CUDA(cudaGraphLaunch(replay, stream));
        take_step(NULL, &step);
        describe_other_tables();
        outgrow_the_scratch(10000 << 2 * i);
    }
    check_device_copies("replayed steps");
    ASSERT_CUDA(cudaGraphExecDestroy(replay));
    ASSERT_CUDA(cudaGraphDestroy(graph));
    close_with(stream);
}
END_TEST
#endif

SUITE(runtime, RUN_ONCE)
{
    if (device_number == CPU)
        return;
    tcase_add_test(tests, works_on_the_callers_stream);
    tcase_add_test(tests, changing_streams_keeps_the_order);
    tcase_add_test(tests, leaves_the_current_device_alone);
    tcase_add_test(tests, refuses_a_device_that_does_not_exist);
    tcase_add_test(tests, refuses_the_other_vendor);
    tcase_add_test(tests, scratch_is_lent_for_one_call);
    tcase_add_test(tests, an_exhausted_allocator_fails_only_its_call);
    tcase_add_test(tests, refuses_what_an_allocator_cannot_serve);
    tcase_add_loop_test(tests, the_next_call_reports_bad_data_and_does_nothing_else, 0, 2);
    tcase_add_test(tests, bad_data_is_reported_from_streams_that_are_gone);
    tcase_add_test(tests, set_stream_follows_every_switched_stream);
#ifdef KERN_TEST_EMULATOR
    tcase_add_test(tests, bad_data_holds_back_only_its_own_update);
    tcase_add_loop_test(tests, each_replay_rounds_with_new_noise, 0, 2);
    tcase_add_test(tests, a_capture_refuses_an_optimizer_that_counts_steps);
    tcase_add_test(tests, a_graph_keeps_the_scratch_that_a_call_outgrows);
    tcase_add_loop_test(tests, a_free_during_a_capture_is_postponed, 0, 2);
    tcase_add_test(tests, calls_on_switched_streams_overlap);
    tcase_add_test(tests, a_capture_on_a_new_stream_neither_allocates_nor_waits);
    tcase_add_test(tests, a_switch_without_memory_leaves_the_context_where_it_was);
#else
    tcase_add_test(tests, a_graph_replays_a_training_step);
#endif
}
#endif
