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
    "  --device cpu|cuda[:N]   for training, and for serving a float model (cpu)\n"
    "  --threads N             on the CPU (one for each that it may use)\n"
    "  --profile               after training or serving, print kern's advice on how it was called\n"
    "  --trace FILE            write those calls there, for Perfetto\n\n"
    "DATA has tabs, commas or semicolons, and Criteo's 40 columns or a header such as label,I1,I2,C1,C2.\n"
    "I columns are numbers, and C columns are tokens, with | between several.\n";

static const struct option options[] = {{"dim", required_argument, NULL, 'D'},
                                        {"bottom", required_argument, NULL, 'B'},
                                        {"top", required_argument, NULL, 'T'},
                                        {"epochs", required_argument, NULL, 'e'},
                                        {"batch", required_argument, NULL, 'n'},
                                        {"rate", required_argument, NULL, 'l'},
                                        {"seed", required_argument, NULL, 's'},
                                        {"bits", required_argument, NULL, 'b'},
                                        {"all", no_argument, NULL, 'a'},
                                        {"predictions", required_argument, NULL, 'p'},
                                        {"rows", required_argument, NULL, 'r'},
                                        {"device", required_argument, NULL, 'd'},
                                        {"threads", required_argument, NULL, 't'},
                                        {"profile", no_argument, NULL, 'P'},
                                        {"trace", required_argument, NULL, 'C'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};

typedef struct command {
    const char *name;
    void (*run)(device *d, const request *r);
    const char *options; /* the letters of those that it takes */
    int fewest_files, files, batch;
} command;

static const command commands[] = {{"train", train, "DBTenlsdtPCh", 2, 2, 250},
                                   {"quantize", quantize, "bth", 2, 3, 0},
                                   {"serve", serve, "anpdtPCh", 2, 2, 1},
                                   {"generate", generate, "rsh", 0, 0, 0}};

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

static int32_t whole_number(const char *name, long least, long most)
{
    char *end;
    const long n = strtol(optarg, &end, 10);
    require(end != optarg && !*end && n >= least && n <= most,
            "--%s must be a whole number from %ld to %ld, not '%s'", name, least, most, optarg);
    return (int32_t)n;
}

static void set_option(request *r, const struct option *o)
{
    char *end;
    switch (o->val) {
    case 'D': r->shape.dim = whole_number(o->name, 1, DLRM_MAX_WIDTH); break;
    case 'B':
    case 'T':
        require(parse_widths(optarg, o->val == 'B' ? r->shape.bottom : r->shape.top),
                "--%s must be up to %d widths from 1 to %d, such as 512,256", o->name, DLRM_MAX_HIDDEN,
                DLRM_MAX_WIDTH);
        break;
    case 'e': r->epochs = whole_number(o->name, 1, INT32_MAX); break;
    case 'n': r->batch = whole_number(o->name, 1, INT32_MAX); break;
    case 's': r->seed = whole_number(o->name, 0, INT32_MAX); break;
    case 'r': r->rows = whole_number(o->name, 1, INT32_MAX); break;
    case 't': r->threads = whole_number(o->name, 1, 1024); break;
    case 'l':
        r->rate = strtod(optarg, &end);
        require(!*end && r->rate > 0 && isfinite(r->rate), "--rate must be a positive number, not '%s'",
                optarg);
        break;
    case 'b':
        require(strcmp(optarg, "8") == 0 || strcmp(optarg, "4") == 0, "--bits must be 8 or 4");
        r->bits = *optarg - '0';
        break;
    case 'a': r->all_rows = true; break;
    case 'p': r->predictions = optarg; break;
    case 'P': r->profiles = true; break;
    case 'C': r->trace = optarg; break;
    case 'd': r->device = optarg; break;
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

static request parse_arguments(const command *c, int argc, char **argv)
{
    request r = {.device = "cpu",
                 .shape = {.dim = 16, .bottom = {32}, .top = {64}},
                 .batch = c->batch,
                 .epochs = 2,
                 .rows = 100000,
                 .seed = 1,
                 .rate = 0.03,
                 .bits = 8};
    optind = 2;
    for (int letter, which = 0; (letter = getopt_long(argc, argv, "", options, &which)) != -1;) {
        require(letter != '?', "the options are wrong");
        require(strchr(c->options, letter), "%s takes no --%s", c->name, options[which].name);
        set_option(&r, &options[which]);
    }
    r.files = argv + optind;
    r.file_count = argc - optind;
    require(r.file_count >= c->fewest_files && r.file_count <= c->files, "%s takes %d files, not %d", c->name,
            c->files, r.file_count);
    return r;
}

int main(int argc, char **argv)
{
    const command *c = find_command(argc > 1 ? argv[1] : "");
    const request r = parse_arguments(c, argc, argv);
    device d;
    require(device_open(&d, r.device, r.threads), "--device must be cpu, cuda or cuda:N, not '%s'", r.device);
    c->run(&d, &r);
    device_close(&d);
    if (fflush(stdout) != 0 || ferror(stdout))
        die("cannot write to standard output: %s", strerror(errno));
    return EXIT_SUCCESS;
}
