/* Observers that last until the test ends. */
#ifndef TESTS_SUPPORT_OBSERVERS_H
#define TESTS_SUPPORT_OBSERVERS_H

#include "tests/reference/reference.h"

/* Fills in `options.size`. */
kern_observer *new_observer(kern_observer_options options);

/* Takes an observer that the test made itself, so that release_observers() destroys it. */
kern_observer *keep_observer(kern_observer *observer);
void release_observers(void);

/* Checks how many values the observer has counted, and how many it skipped for not being finite. */
void assert_seen(const kern_observer *observer, int64_t count, int64_t skipped);

typedef struct saved_observer {
    unsigned char *data;
    int64_t bytes;
} saved_observer;

saved_observer save_observer(const kern_observer *observer);

/* The count in one bin of a saved histogram. */
double saved_bin(saved_observer saved, int bin);

#endif
