/* The family dlrm: the example's recommender at Criteo's shape, with one uniformly drawn row from each table.
 * A case's `outer` is its batch. Its ceiling is that of its matrix products alone. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "bench/harness/harness.h"
#include "bench/linear/gemm.h"
#include "examples/dlrm/model.h"

enum { TABLES = 26, NUMBERS = 13, BATCH = 256 };
static const double rate = 0.01;

/* The models take gigabytes, so they last for one case only. */
static device cpu = {.is_host = true};
static dlrm floats, quantized;
static dlrm_values values;
static dlrm_trainer trainer;
static float *results;

/* So many samples that a row has left the caches when its turn comes again. */
static dlrm_batch ring;

static int64_t first_sample(const bench_args *a) { return a->turn % (ring.count / a->outer) * a->outer; }

static dlrm_batch batch_at(int64_t first, int64_t count)
{
    return (dlrm_batch){.count = count,
                        .index_count = TABLES * count,
                        .numbers = ring.numbers + first * NUMBERS,
                        .labels = ring.labels + first,
                        .indices = ring.indices + first * TABLES,
                        .offsets = ring.offsets};
}

/* ---- What is timed ---- */

static void serve(const bench_args *a)
{
    const dlrm_batch batch = batch_at(first_sample(a), a->outer);
    cpu.ctx = a->ctx;
    const float *logits = dlrm_forward(&quantized, &batch, &values);
    bench_check(kern_logistic_loss(a->ctx, logits, NULL, batch.count, NULL, NULL, a->dst));
}

/* The step that is compared changes no weight. It gives the gradient that comes last: the first bias's. */
static void train(const bench_args *a)
{
    const dlrm_batch batch = batch_at(first_sample(a), a->outer);
    cpu.ctx = a->ctx;
    trainer.rate = a->turn == 0 ? 0 : rate;
    dlrm_train_step(&trainer, &batch);
    if (a->turn == 0)
        memcpy(a->dst, trainer.biases[0].gradient.data, 4 * (size_t)floats.layers[0].outputs);
}

/* Training multiplies by a layer again for each gradient, and needs none of the first layer's input. */
static int products(bool trains, int layer) { return !trains ? 1 : layer == 0 ? 2 : 3; }

static void ceiling(const bench_case *c, const bench_args *args, int variant)
{
    const dlrm *m = args->trains ? &floats : &quantized;
    for (int i = 0; i < m->layer_count; i++) {
        bench_args layer = *args;
        layer.outer *= products(args->trains, i);
        layer.channels = m->layers[i].outputs;
        layer.inner = m->layers[i].inputs;
        layer.layer = &(bench_layer){.weights = m->layers[i].weights};
        bench_gemm_ceiling(c, &layer, variant);
    }
}

/* ---- PyTorch, on the same arrays ---- */

enum { DYNAMIC, STATIC, TRAINER };

typedef struct python_case {
    int64_t tables, rows, dim, bottom_layers, layer_count, samples, batch;
    double rate;
    const void *numbers, *labels, *indices, *dst, *float_tables[TABLES], *packed_tables[TABLES];
    struct {
        int64_t inputs, outputs;
        const void *weights, *bias;
    } layers[DLRM_MAX_LAYERS];
} python_case;

static python_case describe(const bench_args *a)
{
    python_case c = {.tables = TABLES,
                     .rows = floats.tables->rows.count,
                     .dim = floats.shape.dim,
                     .bottom_layers = floats.bottom_layers,
                     .layer_count = floats.layer_count,
                     .samples = ring.count,
                     .batch = a->outer,
                     .rate = rate,
                     .numbers = ring.numbers,
                     .labels = ring.labels,
                     .indices = ring.indices,
                     .dst = a->dst};
    for (int t = 0; t < TABLES; t++) {
        c.float_tables[t] = floats.tables[t].rows.data;
        c.packed_tables[t] = quantized.tables[t].rows.data;
    }
    for (int i = 0; i < floats.layer_count; i++) {
        c.layers[i].inputs = floats.layers[i].inputs;
        c.layers[i].outputs = floats.layers[i].outputs;
        c.layers[i].weights = floats.layers[i].weights;
        c.layers[i].bias = floats.layers[i].bias;
    }
    return c;
}

/* Turn 0 also sets the peer up. */
static void run_pytorch(int peer, const bench_args *a)
{
    static int (*run)(int peer, int64_t turn, const python_case *c);
    static python_case c;
    if (!run)
        bench_load_python("pytorch_dlrm", &run);
    if (a->turn == 0)
        c = describe(a);
    if (run(peer, a->turn, &c) != 1)
        bench_die("PyTorch's DLRM failed");
}

static void pytorch_dynamic(const bench_args *a) { run_pytorch(DYNAMIC, a); }
static void pytorch_static(const bench_args *a) { run_pytorch(STATIC, a); }
static void pytorch_train(const bench_args *a) { run_pytorch(TRAINER, a); }

static bench_peer pytorch(const char *name, bench_fn *run)
{
    char path[PATH_MAX];
    return (bench_peer){.name = name, .run = bench_find_peer("pytorch_dlrm.py", path) ? run : NULL};
}

/* ---- Data ---- */

