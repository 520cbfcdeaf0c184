/* dlrm serve MODEL DATA: predicts a log's clicks, and reports the AUC and the speed. */
#include <inttypes.h>
#include <stdlib.h>

#include "commands.h"
#include "scoring.h"

static int by_value(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The least latency that `percent` of the batches do not exceed, in microseconds. The latencies must be
 * sorted. */
static double percentile(const scoring *s, int percent)
{
    return 1e6 * s->latencies[(s->batches * percent + 99) / 100 - 1];
}

static void print_speed(scoring *s, int64_t batch)
{
    double total = 0;
    for (int64_t i = 0; i < s->batches; i++)
        total += s->latencies[i];
    qsort(s->latencies, (size_t)s->batches, sizeof *s->latencies, by_value);
    printf("%.0f samples/s in batches of %" PRId64 "; latency: median %.1f us, 99th percentile %.1f us\n",
           (double)s->rows / total, batch, percentile(s, 50), percentile(s, 99));
}

static void write_predictions(const char *path, const scoring *s)
{
    FILE *file = draft_open(path);
    for (int64_t i = 0; i < s->rows; i++)
        fprintf(file, "%.9g\n", s->probabilities[i]);
    draft_finish(file, path);
}

void serve(device *d, const command_line *r)
{
    const char *path = r->files[0], *data = r->files[1];
    if (r->predictions && (same_file(r->predictions, path) || same_file(r->predictions, data)))
        die("%s is an input too; writing the predictions would lose it", r->predictions);
    if (r->predictions)
        check_output(r->predictions);
    kern_log *calls = profile_begin(d, r);
    safetensors mapping;
    recommender served = recommender_open(d, path, &mapping);
    dlrm_pack(&served.model);
    click_log log = log_read(data);
    feeder f = feeder_create(d, &served.schema, &log, r->batch);

    scoring s = score_rows(&served.model, &f, r->all_rows ? 0 : log_split(&log), log.rows);
    printf("AUC %s on %s %" PRId64 " %srows; %" PRId64 " of their %" PRId64 " tokens are new to the model\n",
           s.auc.text, r->all_rows ? "all" : "the", s.rows, r->all_rows ? "" : "held-out ", f.unknown,
           f.tokens);
    print_speed(&s, f.capacity);
    if (r->predictions)
        write_predictions(r->predictions, &s);
    profile_end(d, r, calls);
    log_free(&log);
    dlrm_unpack(&served.model);
    safetensors_close(&mapping);
}
