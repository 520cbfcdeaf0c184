/* Every build must give the committed digests, on every tier and number of threads. So all builds agree.
 *
 * After a change to the generators, or one that is meant to change results, write the file anew:
 *     KERN_WRITE_DIGESTS=1 build/tests/kern-tests digests */
#include <glob.h>
#include <stdio.h>

#include "generators.h"
#include "tests/support/support.h"

#define DIGEST_FILE "tests/fixtures/digests.txt"

enum { MOST_FUNCTIONS = 128 };

typedef struct entry {
    char function[64];
    uint64_t digest;
} entry;

/* A list ends at the first entry without a name. Returns that entry if the function is not in the list. */
static entry *entry_of(entry *list, const char *function)
{
    while (*list->function && strcmp(list->function, function) != 0)
        list++;
    return list;
}

static entry computed[MOST_FUNCTIONS], committed[MOST_FUNCTIONS];

static void record(const char *function, uint64_t digest)
{
    entry *e = entry_of(computed, function);
    if (!*e->function)
        snprintf(e->function, sizeof e->function, "%s", function);
    e->digest = 3 * e->digest + digest;
}

static void read_digests(void)
{
    FILE *file = fopen(DIGEST_FILE, "r");
    ck_assert_msg(file, "cannot read " DIGEST_FILE);
    entry *e = committed;
    while (e < committed + MOST_FUNCTIONS - 1 &&
           fscanf(file, "%" SCNx64 " %63s", &e->digest, e->function) == 2)
        e++;
    fclose(file);
}

static void write_digests(void)
{
    FILE *file = fopen(DIGEST_FILE, "w");
    ck_assert_msg(file, "cannot write " DIGEST_FILE);
    for (const entry *e = computed; *e->function; e++)
        fprintf(file, "%016" PRIx64 " %s\n", e->digest, e->function);
    ck_assert_int_eq(fclose(file), 0);
}

static void run_all_generators(int context_kind)
{
    const run_options run = {
        .ctx = use_context_kind(context_kind), .skew = 21 * context_kind, .record = record};
    for (int i = 0; generator_at(i); i++)
        for (int round = 0; round < generator_at(i)->rounds; round++)
            run_round(generator_at(i), round, run);
}

static void compare_digests(void)
{
    char differing[MOST_FUNCTIONS * sizeof(entry)] = "";
    read_digests();
    for (const entry *e = computed; *e->function; e++)
        if (entry_of(committed, e->function)->digest != e->digest)
            snprintf(strchr(differing, 0), sizeof(entry), " %.63s", e->function);
    ck_assert_msg(!*differing, "these differ from " DIGEST_FILE ":%s", differing);
    for (const entry *e = committed; *e->function; e++)
        ck_assert_msg(*entry_of(computed, e->function)->function, "no generator calls %s", e->function);
}

START_TEST(results_have_the_committed_bits)
{
    /* The tier is chosen at the first call, so the last context kind can still do without dot products. */
    if (_i == CONTEXT_KINDS - 1) {
        char tier[32];
        snprintf(tier, sizeof tier, "%s-nodot", getenv("KERN_ISA") ? getenv("KERN_ISA") : "avx512");
        setenv("KERN_ISA", tier, 1);
    }
    run_all_generators(_i);
    if (_i == 0 && getenv("KERN_WRITE_DIGESTS"))
        write_digests();
    compare_digests();
}
END_TEST

static bool needs_no_digest(const char *function)
{
    static const char *const prefixes[] = {
        "kern_gemm",                                    /* another library's bits */
        "kern_cache_",       "kern_table_set_prefetch", /* not on the CPU */
        "kern_alloc",        "kern_context_",
        "kern_cpu_context_", "kern_cuda_context_", /* no results */
        "kern_synchronize",  "kern_log_",
        "kern_report_",      "kern_weights_describe",
        "kern_weights_size", "kern_weights_import_size"};
    for (int i = 0; i < COUNT(prefixes); i++)
        if (strncmp(function, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

START_TEST(every_public_operation_has_a_digest)
{
    glob_t headers;
    int found = 0;
    read_digests();
    ck_assert_int_eq(glob("include/kern/*.h", 0, NULL, &headers), 0);
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        FILE *header = fopen(headers.gl_pathv[i], "r");
        ck_assert_ptr_nonnull(header);
        for (char word[256], function[64]; fscanf(header, "%255s", word) == 1;) {
            if (strcmp(word, "KERN_API") != 0 || fscanf(header, " kern_status %63[a-z0-9_]", function) != 1)
                continue;
            const bool has_digest = *entry_of(committed, function)->function;
            ck_assert_msg(has_digest || needs_no_digest(function), "%s needs a generator and a digest",
                          function);
            found += has_digest;
        }
        fclose(header);
    }
    globfree(&headers);
    ck_assert_msg(found == entry_of(committed, "") - committed, "the headers declare only %d of them", found);
}
END_TEST

SUITE(digests, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, results_have_the_committed_bits, 0, CONTEXT_KINDS);
    tcase_add_test(tests, every_public_operation_has_a_digest);
}
