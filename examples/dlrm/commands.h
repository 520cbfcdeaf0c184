/* The program's commands, each in a file of its name. */
#ifndef DLRM_COMMANDS_H
#define DLRM_COMMANDS_H

#include "../common/draft.h"
#include "file.h"

/* The command line, with defaults for what it leaves out. */
typedef struct request {
    char **files;
    int file_count;
    const char *device;
    int32_t threads;
    dlrm_shape shape; /* its dimension and widths */
    int64_t batch, epochs, rows, seed;
    double rate;
    int bits;
    bool all_rows, profiles;
    const char *predictions, *trace;
} request;

void generate(device *d, const request *r);
void train(device *d, const request *r);
void quantize(device *d, const request *r);
void serve(device *d, const request *r);

/* A log of the device's calls, or NULL unless the request is to profile or trace. */
kern_log *profile_begin(device *d, const request *r);

/* The advisor asks about the tables' pages, so this comes before they are unmapped. */
void profile_end(device *d, const request *r, kern_log *calls);

#endif
