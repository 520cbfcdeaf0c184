/* Fuzzes kern_observer_load(). An observer that loads must work as any other does. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "tests/support/float_mode.h"

enum { CHECKSUM_BYTES = 4 };

/* Sets the checksum. Without a right CRC-32, few inputs would get past the first check. */
static void sign(uint8_t *data, size_t bytes)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < 8 * (bytes - CHECKSUM_BYTES); i++)
        crc = crc >> 1 ^ ((crc ^ data[i / 8] >> i % 8) & 1 ? 0xedb88320 : 0);
    crc = ~crc;
    memcpy(data + bytes - CHECKSUM_BYTES, &crc, sizeof crc);
}

static void check_ranges(const kern_observer *observer, int64_t channels)
{
    float *min = malloc(2 * (size_t)channels * sizeof *min), *max = min + channels;
    for (kern_clip_method method = KERN_CLIP_NONE; method <= KERN_CLIP_PERCENTILES; method++) {
        const kern_clip_options clip = {.size = sizeof clip, .method = method};
        kern_qparams params;
        if (kern_observer_range(NULL, observer, &clip, min, max) != KERN_OK)
            continue;
        for (int64_t c = 0; c < channels; c++)
            EXPECT(isfinite(min[c]) && isfinite(max[c]) && min[c] <= max[c]);
        EXPECT(channels > 1 ||
               kern_observer_qparams(NULL, observer, &clip, KERN_U8, NULL, &params) == KERN_OK);
    }
    free(min);
}

/* Whether the observer took more values, or refused them for the one good reason: its count is full. */
static bool took(kern_status status) { return status == KERN_OK || strstr(kern_last_error(), "2^63"); }

/* A batch of three values for each channel, which are taken from the input. */
static void show_a_batch(kern_observer *observer, int64_t channels, const uint8_t *data, size_t bytes)
{
    const kern_status status =
        kern_observe_channels(NULL, observer, KERN_F32, data + bytes - 12 * channels, 1, channels, 3);
    EXPECT(took(status));
}

static void use(kern_observer *observer, const uint8_t *saved, size_t bytes, const uint8_t *values)
{
    kern_observer_info info = {.size = sizeof info};
    kern_observer *reloaded = NULL;
    uint8_t *again = malloc(bytes);
    EXPECT(kern_observer_describe(NULL, observer, &info) == KERN_OK);
    EXPECT(kern_observer_save(NULL, observer, again, (int64_t)bytes) == KERN_OK &&
           !memcmp(again, saved, bytes));
    EXPECT(kern_observer_load(NULL, again, (int64_t)bytes, &reloaded) == KERN_OK);
    check_ranges(observer, info.channels);

    show_a_batch(observer, info.channels, values, bytes);
    EXPECT(took(kern_observer_merge(NULL, observer, reloaded)));
    kern_observer_destroy(NULL, reloaded);
    check_ranges(observer, info.channels);
    EXPECT(kern_observer_save(NULL, observer, again, (int64_t)bytes) == KERN_OK);
    EXPECT(kern_observer_load(NULL, again, (int64_t)bytes, &reloaded) == KERN_OK);
    kern_observer_destroy(NULL, reloaded);
    free(again);
}

/* The input's last byte, which the checksum replaces, chooses the floating-point mode. */
void fuzz_observer(const uint8_t *data, size_t bytes)
{
    kern_observer *observer = NULL;
    if (kern_observer_load(NULL, data, (int64_t)bytes, &observer) == KERN_OK)
        kern_observer_destroy(NULL, observer);
    if (bytes < CHECKSUM_BYTES)
        return;
    uint8_t *saved = memcpy(malloc(bytes), data, bytes);
    sign(saved, bytes);
    set_mode(mode_of(data[bytes - 1]));
    if (kern_observer_load(NULL, saved, (int64_t)bytes, &observer) == KERN_OK) {
        use(observer, saved, bytes, data);
        kern_observer_destroy(NULL, observer);
    }
    set_mode(USUAL);
    free(saved);
}
