/* The digests of all generators, and the committed ones that they must equal. This file needs no Check, so
 * that tests/systems can use it too. Paths are relative to the repository's root. */
#ifndef TESTS_PROPERTIES_DIGESTS_H
#define TESTS_PROPERTIES_DIGESTS_H

#include "generators.h"

#define DIGEST_FILE "tests/fixtures/digests.txt"

enum { MOST_FUNCTIONS = 128 };

/* One entry for each public function. A list ends at the first entry without a name. */
typedef struct digest_list {
    struct digest_entry {
        char function[64];
        uint64_t digest;
    } entries[MOST_FUNCTIONS];
} digest_list;

/* Returns the entry that ends the list if the function is not in it. */
struct digest_entry *entry_of(digest_list *list, const char *function);

/* Runs every round of every generator. The list lasts until the next call. */
digest_list *compute_digests(kern_context *ctx, int skew);

/* These return false if DIGEST_FILE cannot be read or written. */
bool read_digests(digest_list *list);
bool write_digests(const digest_list *list);

/* Says how `computed` differs from DIGEST_FILE, or returns NULL if it does not. */
const char *compare_digests(digest_list *computed);

#endif
