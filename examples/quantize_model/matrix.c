#include "matrix.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* What PyTorch does to weights: a symmetric per-channel observer, then quantize_per_channel. */
static const kern_choose_options like_pytorch = {
    .size = sizeof like_pytorch, .method = KERN_CHOOSE_OBSERVER, .scheme = KERN_SYMMETRIC};

static const char *format_name(const matrix *m)
{
    switch (m->format) {
    case KERN_ROW_Q8: return "q8";
    case KERN_ROW_Q4: return "q4";
    case KERN_ROW_Q2: return "q2";
    default: return "int8";
    }
}

static int64_t row_bytes(const matrix *m) { return m->format ? kern_row_bytes(m->format, m->cols) : m->cols; }

static char *joined(const char *first, const char *second)
{
    char *both;
    return allocated(asprintf(&both, "%s%s", first, second) < 0 ? NULL : both);
}

static void describe_table(const matrix *m, writer *out, const char *prefix, const char *value)
{
    char *key = joined(prefix, m->tensor->name);
    writer_set_metadata(out, key, value);
    free(key);
}

void matrix_declare(const matrix *m, writer *out)
{
    writer_declare(out, m->tensor->name, m->format ? "U8" : "I8",
                   json_pack("[II]", (json_int_t)m->rows, (json_int_t)row_bytes(m)), m->rows * row_bytes(m));
    if (m->format) {
        char dim[24];
        snprintf(dim, sizeof dim, "%" PRId64, m->cols);
        describe_table(m, out, "kern.format.", format_name(m));
        describe_table(m, out, "kern.dim.", dim);
    } else {
        char *scales = joined(m->tensor->name, ".scale");
        writer_declare(out, scales, "F32", json_pack("[I]", (json_int_t)m->rows), F32_BYTES * m->rows);
        free(scales);
    }
}

static void check(const matrix *m, kern_status status)
{
    if (status != KERN_OK)
        die("cannot quantize '%s': %s", m->tensor->name, kern_last_error());
}

typedef struct quantized {
    int8_t *rows;
    float *scales;        /* for int8 only */
    int32_t *zero_points; /* for int8 only; all come out 0 */
} quantized;

static kern_status quantize(kern_context *ctx, const matrix *m, quantized q)
{
    if (!m->format)
        return kern_quantize_dynamic_channels(ctx, m->type, m->tensor->data, KERN_I8, q.rows, 1, m->rows,
                                              m->cols, &like_pytorch, q.scales, q.zero_points);
    /* The float types are row formats too. */
    const kern_rows src = {.format = (kern_row_format)m->type,
                           .data = (void *)m->tensor->data,
                           .count = m->rows,
                           .dim = m->cols};
    const kern_rows dst = {.format = m->format, .data = q.rows, .count = m->rows, .dim = m->cols};
    return kern_rows_convert(ctx, &src, &dst,
                             &(kern_rows_options){.size = sizeof(kern_rows_options), .range = m->range});
}

static kern_status restore_row(const matrix *m, quantized q, int64_t row, float *values)
{
    int8_t *codes = q.rows + row * row_bytes(m);
    if (!m->format)
        return kern_dequantize(NULL, KERN_I8, codes, KERN_F32, values, m->cols,
                               &(kern_qparams){.scale = q.scales[row]});
    return kern_rows_convert(
        NULL, &(kern_rows){.format = m->format, .data = codes, .count = 1, .dim = m->cols},
        &(kern_rows){.format = KERN_ROW_F32, .data = values, .count = 1, .dim = m->cols}, NULL);
}

/* Prints the largest error, and the error's root mean square as a share of the values'. */
static void print_error(const matrix *m, quantized q)
{
    float *original = allocated(calloc((size_t)m->cols, sizeof(float))),
          *restored = allocated(calloc((size_t)m->cols, sizeof(float)));
    double largest = 0, noise = 0, signal = 0;
    for (int64_t row = 0; row < m->rows; row++) {
        const char *values = (const char *)m->tensor->data + row * (m->tensor->bytes / m->rows);
        check(m, kern_convert(NULL, m->type, values, KERN_F32, original, m->cols));
        check(m, restore_row(m, q, row, restored));
        for (int64_t col = 0; col < m->cols; col++) {
            double error = fabs((double)restored[col] - original[col]);
            largest = error > largest ? error : largest;
            noise += error * error;
            signal += (double)original[col] * original[col];
        }
    }
    printf(" %10.2e %9.3f%%", largest, signal > 0 ? 100 * sqrt(noise / signal) : 0);
    free(original);
    free(restored);
}

/* Touches each page of the tensor and of the output, so that the timing leaves page faults out. */
static void touch_pages(const tensor *t, volatile int8_t *output, int64_t bytes)
{
    enum { PAGE = 4096 };
    for (int64_t at = 0; at < t->bytes; at += PAGE)
        (void)((const volatile char *)t->data)[at];
    for (int64_t at = 0; at < bytes; at += PAGE)
        output[at] = 0;
}

double matrix_quantize(kern_context *ctx, const matrix *m, writer *out)
{
    const tensor *t = m->tensor;
    const quantized q = {.rows = allocated(calloc((size_t)m->rows, (size_t)row_bytes(m))),
                         .scales = allocated(calloc((size_t)m->rows, sizeof(float))),
                         .zero_points = allocated(calloc((size_t)m->rows, sizeof(int32_t)))};
    touch_pages(t, q.rows, m->rows * row_bytes(m));
    double start = seconds();
    check(m, quantize(ctx, m, q));
    double elapsed = seconds() - start;

    writer_write(out, t->name, q.rows);
    if (!m->format) {
        char *name = joined(t->name, ".scale");
        writer_write(out, name, q.scales);
        free(name);
    }
    printf("%8" PRId64 " %7" PRId64 " %6s", m->rows, m->cols, format_name(m));
    print_error(m, q);
    printf(" %6.1f  %s\n", (double)t->bytes / elapsed * 1e-9, t->name);
    fflush(stdout);
    free(q.zero_points);
    free(q.scales);
    free(q.rows);
    return elapsed;
}
