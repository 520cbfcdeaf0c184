/* Usage: kern-tests --isa        names the tier that this program would test
 *        kern-tests SUITE...     runs those suites */
#include <stdio.h>

#include "support.h"

static const named_suite suites[] = {
    {"context", add_context_tests},
    {"cpu_quota", add_cpu_quota_tests},
    {"held_memory", add_held_memory_tests},
    {"arguments", add_argument_tests},
    {"min_max", add_min_max_tests},
    {"choose", add_choose_tests},
    {"quantize", add_quantize_tests},
    {"dynamic", add_dynamic_tests},
    {"requantize", add_requantize_tests},
    {"convert", add_convert_tests},
    {"transpose", add_transpose_tests},
    {"linear", add_linear_tests},
    {"linear_arguments", add_linear_argument_tests},
    {"rows", add_rows_tests},
    {"row_search", add_row_search_tests},
    {"observer", add_observer_tests},
    {"saved_observer", add_saved_observer_tests},
    {"embedding", add_embedding_tests},
    {"bad_batches", add_bad_batch_tests},
    {"training", add_training_tests},
    {"gradients", add_gradient_tests},
    {"weight_rounding", add_weight_rounding_tests},
    {"embedding_arguments", add_embedding_argument_tests},
    {"embedding_scratch", add_embedding_scratch_tests},
    {"sparse", add_sparse_cpu_tests},
    {"sparse_arguments", add_sparse_argument_tests},
    {"sparse_scratch", add_sparse_scratch_tests},
    {"huge_sparse", add_huge_sparse_tests},
    {"layers", add_layer_tests},
    {"layer_arguments", add_layer_argument_tests},
    {"digests", add_digest_tests},
    {"allocations", add_allocation_tests},
    {"threads", add_thread_tests},
    {"float_modes", add_float_mode_tests},
    {"openblas", add_openblas_tests},
    {"huge", add_huge_tests},
    {"huge_totals", add_huge_total_tests},
    {"quantize_model", add_quantize_model_tests},
    {"dlrm_steps", add_dlrm_step_tests},
    {"log", add_log_tests},
    {"patterns", add_pattern_tests},
    {"report", add_report_tests},
};

static void clean_up(void)
{
    release_guarded();
    release_observers();
    release_setups();
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--isa") == 0) {
        puts(kern_cpu_isa());
        return 0;
    }
    return run_suites(suites, COUNT(suites), (const char *const *)argv + 1, argc - 1, NULL, clean_up);
}