static void fill_ring(int64_t samples, int64_t rows)
{
    uint64_t seed = 1;
    ring = (dlrm_batch){.count = samples,
                        .numbers = host_alloc(&cpu, 4 * samples * NUMBERS),
                        .labels = host_alloc(&cpu, 4 * samples),
                        .indices = host_alloc(&cpu, 8 * samples * TABLES),
                        .offsets = host_alloc(&cpu, 8 * (samples * TABLES + 1))};
    for (int64_t i = 0; i < samples * NUMBERS; i++)
        ring.numbers[i] = (float)(8 * bench_uniform(&seed));
    for (int64_t i = 0; i < samples; i++)
        ring.labels[i] = (float)(bench_uniform(&seed) < 0.25);
    for (int64_t i = 0; i < samples * TABLES; i++) {
        ring.indices[i] = bench_random(&seed) % rows;
        ring.offsets[i + 1] = i + 1;
    }
}

static dlrm_shape criteo_shape(void)
{
    const int64_t wide = bench_cap(512, 16), narrow = bench_cap(256, 8);
    return (dlrm_shape){NUMBERS, TABLES, .dim = bench_cap(64, 4), .bottom = {wide, narrow},
                        .top = {wide, narrow}};
}

static int64_t table_rows(void) { return bench_cap(1000000, 100); }

/* Until they are trained, the float tables are all the same memory. */
static void make_models(void)
{
    const dlrm_shape shape = criteo_shape();
    const int64_t capacity = bench_cap(BATCH, 8), rows[TABLES] = {table_rows()};
    fill_ring(capacity * capacity, rows[0]);
    floats = dlrm_create(&cpu, &shape, rows, 1);
    for (int64_t i = 0; i < rows[0] * shape.dim; i++) /* so that the rows show in the outputs */
        ((float *)floats.tables[0].rows.data)[i] *= 10;
    for (int t = 1; t < TABLES; t++)
        floats.tables[t] = floats.tables[0];
    const dlrm_batch calibration = batch_at(0, capacity);
    quantized = dlrm_quantize(&floats, 8, &calibration);
    values = dlrm_values_create(&quantized, capacity);
    results = host_alloc(&cpu, 4 * shape.bottom[0]);
}

static void make_trainer(int64_t batch)
{
    const int64_t bytes = 4 * floats.tables->rows.count * floats.shape.dim;
    for (int t = 1; t < TABLES; t++)
        floats.tables[t].rows.data =
            memcpy(device_alloc(&cpu, bytes), floats.tables->rows.data, (size_t)bytes);
    trainer = dlrm_trainer_create(&floats, batch, KERN_OPTIMIZER_SGD, rate);
}

static void provide(bench_case *c)
{
    const bool trains = c->args.trains;
    bench_release_data(c->args.ctx); /* the other families' gigabytes */
    make_models();
    if (trains)
        make_trainer(c->args.outer);
    for (int i = 0; i < floats.layer_count; i++)
        c->operations +=
            2 * c->args.outer * floats.layers[i].inputs * floats.layers[i].outputs * products(trains, i);
    c->args.dst = results;
    c->dst_bytes = 4 * (trains ? floats.layers[0].outputs : c->args.outer);
}

static void finish(const bench_args *a)
{
    (void)a;
    cpu.ctx = NULL; /* or closing the device would destroy the harness's context */
    dlrm_unpack(&quantized);
    device_close(&cpu);
}

/* ---- Cases ---- */

/* Every case has a quantized copy of each table. Serving shares one float table, and training has them all.
 */
static int64_t bytes_of_tables(bool trains)
{
    const int64_t dim = criteo_shape().dim;
    return table_rows() * (TABLES * kern_row_bytes(KERN_ROW_Q8, dim) +
                           (trains ? TABLES : 1) * kern_row_bytes(KERN_ROW_F32, dim));
}

static void add(const char *group, int64_t batch, bool trains)
{
    bench_case c = {.family = "dlrm",
                    .group = group,
                    .args = {.dst_type = KERN_F32,
                             .outer = bench_cap(batch, 8),
                             .weight_type = trains ? KERN_F32 : KERN_I8,
                             .trains = trains},
                    .kern = trains ? train : serve,
                    .tolerance = trains ? 1e-6 : 2e-3,
                    .other_bytes = bytes_of_tables(trains),
                    .provide = provide,
                    .finish = finish,
                    .level = "DRAM",
                    .ceiling = ceiling};
    c.read_bytes =
        c.args.outer * TABLES * kern_row_bytes(trains ? KERN_ROW_F32 : KERN_ROW_Q8, criteo_shape().dim);
    c.peers[0] = trains ? pytorch("pytorch", pytorch_train) : pytorch("pytorch_dynamic", pytorch_dynamic);
    c.peers[1] = trains ? (bench_peer){0} : pytorch("pytorch_static", pytorch_static);
    snprintf(c.name, sizeof c.name, "%s/batch=%" PRId64, trains ? "train" : "serve", c.args.outer);
    bench_add(&c);
}

BENCH_CASES(add_dlrm_cases)
{
    if (bench_on_gpu())
        return;
    add("DLRM, serving one sample", 1, false);
    add("DLRM, serving a batch", BATCH, false);
    if ((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) < (double)bench_cap(12, 0) * 1e9) {
        fputs("kern-bench: dlrm/train is left out, since it needs a machine with 12 GB\n", stderr);
        return;
    }
    add("DLRM, a training step", BATCH, true);
    add("DLRM, a training step", 8 * BATCH, true);
}
