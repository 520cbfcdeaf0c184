/* Quantizes each float matrix of a safetensors model by rows, and copies the other tensors.
 * docs/examples.md describes the output. */
#include <fnmatch.h>
#include <getopt.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "../common/draft.h"
#include "exemptions.h"

static const char usage[] =
    "Usage: quantize_model [OPTION]... IN.safetensors OUT.safetensors\n"
    "Quantizes each F32, F16 and BF16 matrix to int8 by rows, and copies the other tensors.\n"
    "IN may also be the index.json of a sharded model, whose tensors all go into OUT.\n\n"
    "  --bits 8|4|2    pack matrices as embedding tables, in PyTorch's fused rows, instead\n"
    "  --tables GLOB   only those whose names match, such as '*embeddings*'; may be repeated\n"
    "  --search        with 4 or 2 bits, clip each row's outliers where that cuts its error\n"
    "  --help          show this\n";

#define VERSION_KEY "kern.format_version"

typedef struct command_line {
    const char *in, *out;
    kern_row_format format; /* of tables; 0 if there are none */
    kern_row_range range;
    const char **patterns; /* globs for the tables' names, ending with NULL */
} command_line;

__attribute__((noreturn)) static void refuse_usage(const char *why)
{
    if (why)
        fprintf(stderr, "quantize_model: %s\n", why);
    fputs(usage, stderr);
    exit(2);
}

static kern_row_format format_of_bits(const char *bits)
{
    if (strlen(bits) != 1 || !strchr("842", *bits))
        refuse_usage("--bits must be 8, 4 or 2");
    return *bits == '8' ? KERN_ROW_Q8 : *bits == '4' ? KERN_ROW_Q4 : KERN_ROW_Q2;
}

/* `patterns` has room for all arguments. */
static command_line parse_arguments(int argc, char **argv, const char **patterns)
{
    static const struct option options[] = {{"bits", required_argument, NULL, 'b'},
                                            {"tables", required_argument, NULL, 't'},
                                            {"search", no_argument, NULL, 's'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    command_line r = {.patterns = patterns};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'b': r.format = format_of_bits(optarg); break;
        case 't': *patterns++ = optarg; break;
        case 's': r.range = KERN_RANGE_LEAST_SQUARES; break;
        case 'h': fputs(usage, stdout); exit(EXIT_SUCCESS);
        default: refuse_usage(NULL);
        }
    }
    if (argc - optind != 2)
        refuse_usage("name one input and one output");
    if (r.patterns[0] && !r.format)
        refuse_usage("--tables needs --bits");
    if (r.range && r.format != KERN_ROW_Q4 && r.format != KERN_ROW_Q2)
        refuse_usage("--search needs --bits 4 or --bits 2");
    r.in = argv[optind];
    r.out = argv[optind + 1];
    if (names_an_index(r.out))
        refuse_usage("the output is one safetensors file, also for a sharded model; it has no index.json");
    return r;
}

/* Whether the tensor is a float matrix, and if so how it would be quantized. */
static bool as_matrix(const command_line *r, const tensor *t, matrix *m)
{
    bool f32 = strcmp(t->dtype, "F32") == 0, f16 = strcmp(t->dtype, "F16") == 0,
         bf16 = strcmp(t->dtype, "BF16") == 0;
    bool is_table = !r->patterns[0];
    for (const char **pattern = r->patterns; *pattern; pattern++)
        is_table |= fnmatch(*pattern, t->name, 0) == 0;
    *m = (matrix){.tensor = t,
                  .type = f32   ? KERN_F32
                          : f16 ? KERN_F16
                                : KERN_BF16,
                  .rows = json_integer_value(json_array_get(t->shape, 0)),
                  .cols = json_integer_value(json_array_get(t->shape, 1)),
                  .format = is_table ? r->format : 0,
                  .range = r->range};
    return (f32 || f16 || bf16) && json_array_size(t->shape) == 2 && t->bytes > 0;
}

