#include "scoring.h"

#include <math.h>
#include <stdio.h>

/* Opening a model does not read its tables, and the codes of an int8 layer would hide a NaN in a table. */
static void check_vectors(const kern_rows *vectors)
{
    float min, max;
    must(kern_min_max(NULL, KERN_F32, vectors->data, vectors->count * vectors->dim, &min, &max));
    if (!isfinite(min) || !isfinite(max))
        die("the model is damaged: a table or a bottom layer gave an infinity or a NaN");
}

static void predict(const dlrm *m, const dlrm_batch *batch, dlrm_values *v, float *on_device, float *on_host)
{
    kern_context *ctx = m->device->ctx;
    must(kern_logistic_loss(ctx, dlrm_forward(m, batch, v), NULL, batch->count, NULL, NULL, on_device));
    must(kern_copy(ctx, on_device, on_host, F32_BYTES * batch->count));
    must(kern_synchronize(ctx));
    if (m->device->is_host)
        check_vectors(&v->vectors);
}

static printed_auc auc_of(const float *probabilities, const float *labels, int64_t n)
{
    double auc;
    if (kern_auc(NULL, KERN_F32, probabilities, KERN_F32, labels, NULL, 1, n, &auc) != KERN_OK)
        die("cannot score the model: %s", kern_last_error());
    bool has_both_labels = false;
    for (int64_t i = 1; i < n; i++)
        has_both_labels |= labels[i] != labels[0];
    printed_auc printed = {"undefined"};
    if (has_both_labels)
        snprintf(printed.text, sizeof printed.text, "%.4f", auc);
    return printed;
}

scoring score_rows(const dlrm *m, feeder *f, int64_t first, int64_t end)
{
    scoring s = {.rows = end - first, .batches = (end - first + f->capacity - 1) / f->capacity};
    s.probabilities = host_alloc(m->device, F32_BYTES * s.rows);
    s.latencies = host_alloc(m->device, F64_BYTES * s.batches);
    dlrm_values values = dlrm_values_create(m, f->capacity);
    float *results = device_alloc(m->device, F32_BYTES * f->capacity);
    for (int64_t i = 0; i < s.batches; i++) {
        const double start = seconds();
        predict(m, feed(f, first + i * f->capacity, end), &values, results,
                s.probabilities + i * f->capacity);
        s.latencies[i] = seconds() - start;
    }
    s.auc = auc_of(s.probabilities, f->labels->numbers + first, s.rows);
    return s;
}

printed_auc score_batch(const dlrm *m, const dlrm_batch *batch)
{
    const int64_t bytes = F32_BYTES * batch->count;
    dlrm_values values = dlrm_values_create(m, batch->count);
    float *probabilities = host_alloc(m->device, bytes);
    predict(m, batch, &values, device_alloc(m->device, bytes), probabilities);
    return auc_of(probabilities, to_host(m->device, batch->labels, bytes), batch->count);
}
