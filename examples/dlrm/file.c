#include "file.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One walk over the tensors serves to declare, to write and to read them. */
typedef struct walk {
    enum { DECLARE, WRITE, READ } action;
    device *device;
    writer *out;
    const safetensors *in;
    const char *path; /* of `in` */
    char prefix[32];  /* of the next tensors' names */
} walk;

/* A length that reading takes from the file. */
enum { ANY = -1 };

/* A tensor that the file must hold. */
typedef struct tensor_spec {
    const char *name, *dtype;
    int64_t *rows;   /* reading replaces ANY with the file's number */
    int64_t columns; /* 0 for a vector */
    bool on_host;    /* the tensor stays in the host's memory, whatever the device */
} tensor_spec;

static json_t *shape_of(tensor_spec s)
{
    return allocated(json_pack(s.columns ? "[II]" : "[I]", (json_int_t)*s.rows, (json_int_t)s.columns));
}

static const tensor *find_tensor(const walk *w, const char *name, tensor_spec s)
{
    const tensor *t = w->in->tensors, *end = t + w->in->count;
    while (t < end && strcmp(t->name, name) != 0)
        t++;
    if (t == end)
        die("%s is damaged: it lacks the tensor '%s'", w->path, name);
    if (*s.rows == ANY)
        *s.rows = json_integer_value(json_array_get(t->shape, 0));
    json_t *shape = shape_of(s);
    if (strcmp(t->dtype, s.dtype) != 0 || !json_equal(t->shape, shape))
        die("%s is damaged: '%s' should be %s of shape %s", w->path, name, s.dtype, json_dumps(shape, 0));
    if ((uintptr_t)t->data % (dtype_bits(s.dtype) / 8) != 0)
        die("%s cannot be mapped: '%s' is not aligned to its elements", w->path, name);
    json_decref(shape);
    return t;
}

/* Declares, writes or reads one tensor. Returns the address of what it read, and otherwise `data`. */
static void *visit(const walk *w, tensor_spec s, const void *data)
{
    char name[64];
    snprintf(name, sizeof name, "%s.%s", w->prefix, s.name);
    if (w->action == READ) {
        const tensor *t = find_tensor(w, name, s);
        return s.on_host ? (void *)t->data : to_device(w->device, t->data, t->bytes);
    }
    const int64_t bytes = *s.rows * (s.columns ? s.columns : 1) * dtype_bits(s.dtype) / 8;
    if (w->action == DECLARE)
        writer_declare(w->out, name, s.dtype, shape_of(s), bytes);
    else
        writer_write(w->out, name, s.on_host ? data : to_host(w->device, data, bytes));
    return (void *)data;
}

static void visit_table(walk *w, feature *f, kern_rows *rows)
{
    const bool floats = rows->format == KERN_ROW_F32;
    const tensor_spec tokens = {.name = "tokens", .dtype = "U64", .rows = &f->token_count, .on_host = true};
    const tensor_spec weight = {.name = "weight",
                                .dtype = floats ? "F32" : "U8",
                                .rows = &rows->count,
                                .columns = floats ? rows->dim : kern_row_bytes(rows->format, rows->dim)};
    snprintf(w->prefix, sizeof w->prefix, "%s", f->name);
    f->tokens = visit(w, tokens, f->tokens);
    rows->count = f->token_count;
    rows->data = visit(w, weight, rows->data);
}

static void visit_layer(walk *w, dlrm *m, int i)
{
    dlrm_layer *l = &m->layers[i];
    const bool top = i >= m->bottom_layers, floats = m->bits == 32;
    const tensor_spec weight = {
        .name = "weight", .dtype = floats ? "F32" : "I8", .rows = &l->outputs, .columns = l->inputs};
    const tensor_spec bias = {.name = "bias", .dtype = "F32", .rows = &l->outputs};
    const tensor_spec scales = {.name = "scales", .dtype = "F32", .rows = &l->outputs};
    const tensor_spec output_scale = {
        .name = "output_scale", .dtype = "F32", .rows = &(int64_t){1}, .on_host = true};
    snprintf(w->prefix, sizeof w->prefix, "%s.%d", top ? "top" : "bottom", top ? i - m->bottom_layers : i);
    l->weights = visit(w, weight, l->weights);
    l->bias = visit(w, bias, l->bias);
    if (!floats)
        l->scales = visit(w, scales, l->scales);
    if (!floats && l->hidden)
        l->output_scale = visit(w, output_scale, l->output_scale);
}

