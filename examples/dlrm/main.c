/* A recommender that is trained, quantized and served on kern alone. This file is its command line. */
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"

static const char usage[] =
    "Usage: dlrm train DATA MODEL     learn from a click log's first 90%, and test on the rest\n"
    "         --dim N                 the tables' dimension (16)\n"
    "         --bottom N,...          the hidden widths before the interaction (32)\n"
    "         --top N,...             and after it (64)\n"
    "         --epochs N  --batch N  --rate X  --seed N   for Adagrad (2, 250, 0.03, 1)\n"
    "       dlrm quantize MODEL DATA OUT\n"
    "                                 calibrate on the log, and convert to int8 layers and quantized tables\n"
    "         --bits 8|4              of the tables (8)\n"
    "       dlrm serve MODEL DATA     score and time a model on the log's last 10%\n"
    "         --all                   on all of it instead\n"
    "         --batch N               rows in each request (1)\n"
    "         --predictions FILE      write each row's probability there\n"
    "       dlrm generate             print a log that can be learned\n"
    "         --rows N  --seed N      (100000, 1)\n\n"
    "  --device NAME           cpu, cuda[:N] or hip[:N]: for training, and serving a float model (cpu)\n"
    "  --threads N             on the CPU (one for each that it may use)\n"
    "  --profile               after training or serving, print kern's advice on how it was called\n"
    "  --trace FILE            write those calls there, for Perfetto\n\n"
    "DATA has tabs, commas or semicolons, and Criteo's 40 columns or a header such as label,I1,I2,C1,C2.\n"
    "I columns are numbers, and C columns are tokens, with | between several.\n";

/* Each option is a bit, so that a command can list the options that it takes. */
enum {
    OPTION_DIM = 1 << 0,
    OPTION_BOTTOM = 1 << 1,
    OPTION_TOP = 1 << 2,
    OPTION_EPOCHS = 1 << 3,
    OPTION_BATCH = 1 << 4,
    OPTION_RATE = 1 << 5,
    OPTION_SEED = 1 << 6,
    OPTION_BITS = 1 << 7,
    OPTION_ALL = 1 << 8,
    OPTION_PREDICTIONS = 1 << 9,
    OPTION_ROWS = 1 << 10,
    OPTION_DEVICE = 1 << 11,
    OPTION_THREADS = 1 << 12,
    OPTION_PROFILE = 1 << 13,
    OPTION_TRACE = 1 << 14,
    OPTION_HELP = 1 << 15,
};

static const struct option options[] = {{"dim", required_argument, NULL, OPTION_DIM},
                                        {"bottom", required_argument, NULL, OPTION_BOTTOM},
                                        {"top", required_argument, NULL, OPTION_TOP},
                                        {"epochs", required_argument, NULL, OPTION_EPOCHS},
                                        {"batch", required_argument, NULL, OPTION_BATCH},
                                        {"rate", required_argument, NULL, OPTION_RATE},
                                        {"seed", required_argument, NULL, OPTION_SEED},
                                        {"bits", required_argument, NULL, OPTION_BITS},
                                        {"all", no_argument, NULL, OPTION_ALL},
                                        {"predictions", required_argument, NULL, OPTION_PREDICTIONS},
                                        {"rows", required_argument, NULL, OPTION_ROWS},
                                        {"device", required_argument, NULL, OPTION_DEVICE},
                                        {"threads", required_argument, NULL, OPTION_THREADS},
                                        {"profile", no_argument, NULL, OPTION_PROFILE},
                                        {"trace", required_argument, NULL, OPTION_TRACE},
                                        {"help", no_argument, NULL, OPTION_HELP},
                                        {0}};

typedef struct command {
    const char *name;
    void (*run)(device *d, const command_line *r);
    int options; /* the bits of the options that the command takes, besides --help */
    int min_files, max_files, default_batch;
} command;

static const command commands[] = {
    {.name = "train",
     .run = train,
     .options = OPTION_DIM | OPTION_BOTTOM | OPTION_TOP | OPTION_EPOCHS | OPTION_BATCH | OPTION_RATE |
                OPTION_SEED | OPTION_DEVICE | OPTION_THREADS | OPTION_PROFILE | OPTION_TRACE,
     .min_files = 2,
     .max_files = 2,
     .default_batch = 250},
    {.name = "quantize",
     .run = quantize,
     .options = OPTION_BITS | OPTION_THREADS,
     .min_files = 2,
     .max_files = 3},
    {.name = "serve",
     .run = serve,
     .options = OPTION_ALL | OPTION_BATCH | OPTION_PREDICTIONS | OPTION_DEVICE | OPTION_THREADS |
                OPTION_PROFILE | OPTION_TRACE,
     .min_files = 2,
     .max_files = 2,
     .default_batch = 1},
    {.name = "generate", .run = generate, .options = OPTION_ROWS | OPTION_SEED},
};

