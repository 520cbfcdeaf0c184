/* Chooses the cases of a quick run. The choice depends on sizes and on the cases' order, never on a time. */
#include <string.h>

#include "harness.h"

static bool is_too_large(const bench_case *c)
{
    const int64_t src_bytes = c->src_bytes ? c->src_bytes : c->read_bytes,
                  dst_bytes = c->dst_bytes ? c->dst_bytes : c->written_bytes;
    return src_bytes + dst_bytes + c->other_bytes > BENCH_QUICK_MOST_GB * INT64_C(1000000000);
}

static bool are_alike(const bench_case *a, const bench_case *b)
{
    return strcmp(a->family, b->family) == 0 && strcmp(a->group, b->group) == 0 &&
           strcmp(bench_level_of(a), bench_level_of(b)) == 0;
}

/* Cuts `count` positions into `wanted` equal parts, and draws one from each. A constant
 * stride could fall in step with the loops that add the cases, and take only bags of one, say. */
static bool is_drawn(int position, int count, int wanted, uint64_t seed)
{
    if (count <= wanted)
        return true;
    for (int part = 0; part < wanted; part++) {
        const int first = part * count / wanted, end = (part + 1) * count / wanted;
        if (position == first + (int)(bench_uniform(&seed) * (end - first)))
            return true;
    }
    return false;
}

/* Each group has its own seed, so that groups with the same shapes do not all take the same ones. */
static uint64_t seed_of(const char *group)
{
    uint64_t seed = 0;
    for (const char *letter = group; *letter; letter++)
        seed = 31 * seed + (unsigned char)*letter;
    return seed;
}

static bool is_in_sample(const bench_case *c, const bench_case *cases, int count)
{
    int alike = 0, earlier = 0;
    for (const bench_case *other = cases; other < cases + count; other++) {
        if (are_alike(c, other)) {
            alike++;
            earlier += other < c;
        }
    }
    const bool is_in_dram = strcmp(bench_level_of(c), "DRAM") == 0;
    return is_drawn(earlier, alike, is_in_dram ? BENCH_QUICK_CASES_IN_DRAM : BENCH_QUICK_CASES_IN_CACHE,
                    seed_of(c->group));
}

/* Returns how many cases it removed. */
static int keep_only(const bool *stays, bench_case *cases, int *count)
{
    const int before = *count;
    *count = 0;
    for (int i = 0; i < before; i++)
        if (stays[i])
            cases[(*count)++] = cases[i];
    return before - *count;
}

bench_left_out bench_keep_quick_cases(bench_case *cases, int *count)
{
    bench_left_out left_out;
    bool stays[BENCH_MAX_CASES] = {0};
    for (int i = 0; i < *count; i++)
        stays[i] = !is_too_large(&cases[i]);
    left_out.too_large = keep_only(stays, cases, count);
    if (*count == 0)
        bench_die("every case that matches needs over %d GB; leave out --quick", BENCH_QUICK_MOST_GB);
    for (int i = 0; i < *count; i++)
        stays[i] = is_in_sample(&cases[i], cases, *count);
    left_out.not_in_sample = keep_only(stays, cases, count);
    return left_out;
}
