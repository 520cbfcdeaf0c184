/* kern-bench: the command line, and the run of all cases. */
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "bench/harness/gpu/gpu.h"
#include "examples/common/draft.h"

static const char usage[] =
    "Usage: kern-bench [OPTION]...\n"
    "Times kern beside its peers and the machine's ceiling. With no options this is a quick run.\n\n"
    "  --all           every case, which takes several times as long and up to 9 GB of memory\n"
    "  --quick         a sample of each group of cases, in 4 GB; also narrows --filter and --list\n"
    "  --filter GLOB   all the cases whose family/case matches, such as 'quantize/*'\n"
    "  --device NAME   cpu (the default), cuda[:N] or hip[:N]\n"
    "  --threads N     CPU threads for kern and for its peers (default 1)\n"
    "  --logs FOLDER   also replay the ids of the click logs there, whose names end in .tsv\n"
    "  --json FILE     also write the results there\n"
    "  --smoke         a few tiny cases with one sample each, only to see that they run\n"
    "  --list          name the cases and stop\n"
    "  --calls         name the functions of kern that each case times, and stop; needs no GPU\n"
    "  --help          show this\n\n"
    "KERN_ISA=avx2 in the environment holds kern, FBGEMM and oneDNN to AVX2.\n";

void bench_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("kern-bench: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static int32_t parse_number(const char *what, const char *text, long least)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > INT32_MAX)
        bench_die("%s must be a whole number of at least %ld, not '%s'", what, least, text);
    return (int32_t)number;
}

/* For the CPU, the card has no `create_context`. */
static bench_card parse_device(const char *name)
{
    static const struct {
        const char *name;
        bench_context_creator *create_context;
    } vendors[] = {{"cuda", kern_cuda_context_create}, {"hip", kern_hip_context_create}};
    if (strcmp(name, "cpu") == 0)
        return (bench_card){0};
    const size_t length = strcspn(name, ":");
    for (size_t i = 0; i < sizeof vendors / sizeof *vendors; i++)
        if (length == strlen(vendors[i].name) && strncmp(name, vendors[i].name, length) == 0)
            return (bench_card){
                .create_context = vendors[i].create_context,
                .index = name[length] ? parse_number("the N of --device", name + length + 1, 0) : 0};
    bench_die("--device must be cpu, cuda[:N] or hip[:N], not '%s'", name);
}

static kern_context *open_device(bench_card card, bench_setup *setup)
{
    kern_context *ctx = NULL;
    if (!card.create_context) {
        bench_check(kern_cpu_context_create(
            &(kern_cpu_options){.size = sizeof(kern_cpu_options), .threads = setup->threads}, &ctx));
    } else {
        bench_check(card.create_context(card.index, NULL, &ctx));
        setup->gpu = bench_open_gpu(ctx, card);
        setup->copy_bandwidth = bench_copy_bandwidth(ctx, setup->gpu);
    }
    return ctx;
}

static bench_result time_case(kern_context *ctx, const bench_setup *setup, bench_case *c)
{
    bench_provide_data(ctx, c);
    const bench_result result =
        setup->gpu ? bench_measure_on_gpu(c, setup) : bench_measure(c, setup->threads);
    if (c->finish)
        c->finish(&c->args);
    return result;
}

static void write_json(const char *path, const bench_setup *setup, const bench_result *results, int count)
{
    FILE *json = draft_open(path);
    bench_write_json(json, setup, results, count);
    draft_finish(json, path);
}

static void run_cases(bench_card card, bench_setup *setup, bench_case *cases, int count,
                      const char *json_path)
{
    static bench_result results[BENCH_MAX_CASES];
    if (card.create_context)
        bench_start_reference(cases, count);
    kern_context *ctx = open_device(card, setup);
    if (json_path)
        check_output(json_path);
    /* A run on a GPU that is cut off leaves its results so far. A pipe or a device gets only the final ones.
     */
    const bool saves_progress = json_path && setup->gpu && is_replaced_whole(json_path);

    bench_print_heading(setup);
    int timed = 0;
    for (int i = 0; i < count; i++) {
        if (setup->gpu && !bench_equals_reference(ctx, &cases[i]))
            continue;
        results[timed++] = time_case(ctx, setup, &cases[i]);
        if (saves_progress)
            write_json(json_path, setup, results, timed);
        bench_print_result(&results[timed - 1], i + 1, count);
    }
    bench_release_data(ctx);
    bench_print_summary(results, timed);
    bench_print_left_out(setup->left_out);
    kern_context_destroy(ctx);
    if (setup->gpu) {
        bench_end_reference();
        setup->gpu->close();
    }

    if (json_path)
        write_json(json_path, setup, results, timed);
    if (timed < count)
        bench_die("%d of %d cases differ from the CPU's, and were not timed", count - timed, count);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"filter", required_argument, NULL, 'f'},  {"device", required_argument, NULL, 'd'},
        {"threads", required_argument, NULL, 't'}, {"json", required_argument, NULL, 'j'},
        {"logs", required_argument, NULL, 'g'},    {"smoke", no_argument, NULL, 's'},
        {"list", no_argument, NULL, 'l'},          {"calls", no_argument, NULL, 'c'},
        {"all", no_argument, NULL, 'a'},           {"quick", no_argument, NULL, 'q'},
        {"help", no_argument, NULL, 'h'},          {0}};
    bench_setup setup = {.device = "cpu", .threads = 1};
    const char *filter = NULL, *json_path = NULL;
    bool list = false, calls = false, all = false, quick = false;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'f': filter = optarg; break;
        case 'd': setup.device = optarg; break;
        case 't': setup.threads = parse_number("--threads", optarg, 1); break;
        case 'j': json_path = optarg; break;
        case 'g': setup.logs_folder = optarg; break;
        case 's': setup.smoke = true; break;
        case 'l': list = true; break;
        case 'c': calls = true; break;
        case 'a': all = true; break;
        case 'q': quick = true; break;
        case 'h': fputs(usage, stdout); return EXIT_SUCCESS;
        default: bench_die("see --help");
        }
    }
    if (optind < argc)
        bench_die("unexpected argument '%s'; see --help", argv[optind]);
    if (all && quick)
        bench_die("--all and --quick exclude each other");

    const bench_card card = parse_device(setup.device);
    if (!card.create_context) {
        setup.openblas = bench_start_openblas();
        setup.fbgemm = list || calls ? NULL : bench_load_fbgemm(setup.threads);
    } else if (setup.threads > 1) {
        bench_die("--threads is only for --device cpu");
    }
    int count;
    bench_case *cases = bench_select(&(bench_selection){.filter = filter ? filter : "*",
                                                        .on_gpu = card.create_context != NULL,
                                                        .tiny = setup.smoke || calls,
                                                        .one_a_group = setup.smoke,
                                                        .logs_folder = setup.logs_folder},
                                     &count);
    /* A GPU and a smoke run have selections of their own. */
    const bool names_its_cases = all || filter || list || calls || setup.smoke || card.create_context;
    if (quick || !names_its_cases)
        setup.left_out = bench_keep_quick_cases(cases, &count);
    for (int i = 0; list && i < count; i++)
        printf("%s/%s\n", cases[i].family, cases[i].name);
    if (calls)
        bench_list_calls(cases, count);
    else if (!list)
        run_cases(card, &setup, cases, count, json_path);
    return EXIT_SUCCESS;
}
