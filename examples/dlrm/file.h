/* The model file. docs/examples.md gives its format. */
#ifndef DLRM_FILE_H
#define DLRM_FILE_H

#include "../safetensors/safetensors.h"
#include "schema.h"

typedef struct recommender {
    schema schema;
    dlrm model;
    bool holds_samples;           /* true only for a float model of format version 1 */
    dlrm_batch calibration, test; /* samples to calibrate on, and to score the quantized model */
} recommender;

/* Ends the program if `path` holds anything but a model that a new model of `bits` may replace. Only training
 * may replace float weights. */
writer *recommender_writer(const char *path, int bits);

/* Writes and finishes the file, which holds no samples. */
void recommender_save(recommender *r, writer *out);

/* Maps and checks a file. The result points into `mapping`, which the caller closes after its last use. */
recommender recommender_open(device *d, const char *path, safetensors *mapping);

/* Reads widths such as "512,256" or "", and returns false if they are anything else. */
bool parse_widths(const char *text, int64_t widths[DLRM_MAX_HIDDEN + 1]);

#endif
