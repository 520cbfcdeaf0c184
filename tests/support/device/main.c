/* Usage: kern-device-tests --device cpu|cuda[:N]|hip[:N] [SUITE...]
 *        kern-device-tests --device cpu|cuda[:N]|hip[:N] --list
 *        kern-device-tests --schedules
 *
 * By default it runs every suite that is meant for the device, and --list names those. It exits with 77 if
 * there is no such GPU. With CK_FORK=no in the environment it starts the runtime once, and not for each test.
 */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device.h"

enum { USAGE = 2, NO_GPU = 77 };
enum { MOST_SUITES = 256 };

int device_number = CPU;
const char *device_kind = "cpu";
kern_context *device;

const shape wrapping_shapes[] = {
    {1, 1, 70001}, {1, 3, 9001}, {1, 300, 64}, {1, 150, 131}, {1, 4200, 4}, {40, 3, 260},
    {5000, 3, 1},  {70, 256, 1}, {3, 4501, 1}, {2, 4300, 3},  {12, 40, 49},
};

kern_status create_gpu_context(int number, void *stream, kern_context **ctx)
{
    return strcmp(device_kind, "hip") == 0 ? kern_hip_context_create(number, stream, ctx)
                                           : kern_cuda_context_create(number, stream, ctx);
}

static kern_status create_context(void)
{
    const kern_cpu_options options = {.size = sizeof options, .threads = 3};
    return device_number == CPU ? kern_cpu_context_create(&options, &device)
                                : create_gpu_context(device_number, NULL, &device);
}

static void open_device(void)
{
    ASSERT_OK(create_context());
    align_device_copies(ANY_ALIGNMENT);
    use_new_sets(false);
    use_set(NULL);
}

void close_device(void)
{
    release_device_copies();
    release_observers();
    kern_context_destroy(device);
    device = NULL;
}

/* Creates and destroys a context, and returns the exit status that the outcome calls for. */
static int try_device(void)
{
    const kern_status status = create_context();
    if (status != KERN_OK)
        fprintf(stderr, "cannot test this device: %s\n", kern_last_error());
    kern_context_destroy(device);
    device = NULL;
    return status == KERN_UNSUPPORTED ? NO_GPU : status != KERN_OK;
}

/* If Check is going to fork, a child tries the device, since a GPU is of no use to the children of a process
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
    return on_gpu || suite->schedule != RUN_IF_NATIVE;
}

static bool read_device(const char *name)
{
    if (strcmp(name, "cpu") == 0)
        return true;
    device_number = 0;
    device_kind = name[0] == 'h' ? "hip" : "cuda";
    const size_t length = strlen(device_kind);
    if (strncmp(name, device_kind, length) != 0 || name[length] != ':')
        return strcmp(name, device_kind) == 0;
    const char *number = name + length + 1;
    char *end;
    device_number = (int)strtol(number, &end, 10);
    return end > number && *end == '\0' && device_number >= 0;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--schedules") == 0) {
        print_schedules();
        return 0;
    }
    if (argc < 3 || strcmp(argv[1], "--device") != 0 || !read_device(argv[2])) {
        fprintf(stderr, "usage: %s --device cpu|cuda[:N]|hip[:N] [--list | SUITE...]\n", argv[0]);
        return USAGE;
    }
    const char *defaults[MOST_SUITES];
    int default_count = 0;
    for (const named_suite *suite = first_suite(); suite; suite = suite->next) {
        if (default_count == MOST_SUITES)
            abort();
        if (runs_by_default(suite))
            defaults[default_count++] = suite->name;
    }
    if (argc == 4 && strcmp(argv[3], "--list") == 0) {
        for (int i = 0; i < default_count; i++)
            puts(defaults[i]);
        return 0;
    }

    const int status = probe_device();
    if (status != 0)
        return status;
    return run_suites(argc > 3 ? (const char *const *)argv + 3 : defaults,
                      argc > 3 ? argc - 3 : default_count, open_device, close_device);
}
