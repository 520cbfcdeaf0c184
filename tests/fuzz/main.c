/* Usage: KERN_FUZZ=TARGET kern-fuzz [libFuzzer's arguments] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "tests/support/float_mode.h"

void expect(bool condition, const char *text)
{
    if (condition)
        return;
    fprintf(stderr, "expected %s (last error: %s)\n", text, kern_last_error());
    abort();
}

unsigned mode_of(uint8_t byte)
{
    if (byte < 128)
        return USUAL;
    return USUAL | (byte & 1 ? UP : 0) | (byte & 2 ? DOWN : 0) | (byte & 4 ? FLUSH_RESULTS : 0) |
           (byte & 8 ? FLUSH_INPUTS : 0);
}

static fuzz_target *target_named(const char *name)
{
    static const struct {
        const char *name;
        fuzz_target *run;
    } targets[] = {{"arguments", fuzz_arguments},     {"observer", fuzz_observer}, {"weights", fuzz_weights},
                   {"safetensors", fuzz_safetensors}, {"log", fuzz_log},           {"model", fuzz_model}};
    for (size_t i = 0; name && i < sizeof targets / sizeof *targets; i++)
        if (strcmp(name, targets[i].name) == 0)
            return targets[i].run;
    fputs("KERN_FUZZ must name a target; tests/fuzz/run lists them\n", stderr);
    exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static fuzz_target *target;
    target = target ? target : target_named(getenv("KERN_FUZZ"));
    target(data, bytes);
    return 0;
}
