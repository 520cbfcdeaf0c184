/* Fuzzes the checks of arguments. The input picks a generator, and then decides its draws and fuzzed
 * values. */
#include <stdlib.h>

#include "fuzz.h"
#include "tests/properties/generators.h"
#include "tests/support/float_mode.h"

/* ---- Generators that have no digest ---- */

static void gemm(kern_context *ctx)
{
    const kern_transposed transposed = (kern_transposed)any(0, KERN_TRANSPOSED_BOTH);
    const int64_t m = any(0, 9), n = any(1, 9), k = any(1, 9);
    kern_rows matrices[3];
    const int64_t sizes[3][2] = {{m, k}, {k, n}, {m, n}};
    for (int i = 0; i < 3; i++) {
        const bool is_transposed = i < 2 && transposed >> i & 1;
        matrices[i] = rows_of((kern_row_format)fuzzed_int(KERN_ROW_F32), fuzzed_int(sizes[i][is_transposed]),
                              fuzzed_int(sizes[i][!is_transposed]), ODD);
    }
    will_update(matrices[2].data);
    CALL(kern_gemm, ctx, transposed, any_scale(), fuzzed_pointer(&matrices[0]), fuzzed_pointer(&matrices[1]),
         any_scale(), fuzzed_pointer(&matrices[2]));
}

/* The table is large enough for the advisor to ask what pages it is on. */
static void large_table(kern_context *ctx)
{
    static float values[1 << 20][4];
    const kern_rows table = {KERN_ROW_F32, values, 1 << 20, 4, 0};
    const void *indices = integers_of(KERN_I32, 2, 0, table.count - 1);
    float *out = floats_of(table.dim, BLANK);
    CALL(kern_embedding_bag, ctx, &table, KERN_POOL_SUM, KERN_I32, indices, 2, NULL, 1, out);
}

static void in_turn(void *pool, int32_t count, kern_task *task, void *work)
{
    (void)pool;
    for (int32_t i = 0; i < count; i++)
        task(work, i);
}

static void memory(kern_context *ctx)
{
    kern_cpu_options options = SIZED(kern_cpu_options);
    options.threads = (int32_t)(options.size == sizeof options ? any(0, 3) : 1);
    options.parallel_for = in_turn;
    kern_context *made = NULL;
    CALL(kern_cpu_context_create, &options, fuzzed_pointer(&made));
    kern_context_destroy(made);

    kern_status (*const allocators[])(kern_context *, int64_t, void **) = {kern_alloc, kern_alloc_table,
                                                                           kern_alloc_host};
    void *block = NULL;
    CALL(allocators[draw(0, 2)], ctx, any(0, 99), fuzzed_pointer(&block));
    kern_free(ctx, block);
}

/* ---- Running a generator ---- */

static unsigned mode;

static void enter_mode(void) { set_mode(mode); }

static bool leave_mode(const char *function, kern_status status)
{
    (void)function, (void)status;
    EXPECT(get_mode() == mode);
    set_mode(USUAL);
    return false;
}

static const generator *generator_of(uint8_t byte)
{
    static const generator others[] = {{.name = "gemm", .generate = gemm, .rounds = 1},
                                       {.name = "large_table", .generate = large_table, .rounds = 1},
                                       {.name = "memory", .generate = memory, .rounds = 1}};
    int count = 0;
    while (generator_at(count))
        count++;
    const int index = byte % (count + (int)(sizeof others / sizeof *others));
    return index < count ? generator_at(index) : &others[index - count];
}

void fuzz_arguments(const uint8_t *data, size_t bytes)
{
    /* What the first bytes of the input choose. The rest go to the generator. */
    enum { GENERATOR, MODE, SKEW, CONTEXT, FUZZ_INPUT };
    if (bytes < FUZZ_INPUT)
        return;
    run_options run = {.skew = data[SKEW] % 2 ? data[SKEW] / 4 : 0,
                       .before = enter_mode,
                       .after = leave_mode,
                       .calls_may_fail = true,
                       .fuzz_input = data + FUZZ_INPUT,
                       .fuzz_input_bytes = bytes - FUZZ_INPUT};
    const kern_cpu_options options = {.size = sizeof options, .threads = 3, .parallel_for = in_turn};
    kern_log *log = NULL;
    if (data[CONTEXT] % 2 == 1)
        EXPECT(kern_cpu_context_create(&options, &run.ctx) == KERN_OK);
    if (data[CONTEXT] % 16 == 15) {
        EXPECT(kern_log_create(&(kern_log_options){sizeof(kern_log_options), 1 << 16}, &log) == KERN_OK);
        EXPECT(kern_context_set_log(run.ctx, log) == KERN_OK);
    }
    mode = mode_of(data[MODE]);
    for (int i = 0; i < (log ? 3 : 1); i++) /* the advisor looks for what is repeated */
        run_round(generator_of(data[GENERATOR]), 0, run);
    kern_context_destroy(run.ctx);
    if (log)
        report_on_log(log);
    kern_log_destroy(log);
}
