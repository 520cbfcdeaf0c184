/* Runs the search of formulas/range_search.h on a row. */
#include "cpu/quantize/rows/kernels.h"
#include "cpu/vec/formulas.h"

typedef struct candidates {
    float scales[CANDIDATES], biases[CANDIDATES]; /* all are values of f16 */
} candidates;

static candidates first_candidates(const kerni_row_fit *row, float mean)
{
    candidates c;
    UNROLL
    for (int i = 0; i < CANDIDATES; i++)
        first_candidate(row, mean, i, &c.scales[i], &c.biases[i]);
    for (int i = 0; i < CANDIDATES; i += VEC_LANES) {
        vf32_store(c.scales + i, vf32_round_to_f16(vf32_load(c.scales + i)));
        vf32_store(c.biases + i, vf32_round_to_f16(vf32_load(c.biases + i)));
    }
    return c;
}

VEC_INLINE void search_row(kern_dtype type, kerni_row_fit *row)
{
    const vf32 mean = mean_of_row(type, row);

    candidates next = first_candidates(row, kerni_f32_from_bits(vint_first(vf32_bits(mean))));
    float to_beat = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        const candidates tried = next;
        float errors[CANDIDATES];
        for (int i = 0; i < CANDIDATES; i += VEC_LANES)
            vf32_store(errors + i, try_candidates(type, row, mean, next.scales + i, next.biases + i));
        if (pass == 0)
            to_beat = error_to_beat(row, errors[0]);
        for (int i = 0; i < CANDIDATES; i++) {
            if (errors[i] < to_beat && is_usable(row, tried.scales[i], tried.biases[i])) {
                to_beat = errors[i];
                row->scale = tried.scales[i];
                row->bias = tried.biases[i];
            }
        }
    }
}

void VEC_KERNEL(search)(kerni_row_fit *row)
{
    switch (row->type) {
    case KERN_F32: search_row(KERN_F32, row); break;
    case KERN_F16: search_row(KERN_F16, row); break;
    default: search_row(KERN_BF16, row); break;
    }
}