static void check_patterns(const command_line *r, const checkpoint *in)
{
    for (const char **pattern = r->patterns; *pattern; pattern++) {
        bool matches = false;
        matrix m;
        for (const tensor *t = in->tensors; t < in->tensors + in->count; t++)
            matches |= as_matrix(r, t, &m) && fnmatch(*pattern, t->name, 0) == 0;
        if (!matches)
            die("no float matrix of %s matches --tables '%s'", r->in, *pattern);
    }
}

static writer *create_output(const command_line *r)
{
    if (same_file(r->in, r->out))
        die("%s is the input too; writing it would lose the original weights", r->out);
    writer *out = writer_create(r->out);
    if (holds_something_else(r->out, VERSION_KEY, "*"))
        die("%s is not an earlier output of this program, and would be lost; remove it, or name another",
            r->out);
    return out;
}

static void copy_metadata(const command_line *r, const checkpoint *in, writer *out)
{
    const char *key;
    json_t *value;
    json_object_foreach (in->metadata, key, value) {
        if (strncmp(key, "kern.", 5) == 0)
            die("%s is already quantized: its metadata has '%s'", r->in, key);
        writer_set_metadata(out, key, json_string_value(value));
    }
    writer_set_metadata(out, VERSION_KEY, "1");
}

/* Returns a matrix for each tensor of `in`. The matrix's `tensor` is NULL if the tensor is to be copied. */
static matrix *declare_tensors(kern_context *ctx, const command_line *r, const checkpoint *in, writer *out)
{
    matrix *matrices = allocated(calloc(in->count + 1, sizeof *matrices));
    json_t *quantized_layers = find_quantized_layers(in);
    for (size_t i = 0; i < in->count; i++) {
        const tensor *t = &in->tensors[i];
        matrix m;
        const bool is_matrix = as_matrix(r, t, &m);
        const char *why_not = is_matrix ? exemption(ctx, quantized_layers, &m) : NULL;
        if (why_not)
            printf("Copying '%s': %s.\n", t->name, why_not);
        if (is_matrix && !why_not) {
            matrices[i] = m;
            matrix_declare(&m, out);
        } else {
            writer_declare(out, t->name, t->dtype, json_deep_copy(t->shape), t->bytes);
        }
    }
    json_decref(quantized_layers);
    return matrices;
}

int main(int argc, char **argv)
{
    static const char **patterns;
    patterns = allocated(calloc((size_t)argc + 1, sizeof *patterns));
    const command_line r = parse_arguments(argc, argv, patterns);
    writer *out = create_output(&r);
    checkpoint in = checkpoint_open(r.in);
    copy_metadata(&r, &in, out);
    check_patterns(&r, &in);
    kern_context *ctx;
    must(kern_cpu_context_create(NULL, &ctx));
    matrix *matrices = declare_tensors(ctx, &r, &in, out);
    writer_start(out);

    puts(MATRIX_HEADING);
    size_t quantized = 0;
    double bytes = 0, elapsed = 0;
    for (size_t i = 0; i < in.count; i++) {
        if (matrices[i].tensor) {
            elapsed += matrix_quantize(ctx, &matrices[i], out);
            bytes += (double)in.tensors[i].bytes;
            quantized++;
        } else {
            writer_write(out, in.tensors[i].name, in.tensors[i].data);
        }
    }
    writer_finish(out);
    printf(
        "Quantized %zu matrices (%.1f MB) in %.1f ms, at %.1f GB/s with %s, and copied %zu other tensors.\n",
        quantized, bytes * 1e-6, elapsed * 1e3, quantized ? bytes / elapsed * 1e-9 : 0, kern_cpu_isa(),
        in.count - quantized);
    free(matrices);
    kern_context_destroy(ctx);
    checkpoint_close(&in);
    free(patterns);
    return EXIT_SUCCESS;
}
