/* Saving and loading observers, and refusing damaged bytes. */
#include <stdio.h>

#include "tests/support/support.h"

static const struct {
    const char *path;
    kern_observer_options options;
    float min, max; /* of channel 0 */
} fixtures[] = {
    {"tests/fixtures/observer-v1-min-max.bin", {.channels = 2}, -2, 6},
    {"tests/fixtures/observer-v1-average.bin",
     {.kind = KERN_OBSERVER_MOVING_AVERAGE, .averaging_constant = 0.25F},
     -0.5F,
     3.75F},
    {"tests/fixtures/observer-v1-histogram.bin", {.kind = KERN_OBSERVER_HISTOGRAM, .bins = 4}, -2, 6},
};

static const float batches[][4] = {{0, 1, 2, 3}, {-2, 6, 1, NAN}};

static void feed(kern_observer *observer, int fixture, int batch)
{
    int64_t channels = fixture == 0 ? 2 : 1;
    ASSERT_OK(kern_observe_channels(NULL, observer, KERN_F32, batches[batch], 1, channels, 4 / channels));
}

static kern_observer *load(saved_observer saved)
{
    kern_observer *observer = NULL;
    ASSERT_OK(kern_observer_load(NULL, saved.data, saved.bytes, &observer));
    return keep_observer(observer);
}

static saved_observer read_fixture(int fixture)
{
    unsigned char bytes[256];
    FILE *file = fopen(fixtures[fixture].path, "rb");
    ck_assert_msg(file, "cannot read %s", fixtures[fixture].path);
    size_t length = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    return (saved_observer){memcpy(guarded((int64_t)length), bytes, length), (int64_t)length};
}

START_TEST(opens_format_version_1)
{
    const kern_observer *observer = load(read_fixture(_i));
    float min[2], max[2];
    assert_seen(observer, 7, 1);
    ASSERT_OK(kern_observer_range(
        NULL, observer, &(kern_clip_options){sizeof(kern_clip_options), .method = KERN_CLIP_NONE}, min, max));
    ck_assert(min[0] == fixtures[_i].min && max[0] == fixtures[_i].max);

    struct {
        kern_observer_info info;
        int64_t of_a_later_version;
    } got = {{.size = sizeof got}, -1};
    ASSERT_OK(kern_observer_describe(NULL, observer, &got.info));
    ck_assert(got.info.size == sizeof got && got.of_a_later_version == 0 &&
              got.info.kind == fixtures[_i].options.kind);
    ck_assert(got.info.channels == (_i == 0 ? 2 : 1) && got.info.bins == fixtures[_i].options.bins &&
              got.info.averaging_constant == fixtures[_i].options.averaging_constant);
}
END_TEST

START_TEST(goes_on_after_loading)
{
    kern_observer *observer = load(save_observer(new_observer(fixtures[_i].options)));
    feed(observer, _i, 0);
    observer = load(save_observer(observer));
    feed(observer, _i, 1);
    const saved_observer saved = save_observer(observer), expected = read_fixture(_i);
    ck_assert_int_eq(saved.bytes, expected.bytes);
    assert_same_array(KERN_U8, saved.data, expected.data, saved.bytes, "saved bytes");
}
END_TEST

static void assert_refused(kern_status status, saved_observer saved, const char *words)
{
    kern_observer *observer = NULL;
    ASSERT_FAILS(status, kern_observer_load(NULL, saved.data, saved.bytes, &observer), words);
    ck_assert_ptr_null(observer);
}

START_TEST(refuses_any_cut_or_flipped_bit)
{
    const saved_observer whole = read_fixture(_i);
    for (int64_t bytes = 0; bytes <= whole.bytes + 1; bytes += bytes + 1 == whole.bytes ? 2 : 1) {
        saved_observer cut = {guarded(bytes), bytes};
        memcpy(cut.data, whole.data, (size_t)(bytes < whole.bytes ? bytes : whole.bytes));
        assert_refused(KERN_INVALID_ARGUMENT, cut, bytes < 8 ? "not a saved observer" : "damaged");
    }
    for (int64_t bit = 0; bit < 8 * whole.bytes; bit++) {
        whole.data[bit / 8] ^= (unsigned char)(1 << bit % 8);
        assert_refused(KERN_INVALID_ARGUMENT, whole, bit < 64 ? "not a saved observer" : "checksum");
        whole.data[bit / 8] ^= (unsigned char)(1 << bit % 8);
    }
}
END_TEST

/* The histogram's fixture with some bytes replaced, and a checksum to match. */
static saved_observer forged(int at, const void *value, size_t bytes)
{
    const saved_observer saved = read_fixture(2);
    memcpy(saved.data + at, value, bytes);
    uint32_t crc = UINT32_MAX;
    for (int64_t bit = 0; bit < 8 * (saved.bytes - 4); bit++)
        crc = (crc ^ saved.data[bit / 8] >> bit % 8) & 1 ? crc >> 1 ^ 0xedb88320 : crc >> 1;
    crc = ~crc;
    memcpy(saved.data + saved.bytes - 4, &crc, 4);
    return saved;
}

#define FORGED(at, type, value) forged(at, &(type){value}, sizeof(type))

START_TEST(refuses_impossible_states)
{
    const kern_status invalid = KERN_INVALID_ARGUMENT;
    assert_refused(KERN_UNSUPPORTED, FORGED(8, int32_t, 2), "format 2");
    assert_refused(invalid, FORGED(12, int32_t, 9), "kind 9");
    assert_refused(invalid, FORGED(12, int32_t, KERN_OBSERVER_MIN_MAX), "kind 0 cannot have");
    assert_refused(invalid, FORGED(16, int64_t, INT64_MAX), "cannot hold");
    assert_refused(invalid, FORGED(24, int32_t, -1), "cannot hold");
    assert_refused(invalid, FORGED(32, int64_t, -1), "skipped -1");
    assert_refused(invalid, FORGED(32, int64_t, INT64_MAX), "channel 0");
    assert_refused(invalid, FORGED(40, int64_t, 0), "channel 0");
    assert_refused(invalid, FORGED(40, int64_t, 8), "bins hold 7 of its 8");
    assert_refused(invalid, FORGED(48, float, 7), "[7, 6]");
    assert_refused(invalid, FORGED(48, float, 6), "bin 0 holds 1");
    assert_refused(invalid, FORGED(52, float, INFINITY), "[-2, inf]");
    assert_refused(invalid, FORGED(56, double, NAN), "bin 0");
    assert_refused(invalid, FORGED(64, double, INFINITY), "bins hold inf");
}
END_TEST

START_TEST(totals_never_wrap)
{
    kern_observer *full = load(FORGED(32, int64_t, INT64_MAX - 8));
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observe(NULL, full, KERN_F32, batches[0], 2), "2^63");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_observer_merge(NULL, full, load(read_fixture(2))), "2^63");
    ASSERT_OK(kern_observe(NULL, full, KERN_F32, batches[0], 1));
    assert_seen(full, 8, INT64_MAX - 8);
}
END_TEST

SUITE(saved_observer, RUN_ONCE)
{
    tcase_add_loop_test(tests, opens_format_version_1, 0, COUNT(fixtures));
    tcase_add_loop_test(tests, goes_on_after_loading, 0, COUNT(fixtures));
    tcase_add_loop_test(tests, refuses_any_cut_or_flipped_bit, 0, COUNT(fixtures));
    tcase_add_test(tests, refuses_impossible_states);
    tcase_add_test(tests, totals_never_wrap);
}
