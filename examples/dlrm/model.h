/* A DLRM. The bottom layers turn a sample's numbers into a vector, and each table turns a bag of its tokens
 * into another. The top layers turn those vectors' dot products into the logit of a click.
 *
 * Arrays are on the model's device, and last until the device is closed. */
#ifndef DLRM_MODEL_H
#define DLRM_MODEL_H

#include "device.h"

enum { DLRM_MAX_HIDDEN = 7, DLRM_MAX_LAYERS = 2 * (DLRM_MAX_HIDDEN + 1), DLRM_MAX_WIDTH = 32768 };

typedef struct dlrm_shape {
    int64_t numbers, tables, dim;
    int64_t bottom[DLRM_MAX_HIDDEN + 1], top[DLRM_MAX_HIDDEN + 1]; /* the hidden widths, ending with 0 */
} dlrm_shape;

typedef struct dlrm_layer {
    int64_t inputs, outputs;
    kern_activation activation;
    bool hidden;   /* not the last of the bottom layers, nor of the top layers */
    void *weights; /* a row of F32 for each output, or of I8 if there are `scales` */
    float *bias, *scales;
    float *output_scale;  /* if not NULL, the output is U8 codes of this one scale */
    kern_weights *packed; /* for serving; NULL if the device cannot pack the weights */
} dlrm_layer;

typedef struct dlrm {
    device *device;
    dlrm_shape shape;
    int bits; /* of the tables: 32, or 8 or 4 in a quantized model */
    kern_table *tables;
    const kern_table_set *set; /* of those tables, as they were at the last dlrm_check_tables() */
    int bottom_layers, layer_count;
    dlrm_layer layers[DLRM_MAX_LAYERS]; /* the bottom layers, then the top layers */
} dlrm;

typedef struct dlrm_batch {
    int64_t count, index_count;
    float *numbers, *labels;    /* sample by sample */
    int64_t *indices, *offsets; /* table by table, as in kern_bags */
} dlrm_batch;

/* The matrices that a batch passes through, or their gradients. */
typedef struct dlrm_values {
    kern_rows in[DLRM_MAX_LAYERS], out[DLRM_MAX_LAYERS];
    kern_rows vectors; /* the bottom layers' output, and beside it `pooled` */
    kern_rows pooled;
} dlrm_values;

/* ---- model.c ---- */

/* Lays out a model's layers and tables. The caller supplies their arrays, and each table's `count` of rows.
 */
dlrm dlrm_outline(device *d, const dlrm_shape *shape, int bits);

/* Must follow each change to the tables' descriptions, before the model is run. */
void dlrm_check_tables(dlrm *m);

/* Readies the layers for serving; the model can no longer be trained. dlrm_unpack() frees the packed weights.
 */
void dlrm_pack(dlrm *m);
void dlrm_unpack(dlrm *m);

/* Allocates the matrices for batches of up to `capacity` samples. */
dlrm_values dlrm_values_create(const dlrm *m, int64_t capacity);
void dlrm_values_resize(dlrm_values *v, int64_t count);

kern_bags dlrm_bags(const dlrm_batch *batch);
kern_rows dlrm_matrix(void *floats, int64_t count, int64_t dim);

/* Returns the batch's logits, which are part of `v`. */
float *dlrm_forward(const dlrm *m, const dlrm_batch *batch, dlrm_values *v);

/* ---- learning.c ---- */

typedef struct dlrm_parameter {
    kern_table values;
    kern_rows gradient;
} dlrm_parameter;

typedef struct dlrm_trainer {
    dlrm *model;
    kern_optimizer optimizer;
    double rate;
    dlrm_values values, gradients;
    dlrm_parameter weights[DLRM_MAX_LAYERS], biases[DLRM_MAX_LAYERS];
    float *loss; /* of the last step */
} dlrm_trainer;

/* A float model with random weights, whose table t has `rows[t]` rows. */
dlrm dlrm_create(device *d, const dlrm_shape *shape, const int64_t *rows, uint64_t seed);

/* `kind` is SGD or Adagrad. */
dlrm_trainer dlrm_trainer_create(dlrm *m, int64_t capacity, kern_optimizer_kind kind, double rate);
void dlrm_train_step(dlrm_trainer *t, const dlrm_batch *batch);

/* ---- calibration.c ---- */

/* Makes a packed model with tables of 8 or 4 `bits` and int8 layers from a float one on the CPU. */
dlrm dlrm_quantize(const dlrm *floats, int bits, const dlrm_batch *calibration);

#endif
