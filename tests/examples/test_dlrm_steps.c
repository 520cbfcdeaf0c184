/* The example's model against plain loops in f64: its logits, and its gradients by central differences. */
#include "examples/dlrm/model.h"
#include "tests/support/support.h"

enum { SAMPLES = 5, NUMBERS = 3, TABLES = 3, ROWS = 4, DIM = 4, WIDEST = 32 };

static const dlrm_shape shapes[] = {{NUMBERS, TABLES, DIM, {6, 5}, {7, 6}}, {NUMBERS, TABLES, DIM, {0}, {0}}};

static dlrm new_model(device *d, const dlrm_shape *of)
{
    ck_assert(device_open(d, "cpu", 1));
    dlrm m = dlrm_create(d, of, (int64_t[]){ROWS, ROWS, ROWS}, 3);
    for (int t = 0; t < TABLES; t++) /* large enough to matter beside the numbers */
        for (int i = 0; i < ROWS * DIM; i++)
            ((float *)m.tables[t].rows.data)[i] = (float)random_real(-1, 1);
    return m;
}

/* Bags of up to two indices, some of which name no row. */
static dlrm_batch new_batch(void)
{
    static float numbers[SAMPLES * NUMBERS], labels[SAMPLES] = {1, 0, 0, 1, 0};
    static int64_t indices[2 * TABLES * SAMPLES], offsets[TABLES * SAMPLES + 1];
    for (int i = 0; i < COUNT(numbers); i++)
        numbers[i] = (float)random_real(-2, 2);
    for (int i = 0; i < COUNT(indices); i++)
        indices[i] = random_in(-1, ROWS - 1);
    for (int i = 1; i < COUNT(offsets); i++)
        offsets[i] = offsets[i - 1] + random_in(0, 2);
    return (dlrm_batch){SAMPLES, offsets[TABLES * SAMPLES], numbers, labels, indices, offsets};
}

static void plain_layers(const dlrm *m, int first, int end, double x[WIDEST])
{
    for (int i = first; i < end; i++) {
        const dlrm_layer *l = &m->layers[i];
        double y[WIDEST] = {0};
        for (int64_t j = 0; j < l->outputs; j++) {
            y[j] = l->bias[j];
            for (int64_t k = 0; k < l->inputs; k++)
                y[j] += x[k] * ((const float *)l->weights)[j * l->inputs + k];
            y[j] = i < m->layer_count - 1 ? fmax(y[j], 0) : y[j];
        }
        memcpy(x, y, sizeof y);
    }
}

static double plain_logit(const dlrm *m, const dlrm_batch *b, int sample)
{
    double x[WIDEST] = {0}, vectors[TABLES + 1][DIM] = {{0}};
    for (int i = 0; i < NUMBERS; i++)
        x[i] = b->numbers[sample * NUMBERS + i];
    plain_layers(m, 0, m->bottom_layers, x);
    memcpy(vectors[0], x, sizeof vectors[0]);
    for (int t = 0; t < TABLES; t++)
        for (int64_t at = b->offsets[t * SAMPLES + sample]; at < b->offsets[t * SAMPLES + sample + 1]; at++)
            for (int i = 0; i < DIM && b->indices[at] >= 0; i++)
                vectors[t + 1][i] += ((const float *)m->tables[t].rows.data)[b->indices[at] * DIM + i];
    double *pair = x + DIM;
    for (int first = 1; first <= TABLES; first++)
        for (int second = 0; second < first; second++, pair++)
            for (int i = 0; i < DIM; i++)
                *pair += vectors[first][i] * vectors[second][i];
    plain_layers(m, m->bottom_layers, m->layer_count, x);
    return x[0];
}

static double plain_loss(const dlrm *m, const dlrm_batch *b)
{
    double sum = 0;
    for (int s = 0; s < SAMPLES; s++)
        sum += log1p(exp(plain_logit(m, b, s) * (b->labels[s] != 0 ? -1 : 1)));
    return sum / SAMPLES;
}

START_TEST(logits_match_plain_loops)
{
    device d;
    dlrm m = new_model(&d, &shapes[_i]);
    const dlrm_batch batch = new_batch();
    dlrm_values values = dlrm_values_create(&m, SAMPLES + 2);
    for (int packed = 0; packed < 2; packed++) {
        if (packed)
            dlrm_pack(&m);
        const float *logits = dlrm_forward(&m, &batch, &values);
        for (int s = 0; s < SAMPLES; s++)
            ck_assert_double_eq_tol(logits[s], plain_logit(&m, &batch, s), 1e-5);
    }
    dlrm_unpack(&m);
    device_close(&d);
}
END_TEST

typedef struct parameters {
    float *each[512];
    int count;
} parameters;

static void add_parameters(parameters *all, float *array, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        all->each[all->count++] = array + i;
}

static double slope_of(const dlrm *m, const dlrm_batch *batch, float *weight)
{
    const float old = *weight, above = old + 0x1p-20F, below = old - 0x1p-20F;
    *weight = above;
    const double high = plain_loss(m, batch);
    *weight = below;
    const double low = plain_loss(m, batch);
    *weight = old;
    return (high - low) / (above - below);
}

START_TEST(a_step_goes_down_every_gradient)
{
    const double rate = 2;
    device d;
    dlrm m = new_model(&d, &shapes[_i]);
    const dlrm_batch batch = new_batch();
    parameters all = {0};
    for (const dlrm_layer *l = m.layers; l < m.layers + m.layer_count; l++) {
        add_parameters(&all, l->weights, l->outputs * l->inputs);
        add_parameters(&all, l->bias, l->outputs);
    }
    for (int t = 0; t < TABLES; t++)
        add_parameters(&all, m.tables[t].rows.data, ROWS * DIM);
    const double loss = plain_loss(&m, &batch);
    double expected[COUNT(all.each)] = {0};
    int moved = 0;
    for (int i = 0; i < all.count; i++) {
        expected[i] = *all.each[i] - rate * slope_of(&m, &batch, all.each[i]);
        moved += fabs(expected[i] - *all.each[i]) > 1e-4;
    }
    ck_assert_int_gt(moved, all.count / 3);

    dlrm_trainer trainer = dlrm_trainer_create(&m, SAMPLES + 2, KERN_OPTIMIZER_SGD, rate);
    dlrm_train_step(&trainer, &batch);
    ck_assert_double_eq_tol(*trainer.loss, loss, 1e-6);
    for (int i = 0; i < all.count; i++)
        ck_assert_double_eq_tol(*all.each[i], expected[i], 2e-6);
    device_close(&d);
}
END_TEST

SUITE(dlrm_steps, RUN_ONCE)
{
    tcase_add_loop_test(tests, logits_match_plain_loops, 0, COUNT(shapes));
    tcase_add_loop_test(tests, a_step_goes_down_every_gradient, 0, COUNT(shapes));
}
