#include "support.h"

enum { MOST_OBSERVERS = 256 };

static kern_observer *made[MOST_OBSERVERS];
static int made_count;

kern_observer *keep_observer(kern_observer *observer)
{
    ck_assert_int_lt(made_count, MOST_OBSERVERS);
    return made[made_count++] = observer;
}

kern_observer *new_observer(kern_observer_options options)
{
    kern_observer *observer = NULL;
    options.size = sizeof options;
    ASSERT_OK(kern_observer_create(NULL, &options, &observer));
    return keep_observer(observer);
}

void release_observers(void)
{
    while (made_count > 0)
        kern_observer_destroy(NULL, made[--made_count]);
}

void assert_seen(const kern_observer *observer, int64_t count, int64_t skipped)
{
    kern_observer_info info = {.size = sizeof info};
    ASSERT_OK(kern_observer_describe(NULL, observer, &info));
    ck_assert_int_eq(info.count, count);
    ck_assert_int_eq(info.skipped, skipped);
}

saved_observer save_observer(const kern_observer *observer)
{
    int64_t bytes = kern_observer_saved_bytes(observer);
    saved_observer saved = {guarded(bytes), bytes};
    ASSERT_OK(kern_observer_save(NULL, observer, saved.data, bytes));
    return saved;
}

double saved_bin(saved_observer saved, int bin)
{
    enum { FIRST_BIN_AT = 56 }; /* after the preamble and the one channel; see docs/quantize.md */
    double count;
    memcpy(&count, saved.data + FIRST_BIN_AT + 8 * (size_t)bin, sizeof count);
    return count;
}
