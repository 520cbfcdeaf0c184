/* Saving and loading observers. docs/quantize.md gives the format. */
#include "entry/arguments.h"
#include "jobs/observer.h"
#include "quantize/observer_memory.h"
#include "runtime/float_mode.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are saved as they lie in memory");

enum { VERSION = 1, CHECKSUM_BYTES = 4 };
static const char magic[8] = {'K', 'E', 'R', 'N', 'O', 'B', 'S', 'V'};

typedef struct file_header {
    char magic[8];
    uint32_t version, kind;
    int64_t channels;
    int32_t bins;
    float averaging_constant;
    int64_t skipped;
} file_header;

_Static_assert(sizeof(file_header) == 40, "the header has no padding");

static int64_t saved_bytes(int64_t channels, int64_t bins)
{
    const int64_t channel_bytes = sizeof(int64_t) + 2 * sizeof(float), bin_bytes = sizeof(double);
    return (int64_t)sizeof(file_header) + channel_bytes * channels + bin_bytes * bins + CHECKSUM_BYTES;
}

/* One of the arrays that follow the header. section_of() lists them in their saved order. */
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
    file_header header = {.version = VERSION,
                          .kind = o->kind,
                          .channels = o->channels,
                          .bins = o->bins,
                          .averaging_constant = o->averaging_constant,
                          .skipped = observer->skipped};
    memcpy(header.magic, magic, sizeof magic);
    memcpy(dst, &header, sizeof header);
    char *at = (char *)dst + sizeof header;
    for (int i = 0; i < SECTIONS; i++) {
        memcpy(at, section_of(observer, i).data, section_of(observer, i).bytes);
        at += section_of(observer, i).bytes;
    }
    kerni_observer_close(view);
    uint32_t crc = checksum(dst, bytes - CHECKSUM_BYTES);
    memcpy(at, &crc, sizeof crc);
    return KERN_OK;
}

#define DAMAGED "src is a damaged observer: "

/* Every version starts with the magic and the version, and ends with the checksum. */
static kern_status read_header(const char *src, int64_t bytes, file_header *header)
{
    KERNI_REQUIRE(bytes >= (int64_t)sizeof magic && memcmp(src, magic, sizeof magic) == 0,
                  "src is not a saved observer");
    KERNI_REQUIRE(bytes >= saved_bytes(0, 0), DAMAGED "it ends after %" PRId64 " bytes", bytes);
    uint32_t crc;
    memcpy(&crc, src + bytes - CHECKSUM_BYTES, sizeof crc);
    KERNI_REQUIRE(crc == checksum((const unsigned char *)src, bytes - CHECKSUM_BYTES),
                  DAMAGED "its %" PRId64 " bytes do not match their checksum", bytes);
    memcpy(header, src, sizeof *header);
    if (header->version != VERSION)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "src is an observer of format %u, and kern %s reads only format %d",
                          header->version, kern_version(), VERSION);
    KERNI_REQUIRE(header->channels > 0 && header->channels <= bytes && header->bins >= 0 &&
                      saved_bytes(header->channels, header->bins) == bytes,
                  DAMAGED "%" PRId64 " bytes cannot hold %" PRId64 " channels and %d bins", bytes,
                  header->channels, header->bins);
    return KERN_OK;
}

/* Checks the invariants that the rest of kern assumes of a loaded state, and sets `count` to the sum of the
 * channels' counts. */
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

static kern_status load_state(kern_observer *observer, const file_header *header, const char *sections)
{
    KERNI_REQUIRE(observer->options.bins == header->bins &&
                      observer->options.averaging_constant == header->averaging_constant,
                  DAMAGED "it lacks an option that its kind needs");
    for (int i = 0; i < SECTIONS; i++) {
        section s = section_of(observer, i);
        memcpy(s.data, sections, s.bytes);
        sections += s.bytes;
    }
    observer->skipped = header->skipped;
    return check_state(observer);
}

kern_status kern_observer_load(kern_context *ctx, const void *src, int64_t bytes, kern_observer **observer)
{
    KERNI_IN_DEFAULT_MODE(kern_observer_load, ctx, src, bytes, observer);
    KERNI_REQUIRE_LENGTH(bytes);
    KERNI_REQUIRE((src || bytes == 0) && observer, "src and observer must not be NULL");
    file_header header;
    KERNI_TRY(read_header(src, bytes, &header));
    const kern_observer_options options = {.size = sizeof options,
                                           .kind = (kern_observer_kind)header.kind,
                                           .bins = header.bins,
                                           .channels = header.channels,
                                           .averaging_constant = header.averaging_constant};
    kern_observer *loaded;
    kern_status status = kern_observer_create(kerni_host(ctx), &options, &loaded);
    KERNI_REQUIRE(status != KERN_INVALID_ARGUMENT,
                  DAMAGED "kind %u cannot have %" PRId64 " channels, %d bins and a constant of %g",
                  header.kind, header.channels, header.bins, header.averaging_constant);
    KERNI_TRY(status);
    status = load_state(loaded, &header, (const char *)src + sizeof header);
    if (status == KERN_OK)
        return kerni_observer_place(ctx, loaded, observer);
    kern_observer_destroy(kerni_host(ctx), loaded);
    return status;
}
