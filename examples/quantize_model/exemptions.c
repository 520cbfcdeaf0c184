#include "exemptions.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The part of a name after its last dot: "weight" for "fc.weight". */
static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* The part of a name before its last dot: "fc" for "fc.weight", and "" for "bias". The caller frees it. */
static char *layer_of(const char *name)
{
    const size_t with_dot = (size_t)(last_part(name) - name);
    return allocated(strndup(name, with_dot ? with_dot - 1 : 0));
}

/* Whether the tensor is a matrix of integers of up to 32 bits, in which codes may be packed, or of floats of
 * up to 8 bits. */
static bool holds_codes(const tensor *t)
{
    const int bits = dtype_bits(t->dtype);
    return json_array_size(t->shape) >= 2 && strchr("IUF", *t->dtype) && bits <= (*t->dtype == 'F' ? 8 : 32);
}

json_t *find_quantized_layers(const checkpoint *in)
{
    json_t *names = allocated(json_object());
    for (const tensor *t = in->tensors; t < in->tensors + in->count; t++) {
        if (!holds_codes(t))
            continue;
        char *layer = layer_of(t->name);
        if (json_object_set(names, layer, json_true()) != 0 ||
            json_object_set(names, t->name, json_true()) != 0)
            die("out of memory");
        free(layer);
    }
    return names;
}

/* Whether the tensor holds scales or offsets. Each format has its own names for them, but keeps them in the
 * layer of their codes. */
static bool describes_codes(const json_t *quantized_layers, const char *name)
{
    char *layer = layer_of(name);
    const bool is_beside_codes = json_object_get(quantized_layers, layer);
    free(layer);
    return strcasestr(last_part(name), "scale") ||
           (is_beside_codes && strcmp(last_part(name), "weight") != 0);
}

const char *exemption(kern_context *ctx, const json_t *quantized_layers, const matrix *m)
{
    if (describes_codes(quantized_layers, m->tensor->name))
        return "it holds scales, or belongs to a layer that is already quantized";
    float min, max;
    must(kern_min_max(ctx, m->type, m->tensor->data, m->rows * m->cols, &min, &max));
    const float largest =
        fmaxf(-min, max); /* a NaN passes both tests below, and is later refused with its position */
    /* Masks stand for infinity with 1e9 or more, or with their type's largest number. */
    if (largest >= (m->type == KERN_F16 ? 65504 : 1e8F))
        return "it holds an infinity or a number that stands for one, as a mask does";
    /* PyTorch's scales are at least FLT_EPSILON, which would leave such values few codes or none. */
    if (largest > 0 && largest < 127 * FLT_EPSILON)
        return "its values are too small for a scale";
    return NULL;
}
