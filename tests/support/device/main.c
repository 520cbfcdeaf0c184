/* Usage: kern-device-tests --device cpu|cuda[:N] [SUITE...]
 *        kern-device-tests --device cpu|cuda[:N] --list
 *
 * By default it runs every suite that is meant for the device, and --list names those. It exits with 77 if
 * there is no such GPU. With CK_FORK=no in the environment it starts CUDA once, and not for each test. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device.h"

enum { USAGE = 2, NO_GPU = 77 };

int device_number = CPU;
kern_context *device;

const shape wrapping_shapes[] = {
    {1, 1, 70001}, {1, 3, 9001}, {1, 300, 64}, {1, 150, 131}, {1, 4200, 4}, {40, 3, 260},
    {5000, 3, 1},  {70, 256, 1}, {3, 4501, 1}, {2, 4300, 3},  {12, 40, 49},
};

static const named_suite suites[] = {
    {"memory", add_device_memory_tests},
    {"ranges", add_device_range_tests},
    {"quantize", add_device_quantize_tests},
    {"transpose", add_device_transpose_tests},
    {"rows", add_device_rows_tests},
    {"observer", add_device_observer_tests},
    {"forward", add_device_forward_tests},
    {"training", add_device_training_tests},
    {"bad_batches", add_device_bad_batch_tests},
    {"bad_gradients", add_bad_gradient_tests},
    {"sparse", add_sparse_tests},
    {"jagged", add_jagged_tests},
    {"jagged_product", add_jagged_product_tests},
    {"jagged_faults", add_jagged_fault_tests},
    {"columns", add_columns_tests},
    {"statistics", add_statistics_tests},
    {"layers", add_device_layer_tests},
    {"gemm", add_device_gemm_tests},
    {"large", add_large_tests},
#ifdef KERN_TEST_CUDA
    {"runtime", add_runtime_tests},
    {"cache", add_cache_tests},
    {"cache_sequences", add_cache_sequence_tests},
    {"cache_misuse", add_cache_misuse_tests},
    {"cache_streams", add_cache_stream_tests},
    {"large_cache", add_large_cache_tests},
    {"advisor", add_advisor_tests},
#endif
#ifdef KERN_TEST_EMULATOR
    {"emulator", add_emulator_tests},
    {"cache_allocations", add_cache_allocation_tests},
#endif
};

static kern_status create_context(void)
{
    const kern_cpu_options options = {.size = sizeof options, .threads = 3};
    return device_number == CPU ? kern_cpu_context_create(&options, &device)
                                : kern_cuda_context_create(device_number, NULL, &device);
}

static void open_device(void)
{
    ASSERT_OK(create_context());
    align_twins(ANY_ALIGNMENT);
}

void close_device(void)
{
    release_twins();
    release_observers();
    kern_context_destroy(device);
    device = NULL;
}

/* Returns an exit status. */
static int try_device(void)
{
    const kern_status status = create_context();
    if (status != KERN_OK)
        fprintf(stderr, "cannot test this device: %s\n", kern_last_error());
    kern_context_destroy(device);
    device = NULL;
    return status == KERN_UNSUPPORTED ? NO_GPU : status != KERN_OK;
}

/* If Check is going to fork, a child tries the device, since CUDA is of no use to the children of a process
 * that has started it. */
static int probe_device(void)
{
    const char *forks = getenv("CK_FORK");
    if (forks && strcmp(forks, "no") == 0)
        return try_device();
    const pid_t child = fork();
    if (child == 0)
        exit(try_device());
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

static bool runs_by_default(const named_suite *suite)
{
    const bool on_gpu = device_number != CPU && !EMULATED;
    return on_gpu || !strstr(suite->name, "large");
}

static bool read_device(const char *name)
{
    if (strcmp(name, "cpu") == 0)
        return true;
    device_number = 0;
    if (strncmp(name, "cuda:", 5) != 0)
        return strcmp(name, "cuda") == 0;
    char *end;
    device_number = (int)strtol(name + 5, &end, 10);
    return end > name + 5 && *end == '\0' && device_number >= 0;
}

int main(int argc, char **argv)
{
    if (argc < 3 || strcmp(argv[1], "--device") != 0 || !read_device(argv[2])) {
        fprintf(stderr, "usage: %s --device cpu|cuda[:N] [--list | SUITE...]\n", argv[0]);
        return USAGE;
    }
    const char *defaults[COUNT(suites)];
    int default_count = 0;
    for (int i = 0; i < COUNT(suites); i++)
        if (runs_by_default(&suites[i]))
            defaults[default_count++] = suites[i].name;
    if (argc == 4 && strcmp(argv[3], "--list") == 0) {
        for (int i = 0; i < default_count; i++)
            puts(defaults[i]);
        return 0;
    }

    const int status = probe_device();
    if (status != 0)
        return status;
    return run_suites(suites, COUNT(suites), argc > 3 ? (const char *const *)argv + 3 : defaults,
                      argc > 3 ? argc - 3 : default_count, open_device, close_device);
}
