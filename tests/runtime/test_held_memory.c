/* The memory that tables take, and that a context holds between calls. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/support.h"

enum { MIB = 1 << 20, HUGE_PAGE = 2 * MIB };

/* Whether the mapping at `address` has a flag such as " hg", which asks for huge pages. */
static bool has_flag(const void *address, const char *flag)
{
    FILE *maps = fopen("/proc/self/smaps", "r");
    ck_assert_ptr_nonnull(maps);
    bool is_inside = false, found = false;
    for (char line[512], *rest; fgets(line, sizeof line, maps);) {
        const uintptr_t begin = strtoull(line, &rest, 16);
        if (*rest == '-')
            is_inside = begin <= (uintptr_t)address && (uintptr_t)address < strtoull(rest + 1, NULL, 16);
        found |= is_inside && strncmp(line, "VmFlags:", 8) == 0 && strstr(line, flag);
    }
    fclose(maps);
    return found;
}

/* Linux may be built without huge pages, and qemu ignores the request. */
static bool can_ask_for_huge_pages(void)
{
    void *page = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const bool can = madvise(page, HUGE_PAGE, MADV_HUGEPAGE) == 0 && has_flag(page, " hg");
    munmap(page, HUGE_PAGE);
    return can;
}

static const struct {
    int64_t bytes;
    bool ends_on_a_huge_page;
} tables[] = {{HUGE_PAGE, true},          {HUGE_PAGE + 1, false},     {33000 * 64, false},
              {5 * HUGE_PAGE / 2, false}, {2 * HUGE_PAGE - 64, true}, {40 * HUGE_PAGE + 1, true}};

START_TEST(a_table_has_huge_pages_where_it_fills_them)
{
    const int64_t bytes = tables[_i].bytes;
    void *memory;
    ASSERT_OK(kern_alloc_table(NULL, bytes, &memory));
    const char *first = memory, *last = first + bytes - 1;
    ck_assert_uint_eq((uintptr_t)memory % HUGE_PAGE, 0);
    if (can_ask_for_huge_pages()) {
        ck_assert(has_flag(first, " hg") && has_flag(first + bytes / HUGE_PAGE * HUGE_PAGE - 1, " hg"));
        ck_assert(has_flag(last, tables[_i].ends_on_a_huge_page ? " hg" : " nh"));
    }
    kern_free(NULL, memory);
}
END_TEST

START_TEST(a_table_takes_little_more_than_its_size_from_the_host)
{
    const int64_t bytes = tables[_i].bytes;
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    void *memory;
    ASSERT_OK(kern_alloc_table(ctx, bytes, &memory));
    ck_assert(counts.bytes >= bytes && counts.bytes <= bytes + bytes / 32);
    if (bytes >= 2 * HUGE_PAGE && can_ask_for_huge_pages())
        ck_assert(has_flag((char *)memory + HUGE_PAGE, " hg"));
    kern_free(ctx, memory);
    kern_context_destroy(ctx);
}
END_TEST

/* ---- Scratch ---- */

enum { LARGE = 600000, MEDIUM = LARGE / 4, SMALL = 100 };

static float zeros[LARGE];

/* A call whose scratch grows with `n`, and is over 1 MiB for MEDIUM. */
static void sort_scores(kern_context *ctx, int64_t n)
{
    double auc;
    ASSERT_OK(kern_auc(ctx, KERN_F32, zeros, KERN_F32, zeros, NULL, 1, n, &auc));
}

static void call_without_scratch(kern_context *ctx, int times)
{
    float out[8];
    int failures = 0;
    for (int i = 0; i < times; i++)
        failures += kern_convert(ctx, KERN_F32, zeros, KERN_F16, out, COUNT(out)) != KERN_OK;
    ck_assert_int_eq(failures, 0);
}

START_TEST(small_calls_give_a_large_scratch_back)
{
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    const int without_scratch = counts.live;
    sort_scores(ctx, LARGE);
    const int64_t large_bytes = counts.bytes;
    for (int i = 0; i < 100; i++)
        sort_scores(ctx, SMALL);
    ck_assert(counts.calls == 2 && counts.live == without_scratch + 1 &&
              counts.bytes - large_bytes < large_bytes / 100);
    kern_context_destroy(ctx);
}
END_TEST

/* As when a model is served after training. A large call that comes rarely does not make a loop. */
START_TEST(calls_without_scratch_give_it_back_too)
{
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    const int without_scratch = counts.live;
    for (int round = 0; round < 3; round++) {
        sort_scores(ctx, MEDIUM);
        ck_assert_int_eq(counts.live, without_scratch + 1);
        call_without_scratch(ctx, 100);
        ck_assert_int_eq(counts.live, without_scratch);
        call_without_scratch(ctx, 20000);
    }
    kern_context_destroy(ctx);
}
END_TEST

START_TEST(a_loop_of_several_sizes_stops_allocating)
{
    static const int gaps[] = {0, 1, 31, 32, 63, 64, 65, 500, 5000};
    allocation_counts counts = {0};
    kern_context *ctx = counting_context(&counts);
    const int without_scratch = counts.live;
    int settled = 0;
    for (int round = 0; round < 6; round++) {
        sort_scores(ctx, LARGE);
        call_without_scratch(ctx, gaps[_i]);
        sort_scores(ctx, MEDIUM);
        call_without_scratch(ctx, gaps[_i]);
        sort_scores(ctx, SMALL);
        settled = round <= (gaps[_i] < 31 ? 0 : 2) ? counts.calls : settled;
    }
    ck_assert_int_eq(counts.calls, settled);
    call_without_scratch(ctx, 40000);
    ck_assert_int_eq(counts.live, without_scratch);
    kern_context_destroy(ctx);
}
END_TEST

SUITE(held_memory, RUN_ONCE)
{
    tcase_add_loop_test(tests, a_table_has_huge_pages_where_it_fills_them, 0, COUNT(tables));
    tcase_add_loop_test(tests, a_table_takes_little_more_than_its_size_from_the_host, 0, COUNT(tables));
    tcase_add_test(tests, small_calls_give_a_large_scratch_back);
    tcase_add_test(tests, calls_without_scratch_give_it_back_too);
    tcase_add_loop_test(tests, a_loop_of_several_sizes_stops_allocating, 0, 9);
}
