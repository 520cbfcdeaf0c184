/* Initializing a model's weights, and the training step. */
#include <math.h>

#include "model.h"
#include "random.h"

/* A device array of floats that are uniform in +-`bound`, or of zeros if `seed` is NULL. */
static float *new_floats(device *d, int64_t count, float bound, uint64_t *seed)
{
    enum { CHUNK = 1 << 14 };
    float chunk[CHUNK], *array = device_alloc(d, F32_BYTES * count);
    for (int64_t done = 0; done < count; done += CHUNK) {
        const int64_t n = count - done < CHUNK ? count - done : CHUNK;
        for (int64_t i = 0; i < n; i++)
            chunk[i] = seed ? bound * random_signed(seed) : 0;
        must(kern_copy(d->ctx, chunk, array + done, F32_BYTES * n));
    }
    return array;
}

dlrm dlrm_create(device *d, const dlrm_shape *shape, const int64_t *rows, uint64_t seed)
{
    dlrm m = dlrm_outline(d, shape, 32);
    for (dlrm_layer *l = m.layers; l < m.layers + m.layer_count; l++) {
        const float bound = 1 / sqrtf((float)l->inputs); /* as torch.nn.Linear */
        l->weights = new_floats(d, l->outputs * l->inputs, bound, &seed);
        l->bias = new_floats(d, l->outputs, bound, &seed);
    }
    for (int64_t t = 0; t < shape->tables; t++) {
        m.tables[t].rows.count = rows[t];
        m.tables[t].rows.data = new_floats(d, rows[t] * shape->dim, 0.05F, &seed);
    }
    dlrm_check_tables(&m);
    return m;
}

/* Adds Adagrad's sums of squares to a table or a dense parameter. SGD has no state. */
static void add_state(const dlrm_trainer *t, kern_table *table)
{
    if (t->optimizer.kind == KERN_OPTIMIZER_SGD)
        return;
    table->variance_count = table->rows.count * table->rows.dim;
    table->variance = new_floats(t->model->device, table->variance_count, 0, NULL);
}

static dlrm_parameter new_parameter(const dlrm_trainer *t, void *floats, int64_t count, int64_t dim)
{
    dlrm_parameter p = {.values = {.size = sizeof p.values, .rows = dlrm_matrix(floats, count, dim)},
                        .gradient =
                            dlrm_matrix(device_alloc(t->model->device, F32_BYTES * count * dim), count, dim)};
    add_state(t, &p.values);
    return p;
}

dlrm_trainer dlrm_trainer_create(dlrm *m, int64_t capacity, kern_optimizer_kind kind, double rate)
{
    dlrm_trainer t = {.model = m,
                      .optimizer = {.size = sizeof t.optimizer, .kind = kind},
                      .rate = rate,
                      .values = dlrm_values_create(m, capacity),
                      .gradients = dlrm_values_create(m, capacity),
                      .loss = device_alloc(m->device, sizeof *t.loss)};
    for (int i = 0; i < m->layer_count; i++) {
        const dlrm_layer *l = &m->layers[i];
        t.weights[i] = new_parameter(&t, l->weights, l->outputs, l->inputs);
        t.biases[i] = new_parameter(&t, l->bias, 1, l->outputs);
    }
    for (kern_table *table = m->tables; table < m->tables + m->shape.tables; table++)
        add_state(&t, table);
    dlrm_check_tables(m);
    return t;
}

static void update(const dlrm_trainer *t, const dlrm_parameter *p)
{
    must(kern_dense_update(t->model->device->ctx, &p->values, &p->gradient, &t->optimizer, t->rate));
}

/* Backpropagates through the layers [first, end), last to first, and updates them. */
static void train_layers(const dlrm_trainer *t, int first, int end)
{
    kern_context *ctx = t->model->device->ctx;
    const dlrm_values *v = &t->values, *g = &t->gradients;
    for (int i = end - 1; i >= first; i--) {
        must(kern_activate_backward(ctx, &v->out[i], t->model->layers[i].activation, &g->out[i],
                                    t->biases[i].gradient.data));
        if (i > 0)
            must(kern_gemm(ctx, KERN_TRANSPOSED_NONE, 1, &g->out[i], &t->weights[i].values.rows, 0,
                           &g->in[i]));
        must(kern_gemm(ctx, KERN_TRANSPOSED_A, 1, &g->out[i], &v->in[i], 0, &t->weights[i].gradient));
        update(t, &t->weights[i]);
        update(t, &t->biases[i]);
    }
}

void dlrm_train_step(dlrm_trainer *t, const dlrm_batch *batch)
{
    const dlrm *m = t->model;
    kern_context *ctx = m->device->ctx;
    const kern_bags bags = dlrm_bags(batch);
    dlrm_values *g = &t->gradients;
    dlrm_values_resize(g, batch->count);

    const float *logits = dlrm_forward(m, batch, &t->values);
    must(kern_logistic_loss(ctx, logits, batch->labels, batch->count, t->loss,
                            g->out[m->layer_count - 1].data, NULL));
    train_layers(t, m->bottom_layers, m->layer_count);
    must(kern_interact_backward(ctx, &t->values.vectors, m->shape.tables + 1, &g->in[m->bottom_layers],
                                &g->vectors));
    must(kern_table_set_update(ctx, m->set, &bags, &g->pooled, &t->optimizer, t->rate, NULL));
    train_layers(t, 0, m->bottom_layers);
}
