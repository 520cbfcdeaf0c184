#include "digests.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct digest_entry entry;

entry *entry_of(digest_list *list, const char *function)
{
    entry *e = list->entries;
    while (*e->function && strcmp(e->function, function) != 0)
        e++;
    return e;
}

static digest_list recorded;

static void record(const char *function, uint64_t digest)
{
    entry *e = entry_of(&recorded, function);
    if (!*e->function)
        snprintf(e->function, sizeof e->function, "%s", function);
    e->digest = 3 * e->digest + digest;
}

digest_list *compute_digests(kern_context *ctx, int skew)
{
    memset(&recorded, 0, sizeof recorded);
    const run_options run = {.ctx = ctx, .skew = skew, .record = record};
    for (int i = 0; generator_at(i); i++)
        for (int round = 0; round < generator_at(i)->rounds; round++)
            run_round(generator_at(i), round, run);
    return &recorded;
}

bool read_digests(digest_list *list)
{
    memset(list, 0, sizeof *list);
    FILE *file = fopen(DIGEST_FILE, "r");
    if (!file)
        return false;
    entry *e = list->entries;
    while (e < list->entries + MOST_FUNCTIONS - 1 &&
           fscanf(file, "%" SCNx64 " %63s", &e->digest, e->function) == 2)
        e++;
    return fclose(file) == 0;
}

bool write_digests(const digest_list *list)
{
    FILE *file = fopen(DIGEST_FILE, "w");
    if (!file)
        return false;
    for (const entry *e = list->entries; *e->function; e++)
        fprintf(file, "%016" PRIx64 " %s\n", e->digest, e->function);
    return fclose(file) == 0;
}

const char *compare_digests(digest_list *computed)
{
    static digest_list committed;
    static char complaint[sizeof(digest_list) + 100];
    if (!read_digests(&committed))
        return "cannot read " DIGEST_FILE;
    const int start = snprintf(complaint, sizeof complaint, "these differ from " DIGEST_FILE ":");
    for (const entry *e = computed->entries; *e->function; e++)
        if (entry_of(&committed, e->function)->digest != e->digest)
            snprintf(strchr(complaint, 0), sizeof(entry), " %.63s", e->function);
    if (complaint[start])
        return complaint;
    for (const entry *e = committed.entries; *e->function; e++) {
        if (!*entry_of(computed, e->function)->function) {
            snprintf(complaint, sizeof complaint, "no generator calls %.63s", e->function);
            return complaint;
        }
    }
    return NULL;
}
