#include <inttypes.h>
#include <stdio.h>

#include "bench/harness/bench.h"

static void transpose(const bench_args *a)
{
    bench_check(kern_transpose(a->ctx, (size_t)bench_size_of(a->src_type), a->channels, a->inner, a->src,
                               a->src_stride, a->dst, a->dst_stride));
}

/* Both matrices have `padding` elements after each row. */
static void add(const char *group, kern_dtype type, int64_t rows, int64_t cols, int64_t padding)
{
    static const char *const names[] = {[1] = "u8", [2] = "u16", [4] = "f32", [8] = "f64"};
    rows = bench_cap(rows, 70);
    cols = bench_cap(cols, 45);
    int64_t size = bench_size_of(type);
    bench_case c = bench_model("transpose", group, "", type, type, transpose);
    snprintf(c.name, sizeof c.name, "%s/%" PRId64 "x%" PRId64 "%s", names[size], rows, cols,
             padding ? ",strided" : "");
    c.args.outer = 1;
    c.args.channels = rows;
    c.args.inner = cols;
    c.args.src_stride = cols + padding;
    c.args.dst_stride = rows + padding;
    c.read_bytes = c.written_bytes = rows * cols * size;
    c.src_bytes = rows * c.args.src_stride * size;
    c.dst_bytes = cols * c.args.dst_stride * size;
    c.peers[0] = bench_fbgemm("transpose", &c.args);
    c.peers[1] = bench_openblas_transpose(&c.args);
    bench_add(&c);
}

static void add_general(const char *group, const char *critical_group, kern_dtype type)
{
    int64_t per_word = 4 / bench_size_of(type);
    add(group, type, 16, 16, 0);
    add(group, type, 32 * per_word, 64, 0);
    add(group, type, 50, 43 * per_word, 0);
    add(group, type, 256, 256, 0);
    add(group, type, 128 * per_word, 384, 0);
    add(group, type, 301, 211 * per_word, 0);
    add(group, type, 200, 200, 8);
    add(group, type, 1000, 1000 * per_word, 0);
    add(group, type, 1024, 1024, 0);
    add(group, type, 5000, 6000 * per_word, 0);
    add(group, type, 30522 * per_word, 768, 0);
    add(group, type, 4099 * per_word, 5003, 0);
    add(critical_group, type, 4096 * per_word, 4096, 0);
    add(critical_group, type, 16384 * per_word, 1024, 0);
    add(critical_group, type, 1024, 16384 * per_word, 0);
}

static void add_narrow(kern_dtype type)
{
    const int64_t total_bytes[] = {8 << 10, 200000, 100000000};
    for (int i = 0; i < 3; i++) {
        for (int64_t ways = 2; ways <= 4; ways += 2) {
            int64_t length = total_bytes[i] / bench_size_of(type) / ways;
            add("transpose Mx2, Mx4, 2xN, 4xN", type, length, ways, 0);
            add("transpose Mx2, Mx4, 2xN, 4xN", type, ways, length, 0);
        }
    }
}

static void add_thin(kern_dtype type)
{
    for (int64_t side = 3; side <= 24; side += side == 3 ? 5 : 16) {
        add("transpose, other thin shapes", type, 2000, side, 0);
        add("transpose, other thin shapes", type, side, 2000, 0);
    }
}

BENCH_CASES(add_transpose_cases)
{
    add_general("transpose f32", "transpose f32", KERN_F32);
    add_narrow(KERN_F32);
    add_thin(KERN_F32);
    for (int i = 0; i < 2; i++) {
        kern_dtype type = i == 0 ? KERN_F16 : KERN_U8;
        add_general("transpose u8, u16", "transpose u8, u16 at 1024, 4096", type);
        add_narrow(type);
        add_thin(type);
    }
    add("transpose f64", KERN_I64, 128, 200, 0);
    add("transpose f64", KERN_I64, 3000, 4000, 0);
}
