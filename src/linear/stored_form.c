/* Writes and reads the header of stored weights. docs/linear.md gives the format. */
#include "linear/stored_form.h"

#include <stddef.h>

#include "entry/arguments.h"
#include "jobs/weight_groups.h"
#include "linear/checksum.h"
#include "runtime/memory.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are stored as they lie in memory");

static const kerni_weights_form *const forms[] = {&kerni_float_form,          &kerni_code_form,
                                                  &kerni_narrow_code_form,    &kerni_group_form,
                                                  &kerni_permuted_group_form, NULL};

enum { VERSION = 1 };
static const char magic[8] = {'K', 'E', 'R', 'N', 'W', 'G', 'H', 'T'};

enum { HAS_SCALES = 1, HAS_ZERO_POINTS = 2, IS_PER_OUTPUT = 4, IS_UNSIGNED = 8, KNOWN_FLAGS = 15 };

/* Every version has `magic` and `version` at these places. */
typedef struct stored_header {
    char magic[8];
    uint64_t checksum; /* of all the bytes after it */
    uint32_t version, form;
    int64_t bytes, outputs, inputs;
    uint8_t type, bits, scale_type, flags;
    int32_t group_size, zero_point_bits;
    uint32_t reserved;
} stored_header;

_Static_assert(sizeof(stored_header) == KERNI_LINE,
               "the header has no padding, and keeps the arrays aligned");

static uint64_t checksum_of(const kern_weights *w)
{
    const int64_t start = offsetof(stored_header, version);
    return kerni_checksum(w->data + start, w->bytes - start);
}

/* Points `w` at a form in `data`, and returns the form's bytes. With NULL it only measures. */
static int64_t lay_out(kern_weights *w, char *data)
{
    kerni_arena arrays = {.memory = data, .used = sizeof(stored_header)};
    w->data = data;
    w->form->lay_out(w, &arrays);
    return arrays.used;
}

kern_status kerni_measure_weights(kern_weights *shape)
{
    KERNI_REQUIRE(shape->outputs >= 1 && shape->inputs >= 1 &&
                      kerni_product_fits(shape->outputs, shape->inputs),
                  "outputs and inputs must be positive, and multiply to at most 2^56: they are %" PRId64
                  " and %" PRId64,
                  shape->outputs, shape->inputs);
    KERNI_TRY(shape->form->check_header(shape));
    shape->bytes = lay_out(shape, NULL);
    KERNI_REQUIRE(shape->bytes < KERNI_MAX_LENGTH,
                  "outputs and inputs are too many: %" PRId64 " by %" PRId64 " take 2^56 bytes or more",
                  shape->outputs, shape->inputs);
    return KERN_OK;
}

kern_status kerni_check_weights_memory(const kern_weights *shape, const void *memory, int64_t memory_bytes)
{
    KERNI_REQUIRE(memory || memory_bytes == 0, "options->memory must not be NULL beside memory_bytes");
    KERNI_REQUIRE(!memory || memory_bytes >= shape->bytes,
                  "options->memory_bytes must be at least the %" PRId64 " of the stored form, not %" PRId64,
                  shape->bytes, memory_bytes);
    return KERN_OK;
}

kern_status kerni_create_weights(kern_context *ctx, const kern_weights *shape, void *memory,
                                 kern_weights **weights)
{
    const int64_t handle_bytes = kerni_round_up(sizeof *shape, KERNI_LINE);
    void *block;
    KERNI_TRY(memory ? kerni_allocate_handle(ctx, sizeof *shape, &block)
                     : kerni_allocate_table(ctx, handle_bytes + shape->bytes, &block));
    kern_weights *w = block;
    *w = *shape;
    lay_out(w, memory ? memory : (char *)block + handle_bytes);
    memset(w->data, 0, sizeof(stored_header));
    *weights = w;
    return KERN_OK;
}

void kerni_seal_weights(const kern_weights *w)
{
    stored_header header = {
        .version = VERSION,
        .form = w->form->number,
        .bytes = w->bytes,
        .outputs = w->outputs,
        .inputs = w->inputs,
        .type = (uint8_t)w->type,
        .bits = (uint8_t)w->bits,
        .scale_type = (uint8_t)w->scale_type,
        .flags = (uint8_t)((w->has_scales ? HAS_SCALES : 0) | (w->has_zero_points ? HAS_ZERO_POINTS : 0) |
                           (w->is_per_output ? IS_PER_OUTPUT : 0) | (w->is_unsigned ? IS_UNSIGNED : 0)),
        .group_size = w->group_size,
        .zero_point_bits = w->zero_point_bits};
    memcpy(header.magic, magic, sizeof magic);
    memcpy(w->data, &header, sizeof header);
    header.checksum = checksum_of(w);
    memcpy(w->data, &header, sizeof header);
}

