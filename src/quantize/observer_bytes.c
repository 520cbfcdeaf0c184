/* Saving and loading observers. docs/observers.md gives the format. */
#include "entry/arguments.h"
#include "jobs/observer.h"
#include "quantize/observer_memory.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are saved as they lie in memory");

enum { VERSION = 1, CHECKSUM_BYTES = 4 };
static const char magic[8] = {'K', 'E', 'R', 'N', 'O', 'B', 'S', 'V'};

typedef struct preamble {
    char magic[8];
    uint32_t version, kind;
    int64_t channels;
    int32_t bins;
    float averaging_constant;
    int64_t skipped;
} preamble;

_Static_assert(sizeof(preamble) == 40, "the preamble has no padding");

static int64_t saved_bytes(int64_t channels, int64_t bins)
{
    return (int64_t)sizeof(preamble) + 16 * channels + 8 * bins + CHECKSUM_BYTES;
}

/* The arrays that follow the preamble, in their order. */
typedef struct section {
    void *data;
    size_t bytes;
} section;

enum { SECTIONS = 4 };

static section section_of(const kern_observer *observer, int index)
{
    const size_t channels = (size_t)observer->options.channels, bins = (size_t)observer->options.bins;
    const section sections[SECTIONS] = {{observer->seen.counts, 8 * channels},
                                        {observer->seen.min, 4 * channels},
                                        {observer->seen.max, 4 * channels},
                                        {observer->bins, 8 * bins}};
    return sections[index];
}

/* CRC-32, as in zlib. */
static uint32_t checksum(const unsigned char *bytes, int64_t count)
{
    uint32_t table[256], crc = UINT32_MAX;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++)
            remainder = remainder >> 1 ^ (-(remainder & 1) & 0xedb88320);
        table[byte] = remainder;
    }
    for (int64_t i = 0; i < count; i++)
        crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 0xff];
    return ~crc;
}

int64_t kern_observer_saved_bytes(const kern_observer *observer)
{
    return observer ? saved_bytes(observer->options.channels, observer->options.bins) : -1;
}

kern_status kern_observer_save(kern_context *ctx, const kern_observer *observer, void *dst, int64_t capacity)
{
    KERNI_REQUIRE(observer && dst, "observer and dst must not be NULL");
    const int64_t bytes = kern_observer_saved_bytes(observer);
    KERNI_REQUIRE(capacity >= bytes, "capacity must be at least %" PRId64 ", not %" PRId64, bytes, capacity);
    kerni_observer_view view;
    KERNI_TRY(kerni_observer_open(ctx, observer, &view));
    observer = view.state;
    const kern_observer_options *o = &observer->options;
    preamble first = {"", VERSION, o->kind, o->channels, o->bins, o->averaging_constant, observer->skipped};
    memcpy(first.magic, magic, sizeof magic);
    char *at = mempcpy(dst, &first, sizeof first);
    for (int i = 0; i < SECTIONS; i++)
        at = mempcpy(at, section_of(observer, i).data, section_of(observer, i).bytes);
    kerni_observer_close(view);
    uint32_t crc = checksum(dst, bytes - CHECKSUM_BYTES);
    memcpy(at, &crc, sizeof crc);
    return KERN_OK;
}

#define DAMAGED "src is a damaged observer: "