/* Ends the program with a usage error unless the condition holds. */
__attribute__((format(printf, 2, 3))) static void require(bool condition, const char *format, ...)
{
    if (condition)
        return;
    va_list arguments;
    va_start(arguments, format);
    fputs("dlrm: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("; see dlrm --help\n", stderr);
    va_end(arguments);
    exit(2);
}

static int32_t whole_number(const char *name, long min, long max)
{
    char *end;
    const long n = strtol(optarg, &end, 10);
    require(end != optarg && !*end && n >= min && n <= max,
            "--%s must be a whole number from %ld to %ld, not '%s'", name, min, max, optarg);
    return (int32_t)n;
}

static void set_option(command_line *r, const struct option *o)
{
    char *end;
    switch (o->val) {
    case OPTION_DIM: r->shape.dim = whole_number(o->name, 1, DLRM_MAX_WIDTH); break;
    case OPTION_BOTTOM:
    case OPTION_TOP:
        require(parse_widths(optarg, o->val == OPTION_BOTTOM ? r->shape.bottom : r->shape.top),
                "--%s must be up to %d widths from 1 to %d, such as 512,256", o->name, DLRM_MAX_HIDDEN,
                DLRM_MAX_WIDTH);
        break;
    case OPTION_EPOCHS: r->epochs = whole_number(o->name, 1, INT32_MAX); break;
    case OPTION_BATCH: r->batch = whole_number(o->name, 1, INT32_MAX); break;
    case OPTION_SEED: r->seed = whole_number(o->name, 0, INT32_MAX); break;
    case OPTION_ROWS: r->rows = whole_number(o->name, 1, INT32_MAX); break;
    case OPTION_THREADS: r->threads = whole_number(o->name, 1, 1024); break;
    case OPTION_RATE:
        r->rate = strtod(optarg, &end);
        require(!*end && r->rate > 0 && isfinite(r->rate), "--rate must be a positive number, not '%s'",
                optarg);
        break;
    case OPTION_BITS:
        require(strcmp(optarg, "8") == 0 || strcmp(optarg, "4") == 0, "--bits must be 8 or 4");
        r->bits = *optarg - '0';
        break;
    case OPTION_ALL: r->all_rows = true; break;
    case OPTION_PREDICTIONS: r->predictions = optarg; break;
    case OPTION_PROFILE: r->profiles = true; break;
    case OPTION_TRACE: r->trace = optarg; break;
    case OPTION_DEVICE: r->device = optarg; break;
    default: fputs(usage, stdout); exit(EXIT_SUCCESS);
    }
}

static const command *find_command(const char *name)
{
    for (const command *c = commands; c < commands + sizeof commands / sizeof *commands; c++)
        if (strcmp(name, c->name) == 0)
            return c;
    const bool asked = strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0;
    fputs(usage, asked ? stdout : stderr);
    exit(asked ? EXIT_SUCCESS : 2);
}

static command_line parse_arguments(const command *c, int argc, char **argv)
{
    command_line r = {.device = "cpu",
                      .shape = {.dim = 16, .bottom = {32}, .top = {64}},
                      .batch = c->default_batch,
                      .epochs = 2,
                      .rows = 100000,
                      .seed = 1,
                      .rate = 0.03,
                      .bits = 8};
    optind = 2;
    for (int option, which = 0; (option = getopt_long(argc, argv, "", options, &which)) != -1;) {
        require(option != '?', "the options are wrong");
        require(option & (c->options | OPTION_HELP), "%s takes no --%s", c->name, options[which].name);
        set_option(&r, &options[which]);
    }
    r.files = argv + optind;
    r.file_count = argc - optind;
    require(r.file_count >= c->min_files && r.file_count <= c->max_files, "%s takes %d files, not %d",
            c->name, c->max_files, r.file_count);
    return r;
}

int main(int argc, char **argv)
{
    const command *c = find_command(argc > 1 ? argv[1] : "");
    const command_line r = parse_arguments(c, argc, argv);
    device d;
    require(device_open(&d, r.device, r.threads), "--device must be cpu, cuda[:N] or hip[:N], not '%s'",
            r.device);
    c->run(&d, &r);
    device_close(&d);
    if (fflush(stdout) != 0 || ferror(stdout))
        die("cannot write to standard output: %s", strerror(errno));
    return EXIT_SUCCESS;
}
