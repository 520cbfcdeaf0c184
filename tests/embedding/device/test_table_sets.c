/* A set of tables that serves many calls. Other suites make a new set for each of some of their calls. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "jobs/table_set.h"
#include "tests/support/device/device.h"

typedef struct model {
    batch_plan plan;
    ref_batch batch;
    kern_table_set *set;
} model;

static model new_model(batch_plan plan)
{
    model m = {.plan = plan, .batch = random_batch(plan)};
    m.plan.feature_tables = m.batch.bags.feature_tables;
    m.set = create_set(device, &m.batch, plan.kind);
    return m;
}

static void draw_any_bags(model *m)
{
    m->plan.pooling = random_pooling();
    m->plan.batch = random_in(0, 6);
    m->plan.has_feature_batches = random_in(0, 1);
    draw_bags(&m->batch, m->plan);
    use_set(m->set);
}

static void check_lookup(const model *m)
{
    const ref_batch *b = &m->batch;
    ASSERT_OK(
        forward(device, b, table_of(random_float_format(), b->out_count, b->out_dim, expected_sums(b))));
    check_device_copies("forward on a set, " BATCH_FORMAT, BATCH_FIELDS(b));
}

/* A GPU keeps a description for each way of calling. The tables are aligned, so that the output decides. */
START_TEST(serves_any_pooling_output_and_batch)
{
    align_device_copies(16);
    model models[] = {
        new_model((batch_plan){.tables = 3, .features = 4, .rows = 9, .dim = 32, .longest = 3}),
        new_model((batch_plan){.tables = 3, .features = 4, .rows = 9, .dim = 32, .longest = 3}),
        new_model((batch_plan){.tables = 2, .rows = 9, .format = KERN_ROW_F32, .dim = 12, .longest = 3}),
        new_model((batch_plan){.tables = 4, .rows = 9, .longest = 3}),
        new_model((batch_plan){.tables = 1, .rows = 9, .longest = 3, .plain = true})};
    align_device_copies(ANY_ALIGNMENT);
    for (int round = 0; round < 120; round++) {
        model *m = &models[round % COUNT(models)];
        draw_any_bags(m);
        check_lookup(m);
    }
    for (int i = 0; i < COUNT(models); i++)
        kern_table_set_destroy(models[i].set);
}
END_TEST

/* The rows change from step to step, and each lookup must see them. */
START_TEST(serves_a_training_loop)
{
    kern_optimizer o = random_optimizer((kern_optimizer_kind)_i);
    align_device_copies(16);
    model m = new_model((batch_plan){.tables = 3,
                                     .features = _i % 2 * 5,
                                     .rows = 12,
                                     .format = _i % 3 ? random_float_format() : 0,
                                     .dim = _i % 3 ? 16 : 0,
                                     .longest = 4,
                                     .kind = o.kind,
                                     .trainable = true});
    align_device_copies(ANY_ALIGNMENT);
    for (int step = 0; step < 8; step++, o.step++) {
        draw_any_bags(&m);
        check_lookup(&m);
        const kern_rows gradient = random_gradient(&m.batch);
        const kern_row_gradients expected = expected_gradients(&m.batch, values_of(&gradient), INFINITY);
        ASSERT_OK(backward(device, &m.batch, gradient, &expected, NULL));
        ASSERT_OK(update(device, &m.batch, gradient, &o, NULL));
        ASSERT_OK(update(NULL, &m.batch, gradient, &o, NULL));
        check_device_copies("step %d on a set, " BATCH_FORMAT, step, BATCH_FIELDS(&m.batch));
    }
    kern_table_set_destroy(m.set);
}
END_TEST

/* Each new set is likely to get the address of the last. A GPU keeps fewer descriptions than there are sets.
 */
START_TEST(a_new_set_is_never_taken_for_an_old_one)
{
    const batch_plan plan = {.tables = 2, .rows = 3, .dim = 4, .batch = 2, .longest = 2, .plain = true};
    for (int round = 0; round < 150; round++) {
        model m = new_model(plan);
        use_set(m.set);
        check_lookup(&m);
        kern_table_set_destroy(m.set);
        release_device_copies();
    }
}
END_TEST

/* Makes the whole pages of a set's tables unreadable, or readable again. The first table stays readable. */
static void protect_tables(const kern_table_set *set, int protection)
{
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), start = (uintptr_t)(set->tables + 1);
    char *first = (char *)(set->tables + 1) + (page - start % page);
    const uintptr_t bytes = (uintptr_t)((const char *)(set->tables + set->table_count) - first) / page * page;
    ck_assert(bytes > 0 && mprotect(first, bytes, protection) == 0);
}

