/* dlrm train DATA MODEL: trains a float model on a log, scores it on the held-out rows, and saves it. */
#include <inttypes.h>
#include <math.h>

#include "commands.h"
#include "scoring.h"

enum { REPORTS_PER_EPOCH = 5 };

static dlrm new_model(device *d, const command_line *r, const schema *s)
{
    dlrm_shape shape = r->shape;
    shape.numbers = schema_width(s);
    shape.tables = s->tables;
    int64_t *rows = host_alloc(d, I64_BYTES * s->tables);
    for (int64_t t = 0; t < s->tables; t++)
        rows[t] = s->features[s->numbers + t].token_count;
    return dlrm_create(d, &shape, rows, (uint64_t)r->seed);
}

/* Trains on the batches [first, end) of the first `rows` rows. */
static void train_batches(dlrm_trainer *t, feeder *f, int64_t first, int64_t end, int64_t rows, int64_t epoch)
{
    device *d = f->device;
    float *losses = host_alloc(d, F32_BYTES * end - first);
    const double start = seconds();
    const char *const diverged = "training diverged; try a lower --rate";
    meaning_of_bad_data = diverged; /* the indices are good, so bad data can only be a gradient */
    for (int64_t i = first; i < end; i++) {
        dlrm_train_step(t, feed(f, i * f->capacity, rows));
        must(kern_copy(d->ctx, t->loss, &losses[i - first], sizeof *losses));
    }
    must(kern_synchronize(d->ctx));
    meaning_of_bad_data = NULL;

    double loss = 0;
    for (int64_t i = 0; i < end - first; i++)
        loss += losses[i] / (double)(end - first);
    if (!isfinite(loss))
        die("%s", diverged);
    const int64_t done = (end - 1) * f->capacity + f->batch.count;
    printf("epoch %" PRId64 ", %3" PRId64 "%%: loss %.4f, %.0f samples/s\n", epoch, 100 * done / rows, loss,
           (double)(done - first * f->capacity) / (seconds() - start));
    fflush(stdout);
}

/* A log is in the order of time, and is learned in that order. */
static void fit(dlrm *m, const command_line *r, feeder *f, int64_t rows)
{
    dlrm_trainer t = dlrm_trainer_create(m, f->capacity, KERN_OPTIMIZER_ADAGRAD, r->rate);
    const int64_t batches = (rows + f->capacity - 1) / f->capacity,
                  per_report = (batches + REPORTS_PER_EPOCH - 1) / REPORTS_PER_EPOCH;
    for (int64_t epoch = 1; epoch <= r->epochs; epoch++)
        for (int64_t i = 0; i < batches; i += per_report)
            train_batches(&t, f, i, i + per_report < batches ? i + per_report : batches, rows, epoch);
}

void train(device *d, const command_line *r)
{
    const char *data = r->files[0], *path = r->files[1];
    if (same_file(data, path))
        die("%s is the log too; writing the model would lose it", path);
    writer *out = recommender_writer(path, 32);
    kern_log *calls = profile_begin(d, r);
    click_log log = log_read(data);
    const int64_t split = log_split(&log);
    if (split == 0)
        die("%s has one row, which leaves none to test on", data);

    recommender trained = {.schema = schema_of(d, &log, split)};
    const schema *s = &trained.schema;
    printf("Training on %" PRId64 " rows of %" PRId64 " numbers and %" PRId64 " columns of tokens\n", split,
           s->numbers, s->tables);
    trained.model = new_model(d, r, s);
    feeder f = feeder_create(d, s, &log, r->batch);
    fit(&trained.model, r, &f, split);

    dlrm_pack(&trained.model);
    const scoring test = score_rows(&trained.model, &f, split, log.rows);
    printf("AUC %s on the %" PRId64 " held-out rows\n", test.auc.text, test.rows);
    recommender_save(&trained, out);
    printf("Saved %s\n", path);
    profile_end(d, r, calls);
    dlrm_unpack(&trained.model);
    log_free(&log);
}
