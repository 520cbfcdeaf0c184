/* Every build must give the committed digests, on every tier and number of threads. So all builds agree.
 *
 * After a change to the generators, or one that is meant to change results, write the file anew:
 *     KERN_WRITE_DIGESTS=1 build/tests/kern-tests digests */
#include <glob.h>
#include <stdio.h>

#include "digests.h"
#include "tests/support/support.h"

START_TEST(results_have_the_committed_bits)
{
    /* The tier is chosen at the first call, so the last context kind can still do without dot products. */
    if (_i == CONTEXT_KINDS - 1) {
        char tier[32];
        snprintf(tier, sizeof tier, "%s-nodot", getenv("KERN_ISA") ? getenv("KERN_ISA") : "avx512");
        setenv("KERN_ISA", tier, 1);
    }
    digest_list *computed = compute_digests(use_context_kind(_i), 21 * _i);
    if (_i == 0 && getenv("KERN_WRITE_DIGESTS"))
        ck_assert_msg(write_digests(computed), "cannot write " DIGEST_FILE);
    const char *complaint = compare_digests(computed);
    ck_assert_msg(!complaint, "%s", complaint);
}
END_TEST

static bool needs_no_digest(const char *function)
{
    static const char *const prefixes[] = {
        "kern_gemm",                                    /* another library's bits */
        "kern_cache_",       "kern_table_set_prefetch", /* not on the CPU */
        "kern_alloc",        "kern_context_",
        "kern_cpu_context_", "kern_cuda_context_",
        "kern_hip_context_", /* no results */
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
    static digest_list committed;
    ck_assert_msg(read_digests(&committed), "cannot read " DIGEST_FILE);
    ck_assert_int_eq(glob("include/kern/*.h", 0, NULL, &headers), 0);
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        FILE *header = fopen(headers.gl_pathv[i], "r");
        ck_assert_ptr_nonnull(header);
        for (char word[256], function[64]; fscanf(header, "%255s", word) == 1;) {
            if (strcmp(word, "KERN_API") != 0 || fscanf(header, " kern_status %63[a-z0-9_]", function) != 1)
                continue;
            const bool has_digest = *entry_of(&committed, function)->function;
            ck_assert_msg(has_digest || needs_no_digest(function), "%s needs a generator and a digest",
                          function);
            found += has_digest;
        }
        fclose(header);
    }
    globfree(&headers);
    ck_assert_msg(found == entry_of(&committed, "") - committed.entries,
                  "the headers declare only %d of them", found);
}
END_TEST

SUITE(digests, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, results_have_the_committed_bits, 0, CONTEXT_KINDS);
    tcase_add_test(tests, every_public_operation_has_a_digest);
}
