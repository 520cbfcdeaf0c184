/* The table and the JSON. */
#include <string.h>

#include "bench/harness/gpu/gpu.h"

enum { JSON_VERSION = 1 };

static const char *cpu_name(void)
{
    static char name[256] = "unknown";
    char line[512];
    FILE *info = fopen("/proc/cpuinfo", "r");
    while (info && fgets(line, sizeof line, info))
        if (sscanf(line, "model name : %255[^\n]", name) == 1 ||
            sscanf(line, "CPU part : %255[^\n]", name) == 1)
            break;
    if (info)
        fclose(info);
    return name;
}

static void print_cpu(const bench_setup *setup)
{
    printf("kern %s on %s (%s, %s), %d thread%s\n", kern_version(), setup->device, cpu_name(), kern_cpu_isa(),
           setup->threads, setup->threads == 1 ? "" : "s");
    printf("OpenBLAS: %s\n", setup->openblas);
    printf("FBGEMM:   %s\n",
           setup->fbgemm ? setup->fbgemm : "absent; `make bench PEERS=1` adds it on x86-64");
}

static void print_gpu(const bench_setup *setup)
{
    printf("kern %s on %s (%s)\n", kern_version(), setup->device, setup->gpu->name);
    printf("Ceiling: a copy on the card, which reads and writes %.0f GB/s in all\n", setup->copy_bandwidth);
    puts("Each case's output is compared with the CPU's before the case is timed.");
}

void bench_print_left_out(bench_left_out left_out)
{
    if (left_out.too_large + left_out.not_in_sample == 0)
        return;
    printf(
        "\nThis quick run leaves out %d cases that need over %d GB, and %d more by sampling: of each group\n"
        "it takes %d cases in DRAM and %d at each other level. `make bench FULL=1` or `kern-bench --all`\n"
        "runs every case, and --filter runs all that it matches.\n",
        left_out.too_large, BENCH_QUICK_MOST_GB, left_out.not_in_sample, BENCH_QUICK_CASES_IN_DRAM,
        BENCH_QUICK_CASES_IN_CACHE);
}

void bench_print_heading(const bench_setup *setup)
{
    (setup->gpu ? print_gpu : print_cpu)(setup);
    printf("Logs:     %s\n",
           setup->logs_folder ? setup->logs_folder : "none to replay; --logs names a folder of them");
    if (setup->smoke)
        puts("This is a smoke run: its times mean nothing.");
    bench_print_left_out(setup->left_out);
    printf("\n%-7s %-54s %-5s %9s %6s %7s  kern's speed against\n", "", "case", "data", "time", "G/s",
           "ceiling");
    fflush(stdout);
}

void bench_print_result(const bench_result *r, int number, int total)
{
    char path[160];
    snprintf(path, sizeof path, "%s/%s", r->c.family, r->c.name);
    double unit = r->ns < 1e3 ? 1 : r->ns < 1e6 ? 1e3 : 1e6;
    printf("%3d/%-3d %-54s %-5s %6.1f %s %6.1f %6.0f%%", number, total, path, r->level, r->ns / unit,
           unit == 1     ? "ns"
           : unit == 1e3 ? "us"
                         : "ms",
           (double)(r->c.operations ? r->c.operations : r->c.read_bytes + r->c.written_bytes) / r->ns,
           100 * r->ceiling_ns / r->ns);
    for (int i = 0; i < BENCH_PEERS; i++)
        if (r->c.peers[i].run)
            printf("  %s %.2fx", r->c.peers[i].name, r->peer_ns[i] / r->ns);
    putchar('\n');
    fflush(stdout);
}

/* Writes `before`, then a member whose value is text. */
static void write_text(FILE *file, const char *before, const char *key, const char *text)
{
    fprintf(file, "%s\"%s\": \"", before, key);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c == '"' || *c == '\\' || *c < ' ' || *c > '~')
            fprintf(file, "\\u%04x", *c);
        else
            fputc(*c, file);
    }
    fputc('"', file);
}

static void write_result(FILE *file, const bench_setup *setup, const bench_result *r)
{
    write_text(file, "\n  {", "family", r->c.family);
    write_text(file, ", ", "case", r->c.name);
    write_text(file, ", ", "group", r->c.group);
    write_text(file, ", ", "level", r->level);
    write_text(file, ", ", "device", setup->device);
    fprintf(file, ", \"threads\": %d, \"bytes\": %lld", setup->threads,
            (long long)r->c.read_bytes + r->c.written_bytes);
    if (r->c.operations)
        fprintf(file, ", \"operations\": %lld", (long long)r->c.operations);
    if (r->spread > 0)
        fprintf(file, ", \"spread\": %.4f", r->spread);
    fprintf(file, ", \"ns\": %.2f, \"ceiling_ns\": %.2f, \"peers\": {", r->ns, r->ceiling_ns);
    for (int i = 0, written = 0; i < BENCH_PEERS; i++)
        if (r->c.peers[i].run)
            fprintf(file, "%s\"%s\": %.2f", written++ ? ", " : "", r->c.peers[i].name, r->peer_ns[i]);
    fputs("}}", file);
}

static void write_machine(FILE *file, const bench_setup *setup)
{
    write_text(file, "{", "cpu", cpu_name());
    write_text(file, ", ", "isa", kern_cpu_isa());
    write_text(file, ", ", "kern", kern_version());
    if (setup->gpu) {
        write_text(file, ", ", "gpu", setup->gpu->name);
        fprintf(file, ", \"copy_gb_per_s\": %g", setup->copy_bandwidth);
    }
    fputs(", \"peers\": {", file);
    if (setup->openblas)
        write_text(file, "", "openblas", setup->openblas);
    if (setup->fbgemm)
        write_text(file, ", ", "fbgemm", setup->fbgemm);
    fputs("}}", file);
}

void bench_write_json(FILE *file, const bench_setup *setup, const bench_result *results, int count)
{
    fprintf(file, "{\"version\": %d, \"smoke\": %s,\n \"machine\": ", JSON_VERSION,
            setup->smoke ? "true" : "false");
    write_machine(file, setup);
    fputs(",\n \"results\": [", file);
    for (int i = 0; i < count; i++) {
        fputs(i > 0 ? "," : "", file);
        write_result(file, setup, &results[i]);
    }
    fputs("\n]}\n", file);
}