/* The CPU's kernels read the tables on the host, so this test is for a GPU. */
START_TEST(a_repeated_call_reads_no_table_on_the_host)
{
    const kern_optimizer o = {.size = sizeof o, .kind = KERN_OPTIMIZER_SGD};
    model m = new_model((batch_plan){.tables = 2 * sysconf(_SC_PAGESIZE) / (int64_t)sizeof(kern_table) + 50,
                                     .rows = 2,
                                     .format = KERN_ROW_F32,
                                     .dim = 4,
                                     .batch = 1,
                                     .longest = 1,
                                     .pooling = (kern_pooling)_i,
                                     .plain = true,
                                     .trainable = true});
    const kern_rows gradient = random_gradient(&m.batch),
                    out = new_table(KERN_ROW_F32, m.batch.out_count, m.batch.out_dim);
    const kern_row_gradients room = room_for_gradients(&m.batch, m.batch.bags.index_count);
    use_set(m.set);
    for (int step = 0; step < 3; step++) {
        if (step == 2) /* the first step may have outgrown the room for descriptions */
            protect_tables(m.set, PROT_NONE);
        ASSERT_OK(forward(device, &m.batch, out));
        ASSERT_OK(backward(device, &m.batch, gradient, &room, NULL));
        ASSERT_OK(update(device, &m.batch, gradient, &o, NULL));
    }
    protect_tables(m.set, PROT_READ | PROT_WRITE);
    ASSERT_OK(kern_synchronize(device));
    kern_table_set_destroy(m.set);
}
END_TEST

typedef struct reader {
    pthread_t thread;
    kern_context *ctx;
    const kern_table_set *set;
    kern_bags bags;
    kern_rows out;
    kern_status status;
} reader;

static void *read_often(void *argument)
{
    reader *r = argument;
    for (int call = 0; call < 10 * EFFORT && r->status == KERN_OK; call++)
        r->status = kern_table_set_forward(r->ctx, r->set, &r->bags, &r->out);
    r->status = r->status == KERN_OK ? kern_synchronize(r->ctx) : r->status;
    return NULL;
}

/* While a kernel runs, the emulator's race checker takes any thread for the device. So there they take turns.
 */
START_TEST(serves_several_threads_at_once)
{
    model m = new_model((batch_plan){.tables = 3, .features = 4, .rows = 20, .longest = 4});
    reader readers[3] = {0};
    for (reader *r = readers; r < readers + COUNT(readers); r++) {
        draw_any_bags(&m);
        ref_batch *b = &m.batch;
        b->bags.skipped = NULL;
        const kern_rows expected =
            table_of(random_float_format(), b->out_count, b->out_dim, expected_sums(b));
        r->set = m.set;
        r->bags = without_features(bags_on_device(device, b->bags, ref_bag_count(b)));
        r->out = ROWS_ON_DEVICE(device, OUTPUT, expected);
        ASSERT_OK(device_number == CPU ? kern_cpu_context_create(NULL, &r->ctx)
                                       : create_gpu_context(device_number, NULL, &r->ctx));
    }
    ASSERT_OK(kern_synchronize(device));
    for (reader *r = readers; r < readers + COUNT(readers); r++) {
        ck_assert_int_eq(pthread_create(&r->thread, NULL, read_often, r), 0);
        ck_assert(!EMULATED || pthread_join(r->thread, NULL) == 0);
    }
    for (reader *r = readers; r < readers + COUNT(readers); r++) {
        ck_assert(EMULATED || pthread_join(r->thread, NULL) == 0);
        ck_assert_int_eq(r->status, KERN_OK);
        kern_context_destroy(r->ctx);
    }
    check_device_copies("lookups on several threads");
    kern_table_set_destroy(m.set);
}
END_TEST

SUITE(table_sets, RUN_ONCE)
{
    tcase_add_test(tests, serves_any_pooling_output_and_batch);
    tcase_add_loop_test(tests, serves_a_training_loop, 0, OPTIMIZERS);
    tcase_add_test(tests, a_new_set_is_never_taken_for_an_old_one);
    tcase_add_test(tests, serves_several_threads_at_once);
    if (device_number != CPU)
        tcase_add_loop_test(tests, a_repeated_call_reads_no_table_on_the_host, 0, POOLINGS);
}