/* Every version starts with the magic and the version, and ends with the checksum. */
static kern_status read_preamble(const char *src, int64_t bytes, preamble *first)
{
    KERNI_REQUIRE(bytes >= (int64_t)sizeof magic && memcmp(src, magic, sizeof magic) == 0,
                  "src is not a saved observer");
    KERNI_REQUIRE(bytes >= saved_bytes(0, 0), DAMAGED "it ends after %" PRId64 " bytes", bytes);
    uint32_t crc;
    memcpy(&crc, src + bytes - CHECKSUM_BYTES, sizeof crc);
    KERNI_REQUIRE(crc == checksum((const unsigned char *)src, bytes - CHECKSUM_BYTES),
                  DAMAGED "its %" PRId64 " bytes do not match their checksum", bytes);
    memcpy(first, src, sizeof *first);
    if (first->version != VERSION)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "src is an observer of format %u, and kern %s reads only format %d", first->version,
                          kern_version(), VERSION);
    KERNI_REQUIRE(first->channels > 0 && first->channels <= bytes && first->bins >= 0 &&
                      saved_bytes(first->channels, first->bins) == bytes,
                  DAMAGED "%" PRId64 " bytes cannot hold %" PRId64 " channels and %d bins", bytes,
                  first->channels, first->bins);
    return KERN_OK;
}

/* Checks what all other code assumes of the state, and sums its counts. */
static kern_status check_state(kern_observer *observer)
{
    KERNI_REQUIRE(observer->skipped >= 0, DAMAGED "it skipped %" PRId64 " values", observer->skipped);
    for (int64_t channel = 0; channel < observer->options.channels; channel++) {
        int64_t count = observer->seen.counts[channel];
        float min = observer->seen.min[channel], max = observer->seen.max[channel];
        bool is_range =
            count > 0 ? isfinite(min) && isfinite(max) && min <= max : min == INFINITY && max == -INFINITY;
        KERNI_REQUIRE(is_range && count >= 0 && count <= INT64_MAX - observer->skipped - observer->count,
                      DAMAGED "channel %" PRId64 " has %" PRId64 " values in [%g, %g]", channel, count, min,
                      max);
        observer->count += count;
    }
    double total = 0, count = (double)observer->count;
    for (int32_t bin = 0; bin < observer->options.bins; bin++) {
        bool may_hold = observer->seen.min[0] < observer->seen.max[0] || bin == observer->options.bins / 2;
        KERNI_REQUIRE(may_hold ? observer->bins[bin] >= 0 : observer->bins[bin] == 0,
                      DAMAGED "bin %d holds %g", bin, observer->bins[bin]);
        total += observer->bins[bin];
    }
    KERNI_REQUIRE(observer->options.bins == 0 || fabs(total - count) <= 1e-3 * count,
                  DAMAGED "its bins hold %g of its %g values", total, count);
    return KERN_OK;
}

static kern_status fill(kern_observer *observer, const preamble *first, const char *sections)
{
    KERNI_REQUIRE(observer->options.bins == first->bins &&
                      observer->options.averaging_constant == first->averaging_constant,
                  DAMAGED "it lacks an option that its kind needs");
    for (int i = 0; i < SECTIONS; i++) {
        section s = section_of(observer, i);
        memcpy(s.data, sections, s.bytes);
        sections += s.bytes;
    }
    observer->skipped = first->skipped;
    return check_state(observer);
}

kern_status kern_observer_load(kern_context *ctx, const void *src, int64_t bytes, kern_observer **observer)
{
    KERNI_REQUIRE_LENGTH(bytes);
    KERNI_REQUIRE((src || bytes == 0) && observer, "src and observer must not be NULL");
    preamble first;
    KERNI_TRY(read_preamble(src, bytes, &first));
    const kern_observer_options options = {sizeof options, (kern_observer_kind)first.kind, first.bins,
                                           first.channels, first.averaging_constant,       0};
    kern_observer *loaded;
    kern_status status = kern_observer_create(kerni_host(ctx), &options, &loaded);
    KERNI_REQUIRE(status != KERN_INVALID_ARGUMENT,
                  DAMAGED "kind %u cannot have %" PRId64 " channels, %d bins and a constant of %g",
                  first.kind, first.channels, first.bins, first.averaging_constant);
    KERNI_TRY(status);
    status = fill(loaded, &first, (const char *)src + sizeof first);
    if (status == KERN_OK)
        return kerni_observer_place(ctx, loaded, observer);
    kern_observer_destroy(kerni_host(ctx), loaded);
    return status;
}