/* kern checks the indices and offsets when they are used. */
static void visit_batch(walk *w, const char *name, const dlrm_shape *shape, dlrm_batch *b)
{
    const tensor_spec labels = {.name = "labels", .dtype = "F32", .rows = &b->count};
    const tensor_spec numbers = {
        .name = "numbers", .dtype = "F32", .rows = &b->count, .columns = shape->numbers};
    const tensor_spec indices = {.name = "indices", .dtype = "I64", .rows = &b->index_count};
    snprintf(w->prefix, sizeof w->prefix, "%s", name);
    b->labels = visit(w, labels, b->labels);
    b->numbers = visit(w, numbers, b->numbers);
    b->indices = visit(w, indices, b->indices);

    int64_t offset_count = shape->tables * b->count + 1; /* reading the labels has set the count */
    const tensor_spec offsets = {.name = "offsets", .dtype = "I64", .rows = &offset_count};
    b->offsets = visit(w, offsets, b->offsets);
}

static void visit_all(walk w, recommender *r)
{
    dlrm *m = &r->model;
    for (int64_t t = 0; t < m->shape.tables; t++)
        visit_table(&w, &r->schema.features[r->schema.numbers + t], &m->tables[t].rows);
    for (int i = 0; i < m->layer_count; i++)
        visit_layer(&w, m, i);
    if (r->holds_samples) {
        visit_batch(&w, "calibration", &m->shape, &r->calibration);
        visit_batch(&w, "test", &m->shape, &r->test);
    }
}

/* ---- Saving ---- */

/* Sets the metadata to a list such as "512,256". */
static void set_numbers(writer *out, const char *key, const int64_t *until_zero)
{
    char text[8 * DLRM_MAX_HIDDEN] = "";
    for (const int64_t *n = until_zero; *n; n++)
        sprintf(strchr(text, '\0'), "%s%" PRId64, n > until_zero ? "," : "", *n);
    writer_set_metadata(out, key, text);
}

static void set_columns(writer *out, device *d, const schema *s)
{
    char *text = host_alloc(d, (s->numbers + s->tables) * (LOG_NAME_BYTES + 1)), *end = text;
    for (int64_t i = 0; i < s->numbers + s->tables; i++)
        end += sprintf(end, "%s%s", i > 0 ? "," : "", s->features[i].name);
    writer_set_metadata(out, "dlrm.columns", text);
}

writer *recommender_writer(const char *path, int bits)
{
    writer *out = writer_create(path);
    if (holds_something_else(path, "dlrm.bits", bits == 32 ? "*" : "[48]"))
        die("%s is not a %smodel from this program, and would be lost; remove it, or name another", path,
            bits == 32 ? "" : "quantized ");
    return out;
}

void recommender_save(recommender *r, writer *out)
{
    const dlrm *m = &r->model;
    /* The versions differ only in float models, so a reader of version 1 can serve every quantized one. */
    writer_set_metadata(out, "dlrm.format_version", m->bits == 32 ? "2" : "1");
    set_columns(out, m->device, &r->schema);
    set_numbers(out, "dlrm.bits", (int64_t[]){m->bits, 0});
    set_numbers(out, "dlrm.dim", (int64_t[]){m->shape.dim, 0});
    set_numbers(out, "dlrm.bottom", m->shape.bottom);
    set_numbers(out, "dlrm.top", m->shape.top);
    visit_all((walk){.action = DECLARE, .out = out}, r);
    writer_start(out);
    visit_all((walk){.action = WRITE, .device = m->device, .out = out}, r);
    writer_finish(out);
}

/* ---- Opening ---- */

bool parse_widths(const char *text, int64_t widths[DLRM_MAX_HIDDEN + 1])
{
    memset(widths, 0, (DLRM_MAX_HIDDEN + 1) * sizeof *widths);
    for (int i = 0; i < DLRM_MAX_HIDDEN && isdigit((unsigned char)*text); i++) {
        char *end;
        widths[i] = strtoll(text, &end, 10);
        if (widths[i] < 1 || widths[i] > DLRM_MAX_WIDTH)
            return false;
        text = end + (*end == ',' && end[1]);
    }
    return !*text;
}

