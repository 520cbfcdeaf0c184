/* The sort that entry points apply to lists of up to 2^24 tables, selections or moves. */
#include "entry/sort.h"
#include "tests/support/support.h"

enum { ASCENDING, DESCENDING, ALTERNATING, SCATTERED, ORDERS };

static int64_t comparisons;

static bool is_less(const void *a, const void *b)
{
    comparisons++;
    return *(const int64_t *)a < *(const int64_t *)b;
}

/* Each order is a permutation of 0 to count - 1. */
static int64_t item_at(int order, int64_t i, int64_t count)
{
    enum { PRIME = 1000003 };
    switch (order) {
    case ASCENDING: return i;
    case DESCENDING: return count - 1 - i;
    case ALTERNATING: return i / 2 + i % 2 * ((count + 1) / 2);
    default: return i * PRIME % count;
    }
}

static int64_t comparisons_to_sort(int order, int64_t count)
{
    int64_t *items = GUARDED(int64_t, count), spare, misplaced = 0;
    for (int64_t i = 0; i < count; i++)
        items[i] = item_at(order, i, count);
    comparisons = 0;
    kerni_sort_in_place(items, count, sizeof *items, &spare, is_less);
    for (int64_t i = 0; i < count; i++)
        misplaced += items[i] != i;
    ck_assert_int_eq(misplaced, 0);
    return comparisons;
}

START_TEST(sorts_short_lists)
{
    for (int64_t count = 0; count < 80; count++)
        comparisons_to_sort(_i, count);
}
END_TEST

/* At a power of 3, gaps that shrink to a third plus 1 are all even, and leave alternating items unsorted. */
START_TEST(nine_times_the_items_take_under_twenty_times_the_work)
{
    ck_assert_int_lt(comparisons_to_sort(_i, 19683), 20 * comparisons_to_sort(_i, 2187));
}
END_TEST

SUITE(sort, RUN_ONCE)
{
    tcase_add_loop_test(tests, sorts_short_lists, 0, ORDERS);
    tcase_add_loop_test(tests, nine_times_the_items_take_under_twenty_times_the_work, 0, ORDERS);
}
