/* A product of f16 or bf16 matrices whose dimensions do not fill the tiles of tensor cores. */
#include "profile/advisor/trial.h"

enum { MULTIPLE = 8 };

typedef struct product {
    kern_transposed transposed;
    int64_t m, n, k;
    kern_rows a, b, c;
} product;

static product product_of(const kerni_call *call, int64_t multiple)
{
    product p = {.transposed = (kern_transposed)kerni_integer(call, "transposed"),
                 .a = *(const kern_rows *)kerni_address(call, "a"),
                 .c = *(const kern_rows *)kerni_address(call, "c")};
    p.m = kerni_round_up(p.c.count, multiple);
    p.n = kerni_round_up(p.c.dim, multiple);
    p.k = kerni_round_up(p.transposed & KERN_TRANSPOSED_A ? p.a.count : p.a.dim, multiple);
    return p;
}

static bool match(kerni_calls calls, kerni_match *m)
{
    if (!kerni_is_call(calls[0], "kern_gemm"))
        return false;
    const product p = product_of(calls[0], 1);
    m->key = KERNI_KEY(p.m, p.n, p.k, p.transposed, p.a.format, p.c.format);
    return p.a.format != KERN_ROW_F32 && p.m > 0 && p.k > 0 && (p.m | p.n | p.k) % MULTIPLE != 0;
}

static bool advise(kerni_finding *f, kern_report *report)
{
    (void)report;
    const product p = product_of(f->latest, 1), padded = product_of(f->latest, MULTIPLE);
    kerni_say(f->problem,
              "kern_gemm() multiplies %s with m, n, k = %" PRId64 ", %" PRId64 ", %" PRId64
              ", which are not all multiples of %d.",
              kerni_traits(p.a.format)->name, p.m, p.n, p.k, MULTIPLE);
    kerni_say(f->advice, "Keep the matrices padded with zeros to %" PRId64 ", %" PRId64 ", %" PRId64 ".",
              padded.m, padded.n, padded.k);
    return true;
}

static kern_rows matrix(kerni_trial *trial, kern_row_format format, int64_t rows, int64_t cols,
                        bool transposed)
{
    const int64_t bytes = kerni_capped_product(rows, kern_row_bytes(format, cols));
    return (kern_rows){.format = format,
                       .data = kerni_trial_memory(trial, KERNI_ON_DEVICE, bytes),
                       .count = transposed ? cols : rows,
                       .dim = transposed ? rows : cols};
}

static void prepare(kerni_trial *trial, const kerni_finding *f, void *state)
{
    for (int as_advised = 0; as_advised < KERNI_WAYS; as_advised++) {
        product *p = (product *)state + as_advised;
        *p = product_of(f->latest, as_advised ? MULTIPLE : 1);
        p->a = matrix(trial, p->a.format, p->m, p->k, p->transposed & KERN_TRANSPOSED_A);
        p->b = matrix(trial, p->a.format, p->k, p->n, p->transposed & KERN_TRANSPOSED_B);
        p->c = matrix(trial, p->c.format, p->m, p->n, false);
    }
}

static kern_status run(kerni_trial *trial, void *state, bool as_advised)
{
    const product *p = (const product *)state + as_advised;
    return kern_gemm(trial->ctx, p->transposed, 1, &p->a, &p->b, 0, &p->c);
}

const kerni_pattern kerni_unaligned_gemm = {
    .name = "unaligned_gemm",
    .match = match,
    .advise = advise,
    .state_bytes = KERNI_WAYS * sizeof(product),
    .prepare = prepare,
    .run = run,
};
