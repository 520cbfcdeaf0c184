/* The program's commands, each in a file of its name. */
#ifndef DLRM_COMMANDS_H
#define DLRM_COMMANDS_H

#include "../common/draft.h"
#include "file.h"

/* The parsed arguments, with defaults for those that were left out. */
typedef struct command_line {
    char **files;
    int file_count;
    const char *device;
    int32_t threads;
    dlrm_shape shape; /* only `dim`, `bottom` and `top` are set */
    int64_t batch, epochs, rows, seed;
    double rate;
    int bits;
    bool all_rows, profiles;
    const char *predictions, *trace;
} command_line;

void generate(device *d, const command_line *r);
void train(device *d, const command_line *r);
void quantize(device *d, const command_line *r);
void serve(device *d, const command_line *r);

/* Starts a log of the device's calls if --profile or --trace was given, and returns NULL otherwise. */
kern_log *profile_begin(device *d, const command_line *r);

/* Saves the trace and prints the advice. Call it before the tables are unmapped: the advisor asks about their
 * pages. */
void profile_end(device *d, const command_line *r, kern_log *calls);

#endif