static const kerni_weights_form *form_numbered(uint32_t number)
{
    for (int i = 0; forms[i]; i++)
        if (forms[i]->number == number)
            return forms[i];
    return NULL;
}

#define DAMAGED "data holds damaged weights: "
#define TRUNCATED "data holds truncated weights: "
#define TOO_NEW ", which kern %s does not know: they are damaged, or a later kern packed them"

/* Copies the header, so that nothing that was checked can change afterwards. */
static kern_status read_header(const char *data, int64_t bytes, stored_header *header)
{
    if (bytes < (int64_t)sizeof *header) {
        KERNI_REQUIRE(bytes == 0 || memcmp(data, magic, (size_t)kerni_min(bytes, sizeof magic)) == 0,
                      "data holds no packed weights: it does not start with KERNWGHT");
        return KERNI_FAIL(KERN_INVALID_ARGUMENT, TRUNCATED "its %" PRId64 " bytes end within the header",
                          bytes);
    }
    memcpy(header, data, sizeof *header);
    KERNI_REQUIRE(memcmp(header->magic, magic, sizeof magic) == 0,
                  "data holds no packed weights: it does not start with KERNWGHT");
    if (header->version != VERSION)
        return KERNI_FAIL(KERN_UNSUPPORTED, "data holds weights of version %u" TOO_NEW, header->version,
                          kern_version());
    if (!form_numbered(header->form))
        return KERNI_FAIL(KERN_UNSUPPORTED, "data holds weights of form %u" TOO_NEW, header->form,
                          kern_version());
    if (header->flags & ~KNOWN_FLAGS || header->reserved != 0 ||
        (header->zero_point_bits && !header->group_size))
        return KERNI_FAIL(KERN_UNSUPPORTED, "data holds weights with a flag or a reserved field" TOO_NEW,
                          kern_version());
    return KERN_OK;
}

static kern_status check_body(const kern_weights *w, uint64_t checksum)
{
    KERNI_REQUIRE(checksum_of(w) == checksum, DAMAGED "their %" PRId64 " bytes do not match their checksum",
                  w->bytes);
    if (w->form->check_arrays)
        KERNI_TRY_AS(w->form->check_arrays(w), DAMAGED);
    return KERN_OK;
}

kern_status kerni_open_weights(kern_context *ctx, const char *data, int64_t bytes, kern_weights_check check,
                               kern_weights **weights)
{
    stored_header header;
    KERNI_TRY(read_header(data, bytes, &header));
    kern_weights w = {.form = form_numbered(header.form),
                      .outputs = header.outputs,
                      .inputs = header.inputs,
                      .type = (kern_dtype)header.type,
                      .scale_type = (kern_dtype)header.scale_type,
                      .bits = header.bits,
                      .group_size = header.group_size,
                      .zero_point_bits = header.zero_point_bits,
                      .has_scales = header.flags & HAS_SCALES,
                      .has_zero_points = header.flags & HAS_ZERO_POINTS,
                      .is_per_output = header.flags & IS_PER_OUTPUT,
                      .is_unsigned = header.flags & IS_UNSIGNED};
    KERNI_TRY_AS(kerni_measure_weights(&w), DAMAGED);
    KERNI_REQUIRE(w.bytes == header.bytes,
                  DAMAGED "%" PRId64 " outputs by %" PRId64 " inputs take %" PRId64
                          " bytes, but the header says %" PRId64,
                  w.outputs, w.inputs, w.bytes, header.bytes);
    KERNI_REQUIRE(w.bytes <= bytes, TRUNCATED "it has only %" PRId64 " of their %" PRId64 " bytes", bytes,
                  w.bytes);
    lay_out(&w, (char *)data);
    if (check == KERN_CHECK_ALL)
        KERNI_TRY(check_body(&w, header.checksum));
    void *handle;
    KERNI_TRY(kerni_allocate_handle(ctx, sizeof w, &handle));
    *weights = memcpy(handle, &w, sizeof w);
    return KERN_OK;
}
