/* dlrm quantize MODEL DATA OUT: calibrates a float model on a log, and saves it quantized. */
#include <inttypes.h>

#include "commands.h"
#include "scoring.h"

enum { CALIBRATION_ROWS = 2000, TEST_ROWS = 10000 };

/* A batch of the last rows of [first, end), at most `max_rows` of them. */
static dlrm_batch sample(device *d, const schema *s, const click_log *log, int64_t first, int64_t end,
                         int64_t max_rows)
{
    feeder f = feeder_create(d, s, log, max_rows);
    return *feed(&f, end - first > max_rows ? end - max_rows : first, end);
}

static void read_samples(device *d, const char *data, recommender *floats)
{
    click_log log = log_read(data);
    const int64_t split = log_split(&log);
    if (split == 0)
        die("%s has one row, which leaves none to calibrate on", data);
    floats->calibration = sample(d, &floats->schema, &log, 0, split, CALIBRATION_ROWS);
    floats->test = sample(d, &floats->schema, &log, split, log.rows, TEST_ROWS);
    log_free(&log);
}

/* Samples that reach no row of a table would show the layers none of the ranges that they will meet. */
static void check_samples(const char *data, const recommender *floats)
{
    const dlrm_batch *samples = &floats->calibration;
    int64_t known = 0;
    for (int64_t i = 0; i < samples->index_count; i++)
        known += samples->indices[i] >= 0;
    if (known == 0 && samples->index_count > 0)
        die("the model knows none of the tokens of %s; calibrate it on a log like the one that it learned",
            data);
}

void quantize(device *d, const command_line *r)
{
    const char *from = r->files[0], *data = r->file_count == 3 ? r->files[1] : NULL,
               *to = r->files[r->file_count - 1];
    if (same_file(from, to) || (data && same_file(data, to)))
        die("%s is the input too; writing the model would lose it", to);
    safetensors mapping;
    recommender floats = recommender_open(d, from, &mapping);
    if (floats.model.bits != 32)
        die("%s is already quantized", from);
    if (!data && !floats.holds_samples)
        die("%s needs a log to calibrate on: dlrm quantize MODEL DATA OUT", from);
    writer *out = recommender_writer(to, r->bits);
    if (data) {
        read_samples(d, data, &floats);
        check_samples(data, &floats);
    }

    recommender quantized = {.schema = floats.schema,
                             .model = dlrm_quantize(&floats.model, r->bits, &floats.calibration)};
    printf("Calibrated on %" PRId64 " training rows\n", floats.calibration.count);
    dlrm_pack(&floats.model);
    printf("AUC %s on %" PRId64 " held-out rows, against %s in floats\n",
           score_batch(&quantized.model, &floats.test).text, floats.test.count,
           score_batch(&floats.model, &floats.test).text);
    recommender_save(&quantized, out);
    printf("Saved %s, with %d-bit tables and int8 layers\n", to, r->bits);
    dlrm_unpack(&quantized.model);
    dlrm_unpack(&floats.model);
    safetensors_close(&mapping);
}
