/* The means that end a run. Every case weighs alike, and each figure is against one named library. */
#include <math.h>
#include <string.h>

#include "harness.h"

enum { MOST_LIBRARIES = 16 };
static const double LOSS = 0.95; /* a case below this counts as lost */

static const char *library_of(const bench_peer *peer) { return peer->library ? peer->library : peer->name; }

/* kern's speed against the best of a library's peers in a case, or infinity if it has none there. */
static double lead_over(const bench_result *r, const char *library)
{
    double least = INFINITY;
    for (int i = 0; i < BENCH_PEERS; i++)
        if (r->c.peers[i].run && !r->c.peers[i].is_kern && strcmp(library_of(&r->c.peers[i]), library) == 0)
            least = fmin(least, r->peer_ns[i] / r->ns);
    return least;
}

/* A NULL `model` stands for all cases. */
static bool is_in_group(const bench_result *model, const bench_result *r)
{
    return !model || (strcmp(model->c.group, r->c.group) == 0 && strcmp(model->level, r->level) == 0);
}

static int find_libraries(const bench_result *results, int count, const char **libraries)
{
    int found = 0;
    for (const bench_result *r = results; r < results + count; r++) {
        for (const bench_peer *peer = r->c.peers; peer < r->c.peers + BENCH_PEERS; peer++) {
            bool is_new = peer->run && !peer->is_kern;
            for (int i = 0; is_new && i < found; i++)
                is_new = strcmp(libraries[i], library_of(peer)) != 0;
            if (is_new && found == MOST_LIBRARIES)
                bench_die("the peers come from over %d libraries", MOST_LIBRARIES);
            if (is_new)
                libraries[found++] = library_of(peer);
        }
    }
    return found;
}

static void print_against(const char *library, const bench_result *model, const bench_result *results,
                          int count)
{
    int cases = 0, losses = 0;
    double log_lead = 0, worst = INFINITY;
    for (const bench_result *r = results; r < results + count; r++) {
        const double lead = is_in_group(model, r) ? lead_over(r, library) : INFINITY;
        if (isinf(lead))
            continue;
        cases++;
        losses += lead < LOSS;
        log_lead += log(lead);
        worst = fmin(worst, lead);
    }
    if (cases > 0)
        printf("  %s %.2fx (worst %.2fx, %d of %d lost)", library, exp(log_lead / cases), worst, losses,
               cases);
}

static void print_group(const bench_result *model, const bench_result *results, int count)
{
    int cases = 0;
    double log_ceiling = 0;
    for (const bench_result *r = results; r < results + count; r++) {
        cases += is_in_group(model, r);
        log_ceiling += is_in_group(model, r) ? log(r->ceiling_ns / r->ns) : 0;
    }
    if (cases == 0)
        return;
    printf("%-36s %-5s %5d %6.0f%%", model ? model->c.group : "all cases", model ? model->level : "", cases,
           100 * exp(log_ceiling / cases));
    const char *libraries[MOST_LIBRARIES];
    for (int i = 0, found = find_libraries(results, count, libraries); i < found; i++)
        print_against(libraries[i], model, results, count);
    putchar('\n');
}

void bench_print_summary(const bench_result *results, int count)
{
    printf("\n%-36s %-5s %5s %7s  kern's speed against each library; a case under %.2fx is lost\n",
           "geometric means", "data", "cases", "ceiling", LOSS);
    for (int i = 0; i < count; i++) {
        int first = 0;
        while (!is_in_group(&results[first], &results[i]))
            first++;
        if (first == i)
            print_group(&results[i], results, count);
    }
    print_group(NULL, results, count);
}
