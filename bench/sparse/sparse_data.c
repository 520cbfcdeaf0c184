#include <inttypes.h>
#include <string.h>

#include "bench/harness/harness.h"
#include "sparse.h"

static void shuffle(int64_t *order, int64_t n)
{
    uint64_t seed = 1;
    for (int64_t i = 0; i < n; i++) {
        const int64_t other = bench_random(&seed) % (i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}

/* Each start is late by up to the mean length, so that every feature still has as many values. */
static void draw_bounds(const bench_sparse *s, int64_t *bounds, int64_t n)
{
    uint64_t seed = 1;
    for (int64_t i = 0, start = 0; i < n; i++) {
        const int64_t late = (i + 1) % s->batch ? bench_random(&seed) % (s->length + 1) : 0,
                      end = (i + 1) * s->length + late;
        bounds[i] = s->form == KERN_BOUNDS_LENGTHS  ? end - start
                    : s->form == KERN_BOUNDS_STARTS ? start - i / s->batch * s->batch * s->length
                                                    : start;
        start = end;
    }
}

static void draw_integers(const bench_sparse *s, bench_role role, int64_t *x)
{
    const int64_t n = s->in[role].count;
    uint64_t seed = 1;
    if (role == BENCH_BOUNDS)
        draw_bounds(s, x, n);
    else if (role == BENCH_ORDER)
        shuffle(x, n);
    else if (s->zipf)
        bench_zipf(NULL, KERN_I64, x, n, BENCH_ID_ROWS);
    else
        for (int64_t i = 0; i < n; i++)
            x[i] = bench_random(&seed) % BENCH_ID_ROWS;
}

/* Weights, predictions, or labels that bear those predictions out. */
static void draw_floats(bench_role role, float *x, int64_t n)
{
    uint64_t seed = role == BENCH_WEIGHTS, other_seed = 2;
    for (int64_t i = 0; i < n; i++) {
        const double u = bench_uniform(&seed);
        x[i] = (float)(role == BENCH_LABELS ? bench_uniform(&other_seed) < u * u : u * u);
    }
}

static void provide_part(const bench_args *a, bench_role role)
{
    const bench_part part = a->sparse->in[role];
    void *drawn, *narrow;
    bench_check(kern_alloc_table(NULL, 12 * part.count, &drawn));
    narrow = (int64_t *)drawn + part.count;
    if (part.type >= KERN_I32) {
        draw_integers(a->sparse, role, drawn);
        for (int64_t i = 0; part.type == KERN_I32 && i < part.count; i++)
            ((int32_t *)narrow)[i] = (int32_t)((int64_t *)drawn)[i];
    } else {
        draw_floats(role, drawn, part.count);
        bench_check(kern_convert(NULL, KERN_F32, drawn, part.type, narrow, part.count));
    }
    bench_check(kern_copy(a->ctx, part.type == KERN_I64 ? drawn : narrow, bench_part_of(a->src, part),
                          part.count * bench_size_of(part.type)));
    bench_check(kern_synchronize(a->ctx));
    kern_free(NULL, drawn);
}

/* The harness's own floats serve as values, vectors and gradients. */
static void prepare(const bench_args *a)
{
    for (bench_role role = 0; role < BENCH_ROLES; role++) {
        const bench_part part = a->sparse->in[role];
        if (part.count && (part.type >= KERN_I32 || role == BENCH_WEIGHTS || role >= BENCH_PREDICTIONS))
            provide_part(a, role);
    }
}

/* Returns their bytes. Each starts a cache line. */
static int64_t place(bench_part *parts)
{
    int64_t bytes = 0;
    for (bench_role role = 0; role < BENCH_ROLES; role++) {
        parts[role].first_byte = bytes;
        bytes += (parts[role].count * bench_size_of(parts[role].type) + 63) / 64 * 64;
    }
    return bytes;
}

static void name_if(bench_case *c, bool wanted, const char *label, int64_t number)
{
    const size_t used = strlen(c->name);
    if (wanted)
        snprintf(c->name + used, sizeof c->name - used, "%s%" PRId64, label, number);
}

void bench_describe_sparse(bench_case *c, bench_sparse *s)
{
    if (s->features <= BENCH_MOST_FEATURES) {
        shuffle(s->order, s->features);
        for (int64_t f = 0; f < s->features; f++)
            s->widths[f] = s->width;
    }
    c->args.sparse = s;
    c->args.src_type = c->args.dst_type = s->type < KERN_I32 ? s->type : KERN_F32;
    c->prepare = prepare;
    c->read_bytes = place(s->in);
    c->written_bytes = c->dst_bytes = place(s->out);
    c->src_bytes = c->prepared_bytes = c->read_bytes > c->dst_bytes ? c->read_bytes : c->dst_bytes;
    if (!c->reduces) /* so that the ceiling is a copy */
        c->read_bytes = c->written_bytes = (c->read_bytes + c->written_bytes) / 2;

    snprintf(c->name, sizeof c->name, "%s_%s%s%s/", s->operation, s->weighted ? "weighted_" : "",
             s->zipf ? "zipf_" : "", bench_name_of(s->type));
    name_if(c, true, "", s->features);
    name_if(c, true, "x", s->batch);
    name_if(c, s->length > 0, ",L=", s->length);
    name_if(c, s->dim > 1, ",D=", s->dim);
    name_if(c, s->ways > 1, ",ways=", s->ways);
    name_if(c, s->padded_batch > 0, ",to=", s->padded_batch);
}
