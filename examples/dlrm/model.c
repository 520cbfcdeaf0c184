/* The model's layout, and its forward pass. */
#include "model.h"

#include <inttypes.h>

/* Appends a ReLU layer for each `hidden` width, and then a layer of `outputs` with the activation `last`. */
static void add_layers(dlrm *m, int64_t inputs, const int64_t *hidden, int64_t outputs, kern_activation last)
{
    if (inputs > DLRM_MAX_WIDTH)
        die("a layer would have %" PRId64 " inputs, and the limit is %d", inputs, DLRM_MAX_WIDTH);
    for (; *hidden; inputs = *hidden++)
        m->layers[m->layer_count++] = (dlrm_layer){
            .inputs = inputs, .outputs = *hidden, .activation = KERN_ACTIVATION_RELU, .hidden = true};
    m->layers[m->layer_count++] = (dlrm_layer){.inputs = inputs, .outputs = outputs, .activation = last};
}

dlrm dlrm_outline(device *d, const dlrm_shape *shape, int bits)
{
    const kern_row_format format = bits == 8 ? KERN_ROW_Q8 : bits == 4 ? KERN_ROW_Q4 : KERN_ROW_F32;
    dlrm m = {.device = d, .shape = *shape, .bits = bits};
    m.tables = host_alloc(d, shape->tables * (int64_t)sizeof *m.tables);
    for (int64_t t = 0; t < shape->tables; t++)
        m.tables[t] = (kern_table){.size = sizeof *m.tables, .rows = {.format = format, .dim = shape->dim}};

    const int64_t pairs = shape->tables * (shape->tables + 1) / 2;
    add_layers(&m, shape->numbers, shape->bottom, shape->dim, KERN_ACTIVATION_RELU);
    m.bottom_layers = m.layer_count;
    add_layers(&m, shape->dim + pairs, shape->top, 1, KERN_ACTIVATION_NONE);
    return m;
}

void dlrm_check_tables(dlrm *m) { m->set = device_table_set(m->device, m->tables, m->shape.tables); }

void dlrm_pack(dlrm *m)
{
    for (dlrm_layer *l = m->layers; l < m->layers + m->layer_count; l++) {
        const kern_weights_options options = {.size = sizeof options, .scaling.scales = l->scales};
        const kern_status status =
            kern_weights_pack(m->device->ctx, l->scales ? KERN_I8 : KERN_F32, l->weights, l->outputs,
                              l->inputs, 0, &options, &l->packed);
        /* Float weights also serve as they are, through kern_gemm(). */
        if (status != KERN_OK && (l->scales || status != KERN_UNSUPPORTED))
            die("cannot serve this model's layers: %s", kern_last_error());
    }
}

void dlrm_unpack(dlrm *m)
{
    for (dlrm_layer *l = m->layers; l < m->layers + m->layer_count; l++) {
        kern_weights_destroy(m->device->ctx, l->packed);
        l->packed = NULL;
    }
}

kern_rows dlrm_matrix(void *floats, int64_t count, int64_t dim)
{
    return (kern_rows){
        .format = KERN_ROW_F32, .data = floats, .count = count, .dim = dim, .stride_bytes = F32_BYTES * dim};
}

static kern_rows new_matrix(const dlrm *m, int64_t count, int64_t dim)
{
    return dlrm_matrix(device_alloc(m->device, F32_BYTES * count * dim), count, dim);
}

/* A view of `count` of the matrix's columns. */
static kern_rows columns(kern_rows matrix, int64_t first, int64_t count)
{
    matrix.data = (float *)matrix.data + first;
    matrix.dim = count;
    return matrix;
}

dlrm_values dlrm_values_create(const dlrm *m, int64_t capacity)
{
    const int64_t dim = m->shape.dim;
    dlrm_values v = {.vectors = new_matrix(m, capacity, (m->shape.tables + 1) * dim)};
    v.pooled = columns(v.vectors, dim, m->shape.tables * dim);
    for (int i = 0; i < m->layer_count; i++) {
        const dlrm_layer *l = &m->layers[i];
        v.in[i] = i == 0 ? dlrm_matrix(NULL, capacity, l->inputs) /* each batch brings its own */
                  : i == m->bottom_layers ? new_matrix(m, capacity, l->inputs)
                                          : v.out[i - 1];
        v.out[i] =
            i == m->bottom_layers - 1 ? columns(v.vectors, 0, dim) : new_matrix(m, capacity, l->outputs);
    }
    return v;
}

void dlrm_values_resize(dlrm_values *v, int64_t count)
{
    v->vectors.count = v->pooled.count = count;
    for (int i = 0; i < DLRM_MAX_LAYERS; i++)
        v->in[i].count = v->out[i].count = count;
}

kern_bags dlrm_bags(const dlrm_batch *batch)
{
    return (kern_bags){.size = sizeof(kern_bags),
                       .batch = batch->count,
                       .indices = batch->indices,
                       .index_count = batch->index_count,
                       .offsets = batch->offsets,
                       .index_type = KERN_I64};
}

/* Codes borrow the memory of the float matrix that they replace. An int8 layer that is given floats
 * quantizes each sample by its own range. */
static void apply_packed(const dlrm *m, int i, const kern_rows *in, const kern_rows *out)
{
    const dlrm_layer *l = &m->layers[i];
    const float *input_scale = i > 0 ? m->layers[i - 1].output_scale : NULL;
    const kern_linear_options options = {
        .size = sizeof options,
        .bias = l->bias,
        .src_scaling.scale = input_scale ? *input_scale : 0,
        .dst_qparams = l->output_scale ? &(kern_qparams){.scale = *l->output_scale} : NULL,
        .activation = l->activation};
    must(kern_linear(m->device->ctx, l->packed, in->count, input_scale ? KERN_U8 : KERN_F32, in->data,
                     in->stride_bytes / F32_BYTES, l->output_scale ? KERN_U8 : KERN_F32, out->data,
                     out->stride_bytes / F32_BYTES, &options));
}

static void apply_layers(const dlrm *m, int first, int end, const dlrm_values *v)
{
    for (int i = first; i < end; i++) {
        const dlrm_layer *l = &m->layers[i];
        if (l->packed) {
            apply_packed(m, i, &v->in[i], &v->out[i]);
        } else {
            const kern_rows weights = dlrm_matrix(l->weights, l->outputs, l->inputs);
            must(kern_gemm(m->device->ctx, KERN_TRANSPOSED_B, 1, &v->in[i], &weights, 0, &v->out[i]));
            must(kern_activate(m->device->ctx, &v->out[i], l->bias, l->activation));
        }
    }
}

float *dlrm_forward(const dlrm *m, const dlrm_batch *batch, dlrm_values *v)
{
    kern_context *ctx = m->device->ctx;
    const kern_bags bags = dlrm_bags(batch);
    dlrm_values_resize(v, batch->count);
    v->in[0].data = batch->numbers;
    apply_layers(m, 0, m->bottom_layers, v);
    must(kern_table_set_forward(ctx, m->set, &bags, &v->pooled));
    must(kern_interact(ctx, &v->vectors, m->shape.tables + 1, &v->in[m->bottom_layers]));
    apply_layers(m, m->bottom_layers, m->layer_count, v);
    return v->out[m->layer_count - 1].data;
}
