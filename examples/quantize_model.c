/* Quantizes each float matrix of a safetensors model to int8, with a scale for each row, and copies the other
 * tensors. docs/quantize_model.md describes the output. */
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include <kern/kern.h>

#include "safetensors/safetensors.h"

static const char usage[] =
    "Usage: quantize_model IN.safetensors OUT.safetensors\n"
    "Quantizes each F32, F16 and BF16 matrix to int8 by rows, and copies the other tensors.\n";

#define VERSION_KEY "kern.format_version"

/* What PyTorch does to weights: a symmetric per-channel observer, then quantize_per_channel. */
static const kern_choose_options like_pytorch = {
    .size = sizeof like_pytorch, .method = KERN_CHOOSE_OBSERVER, .scheme = KERN_SYMMETRIC};

typedef struct matrix {
    kern_dtype type;
    int64_t rows, cols;
} matrix;

/* Whether the tensor is one to quantize. */
static bool as_matrix(const tensor *t, matrix *m)
{
    bool f32 = strcmp(t->dtype, "F32") == 0, f16 = strcmp(t->dtype, "F16") == 0,
         bf16 = strcmp(t->dtype, "BF16") == 0;
    *m = (matrix){f32   ? KERN_F32
                  : f16 ? KERN_F16
                        : KERN_BF16,
                  json_integer_value(json_array_get(t->shape, 0)),
                  json_integer_value(json_array_get(t->shape, 1))};
    return (f32 || f16 || bf16) && json_array_size(t->shape) == 2 && t->bytes > 0;
}

static char *name_of_scales(const tensor *t)
{
    char *name;
    return allocated(asprintf(&name, "%s.scale", t->name) < 0 ? NULL : name);
}

static void check(const tensor *t, kern_status status)
{
    if (status != KERN_OK)
        die("cannot quantize '%s': %s", t->name, kern_last_error());
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void declare_tensors(const model *in, writer *out)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)in->metadata, key, value)
        writer_set_metadata(out, key, json_string_value(value));
    writer_set_metadata(out, VERSION_KEY, "1");

    for (const tensor *t = in->tensors; t < in->tensors + in->count; t++) {
        matrix m;
        if (!as_matrix(t, &m)) {
            writer_declare(out, t->name, t->dtype, json_deep_copy(t->shape), t->bytes);
            continue;
        }
        char *scales = name_of_scales(t);
        writer_declare(out, t->name, "I8", json_deep_copy(t->shape), m.rows * m.cols);
        writer_declare(out, scales, "F32", json_pack("[I]", (json_int_t)m.rows), m.rows * 4);
        free(scales);
    }
}

/* Prints the largest error, and the error's root mean square as a share of the values'. */
static void print_error(const tensor *t, matrix m, const int8_t *codes, const float *scales)
{
    float *original = allocated(calloc((size_t)m.cols, sizeof(float))),
          *restored = allocated(calloc((size_t)m.cols, sizeof(float)));
    double largest = 0, noise = 0, signal = 0;
    for (int64_t row = 0; row < m.rows; row++) {
        check(t, kern_convert(NULL, m.type, (const char *)t->data + row * (t->bytes / m.rows), KERN_F32,
                              original, m.cols));
        check(t, kern_dequantize(NULL, KERN_I8, codes + row * m.cols, KERN_F32, restored, m.cols,
                                 &(kern_qparams){.scale = scales[row]}));
        for (int64_t col = 0; col < m.cols; col++) {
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

/* Reads the tensor in and maps the output, so that the time measured is not the operating system's. */
static void touch_pages(const tensor *t, volatile int8_t *codes, int64_t count)
{
    enum { PAGE = 4096 };
    for (int64_t at = 0; at < t->bytes; at += PAGE)
        (void)((const volatile char *)t->data)[at];
    for (int64_t at = 0; at < count; at += PAGE)
        codes[at] = 0;
}

/* Returns the seconds that quantizing took. */
static double quantize(kern_context *ctx, const tensor *t, matrix m, writer *out)
{
    int8_t *codes = allocated(malloc((size_t)(m.rows * m.cols)));
    float *scales = allocated(calloc((size_t)m.rows, sizeof *scales));
    int32_t *zero_points = allocated(calloc((size_t)m.rows, sizeof *zero_points)); /* all come out 0 */

    touch_pages(t, codes, m.rows * m.cols);
    double start = seconds();
    check(t, kern_quantize_dynamic_channels(ctx, m.type, t->data, KERN_I8, codes, 1, m.rows, m.cols,
                                            &like_pytorch, scales, zero_points));
    double elapsed = seconds() - start;

    char *scales_name = name_of_scales(t);
    writer_write(out, t->name, codes);
    writer_write(out, scales_name, scales);
    printf("%8" PRId64 " %7" PRId64, m.rows, m.cols);
    print_error(t, m, codes, scales);
    printf(" %6.1f  %s\n", (double)t->bytes / elapsed * 1e-9, t->name);
    fflush(stdout);
    free(scales_name);
    free(zero_points);
    free(scales);
    free(codes);
    return elapsed;
}

static bool same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

int main(int argc, char **argv)
{
    bool help = argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0);
    if (argc != 3) {
        fputs(usage, help ? stdout : stderr);
        return help ? EXIT_SUCCESS : 2;
    }
    if (same_file(argv[1], argv[2]))
        die("%s is the input too; writing it would lose the original weights", argv[2]);
    model in = model_open(argv[1]);
    if (json_object_get(in.metadata, VERSION_KEY))
        die("%s is already quantized", argv[1]);
    writer *out = writer_create(argv[2]);
    declare_tensors(&in, out);
    writer_start(out);

    kern_context *ctx;
    if (kern_cpu_context_create(NULL, &ctx) != KERN_OK)
        die("%s", kern_last_error());
    printf("%8s %7s %10s %10s %6s  %s\n", "rows", "cols", "max error", "rms error", "GB/s", "tensor");
    size_t matrices = 0;
    double bytes = 0, elapsed = 0;
    for (const tensor *t = in.tensors; t < in.tensors + in.count; t++) {
        matrix m;
        if (as_matrix(t, &m)) {
            elapsed += quantize(ctx, t, m, out);
            bytes += (double)t->bytes;
            matrices++;
        } else {
            writer_write(out, t->name, t->data);
        }
    }
    writer_finish(out);
    printf(
        "Quantized %zu matrices (%.1f MB) in %.1f ms, at %.1f GB/s with %s, and copied %zu other tensors.\n",
        matrices, bytes * 1e-6, elapsed * 1e3, matrices ? bytes / elapsed * 1e-9 : 0, kern_cpu_isa(),
        in.count - matrices);
    kern_context_destroy(ctx);
    model_close(&in);
    return EXIT_SUCCESS;
}
