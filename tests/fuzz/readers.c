/* Fuzzes the examples' file readers. A file that a reader accepts is then used as the example would use
 * it. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "examples/dlrm/file.h"
#include "fuzz.h"

static jmp_buf refused;
static bool is_reading;

/* The linker sends exit() here. What a reader had allocated is lost, as it would be in its program. */
_Noreturn void leave(int status) __asm__("__wrap_exit");
_Noreturn void really_leave(int status) __asm__("__real_exit");

void leave(int status)
{
    if (!is_reading)
        really_leave(status);
    EXPECT(status == EXIT_FAILURE);
    longjmp(refused, 1);
}

static device cpu;

static void read_as_a_file(void (*reader)(const char *path), const uint8_t *data, size_t bytes)
{
    const int file = memfd_create("input", 0), spare = dup(file);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    EXPECT(write(file, data, bytes) == (ssize_t)bytes && close(spare) == 0 && device_open(&cpu, "cpu", 1));
    is_reading = true;
    if (setjmp(refused) == 0)
        reader(path);
    is_reading = false;
    device_close(&cpu);
    close(spare); /* the number that the reader got, if it left its file open */
    close(file);
}

static void read_tensors(const char *path)
{
    safetensors m = safetensors_open(path);
    const char *end = (const char *)m.file + m.file_bytes;
    for (size_t i = m.count; i-- > 0; end = m.tensors[i].data)
        EXPECT(m.tensors[i].bytes >= 0 && end - (const char *)m.tensors[i].data == m.tensors[i].bytes);
    EXPECT(end > (const char *)m.file + 8);
    safetensors_close(&m);
}

enum { BATCH = 4 };

static void read_log(const char *path)
{
    click_log log = log_read(path);
    const schema s = schema_of(&cpu, &log, log_split(&log));
    feeder f = feeder_create(&cpu, &s, &log, BATCH);
    for (int64_t row = 0; row < log.rows; row += BATCH)
        feed(&f, row, log.rows);
    log_free(&log);
}

static void predict(const dlrm *m, const dlrm_batch *batch)
{
    dlrm_values values = dlrm_values_create(m, batch->count);
    dlrm_forward(m, batch, &values);
}

static void read_model(const char *path)
{
    static click_log log;
    log = log.rows ? log : log_read("tests/fixtures/dlrm-v1.tsv");
    safetensors mapping;
    recommender r = recommender_open(&cpu, path, &mapping);
    feeder f = feeder_create(&cpu, &r.schema, &log, BATCH);
    const dlrm_batch *batch = feed(&f, 0, log.rows);
    if (r.model.bits == 32) {
        dlrm quantized = dlrm_quantize(&r.model, 4, r.holds_samples ? &r.calibration : batch);
        predict(&quantized, r.holds_samples ? &r.test : batch);
        dlrm_unpack(&quantized);
    }
    dlrm_pack(&r.model);
    predict(&r.model, batch);
    dlrm_unpack(&r.model);
    safetensors_close(&mapping);
}

void fuzz_safetensors(const uint8_t *data, size_t bytes) { read_as_a_file(read_tensors, data, bytes); }
void fuzz_log(const uint8_t *data, size_t bytes) { read_as_a_file(read_log, data, bytes); }
void fuzz_model(const uint8_t *data, size_t bytes) { read_as_a_file(read_model, data, bytes); }
