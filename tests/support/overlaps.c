#include "overlaps.h"

enum { MOST_ARRAYS = 12, SLOT_BYTES = 1024 };

/* Calls with array `first` ending `shared_bytes` after the start of array `second`. */
static kern_status call_with_neighbours(call_with_arrays *call, const array_argument *arrays, int count,
                                        int first, int second, int shared_bytes)
{
    /* An array starts in the middle of its slot, which leaves room for a neighbour in front. */
    _Alignas(64) static char slots[MOST_ARRAYS][SLOT_BYTES];
    void *at[MOST_ARRAYS];
    memset(slots, 0, sizeof slots);
    for (int i = 0; i < count; i++) {
        at[i] = i == first ? slots[second] + SLOT_BYTES / 2 - arrays[i].bytes + shared_bytes
                           : slots[i] + SLOT_BYTES / 2;
        if (arrays[i].contents)
            memcpy(at[i], arrays[i].contents, (size_t)arrays[i].bytes);
    }
    return call(at);
}

void check_overlaps(call_with_arrays *call, const array_argument *arrays, int count)
{
    ck_assert_int_le(count, MOST_ARRAYS);
    for (int i = 0; i < count; i++)
        ck_assert_int_le(arrays[i].bytes, SLOT_BYTES / 2);
    for (int first = 0; first < count; first++) {
        for (int second = 0; second < count; second++) {
            if (first == second || !(arrays[first].is_output || arrays[second].is_output))
                continue;
            const char *first_name = arrays[first].name, *second_name = arrays[second].name;
            if (call_with_neighbours(call, arrays, count, first, second, 0) != KERN_OK)
                ck_abort_msg("%s ends where %s starts: %s", first_name, second_name, kern_last_error());
            if (call_with_neighbours(call, arrays, count, first, second, 1) != KERN_INVALID_ARGUMENT)
                ck_abort_msg("the last byte of %s may be the first of %s", first_name, second_name);
            const char *message = kern_last_error();
            if (!strstr(message, "overlaps") || !strstr(message, first_name) || !strstr(message, second_name))
                ck_abort_msg("'%s' does not say that %s overlaps %s", message, first_name, second_name);
        }
    }
}