static const char *metadata(const walk *w, const char *key)
{
    const char *text = json_string_value(json_object_get(w->in->metadata, key));
    if (!text)
        die("%s is not a model from `dlrm train`: its metadata lacks %s", w->path, key);
    return text;
}

static void require_metadata(const walk *w, const char *key, bool valid)
{
    if (!valid)
        die("%s is damaged: %s cannot be '%.80s'", w->path, key, metadata(w, key));
}

static void read_widths(const walk *w, const char *key, int64_t *widths)
{
    require_metadata(w, key, parse_widths(metadata(w, key), widths));
}

static int64_t read_number(const walk *w, const char *key)
{
    int64_t numbers[DLRM_MAX_HIDDEN + 1];
    read_widths(w, key, numbers);
    require_metadata(w, key, numbers[0] && !numbers[1]);
    return numbers[0];
}

static schema read_columns(const walk *w)
{
    const char *text = metadata(w, "dlrm.columns");
    const int64_t bytes = (int64_t)strlen(text) + 1;
    schema s = {.features = host_alloc(w->device, LOG_MAX_COLUMNS * sizeof *s.features)};
    for (char *rest = memcpy(host_alloc(w->device, bytes), text, (size_t)bytes); rest;) {
        const char *name = strsep(&rest, ",");
        require_metadata(w, "dlrm.columns",
                         (*name == 'C' || (*name == 'I' && s.tables == 0)) && strlen(name) < LOG_NAME_BYTES &&
                             s.numbers + s.tables < LOG_MAX_COLUMNS);
        s.features[s.numbers + s.tables] = (feature){.name = name, .token_count = ANY};
        ++*(*name == 'C' ? &s.tables : &s.numbers);
    }
    require_metadata(w, "dlrm.columns", s.tables > 0);
    return s;
}

/* Refuses the damaged values that no call of kern would refuse. */
static void check_values(const char *path, const recommender *r)
{
    const schema *s = &r->schema;
    for (const feature *f = s->features + s->numbers; f < s->features + s->numbers + s->tables; f++)
        for (int64_t i = 1; i < f->token_count; i++)
            if (f->tokens[i] <= f->tokens[i - 1])
                die("%s is damaged: the tokens of %s are not in ascending order", path, f->name);
    if (r->model.bits == 32) /* a float model's NaNs reach the predictions; only codes would hide them */
        return;
    for (const dlrm_layer *l = r->model.layers; l < r->model.layers + r->model.layer_count; l++) {
        if (l->output_scale && !(*l->output_scale > 0 && isfinite(*l->output_scale)))
            die("%s is damaged: a layer's output_scale is %g", path, *l->output_scale);
        for (int64_t i = 0; r->model.device->is_host && i < l->outputs; i++)
            if (!isfinite(l->bias[i]))
                die("%s is damaged: a layer's bias is %g", path, l->bias[i]);
    }
}

recommender recommender_open(device *d, const char *path, safetensors *mapping)
{
    *mapping = safetensors_open(path);
    const walk w = {.action = READ, .device = d, .in = mapping, .path = path};
    const char *version = metadata(&w, "dlrm.format_version");
    if (strcmp(version, "1") != 0 && strcmp(version, "2") != 0)
        die("%s has format version %.20s, and this program reads versions 1 and 2", path, version);

    const dlrm_batch unsized = {.count = ANY, .index_count = ANY};
    recommender r = {.schema = read_columns(&w), .calibration = unsized, .test = unsized};
    dlrm_shape shape = {
        .numbers = schema_width(&r.schema), .tables = r.schema.tables, .dim = read_number(&w, "dlrm.dim")};
    read_widths(&w, "dlrm.bottom", shape.bottom);
    read_widths(&w, "dlrm.top", shape.top);
    const int bits = (int)read_number(&w, "dlrm.bits");
    require_metadata(&w, "dlrm.bits", bits == 32 || bits == 8 || bits == 4);
    r.holds_samples = bits == 32 && *version == '1';
    r.model = dlrm_outline(d, &shape, bits);
    visit_all(w, &r);
    check_values(path, &r);
    dlrm_check_tables(&r.model);
    return r;
}
