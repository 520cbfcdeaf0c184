#include "gpu/descriptors.cuh"

#include <stdlib.h>

#include "gpu/sender.cuh"

namespace kerni
{

/* Descriptions are appended to a page. A full page is overwritten from its start, which the stream's order
 * makes safe. But a page that a graph reads is set aside for good, and a new page takes its place. */
struct alignas(16) descriptor_page {
    static constexpr int MOST_ENTRIES = 128;

    descriptor_page *set_aside; /* the previous page, if a graph reads it */
    char *on_device, *mirror;   /* the mirror is the host's copy, which follows this struct */
    int64_t bytes, used;
    bool is_in_a_graph;
    int entry_count;
    struct {
        int64_t start, bytes;
        description_name name;
    } entries[MOST_ENTRIES];
};

namespace
{

constexpr int64_t LEAST_PAGE_BYTES = 256 << 10;

/* A page has room for LEAST_ENTRIES copies of the largest description. A fetch, a forward and a backward each
 * use a description of their own, for each set of tables. */
constexpr int64_t LEAST_ENTRIES = 8;

/* A program may take turns on more sets than a page has room for, and would then send each at every turn. So
 * a page that sets fill is doubled, up to this size. */
constexpr int64_t MOST_DOUBLED_BYTES = 16 << 20;

void drop_page(context *ctx)
{
    descriptor_page *page = ctx->descriptors;
    ctx->descriptors = page->set_aside;
    kern_free(ctx, page->on_device);
    free(page);
}

kern_status add_page(context *ctx, int64_t bytes)
{
    auto *page = static_cast<descriptor_page *>(calloc(1, sizeof(descriptor_page) + (size_t)bytes));
    if (!page)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes", bytes);
    void *on_device;
    if (const kern_status status = kern_alloc(ctx, bytes, &on_device); status != KERN_OK) {
        free(page);
        return status;
    }
    if (ctx->descriptors && !ctx->descriptors->is_in_a_graph)
        drop_page(ctx);
    page->set_aside = ctx->descriptors;
    page->on_device = static_cast<char *>(on_device);
    page->mirror = reinterpret_cast<char *>(page + 1);
    page->bytes = bytes;
    ctx->descriptors = page;
    return KERN_OK;
}

/* A capture cannot allocate. So a call outside a capture treats a half-used page as full, which leaves the
 * other half for captures. */
kern_status make_room(context *ctx, int64_t bytes, bool is_for_a_set, bool is_capturing)
{
    descriptor_page *page = ctx->descriptors;
    const bool has_entry = page->entry_count < descriptor_page::MOST_ENTRIES;
    if (is_capturing ? page->used + bytes <= page->bytes : page->used + bytes <= page->bytes / 2 && has_entry)
        return KERN_OK;
    const bool doubles = is_for_a_set && has_entry && !is_capturing && 2 * page->bytes <= MOST_DOUBLED_BYTES;
    const int64_t wanted = kerni_max(2 * LEAST_ENTRIES * bytes, doubles ? 2 * page->bytes : page->bytes);
    if (page->is_in_a_graph || page->bytes < wanted)
        return add_page(ctx, wanted);
    page->used = page->entry_count = 0;
    return KERN_OK;
}

/* Gives the latest description whose entry `matches`. */
template <typename Test> bool find(context *ctx, Test matches, kept_description *kept)
{
    descriptor_page &page = *ctx->descriptors;
    for (int i = page.entry_count - 1; i >= 0; i--) {
        if (const auto &entry = page.entries[i]; matches(entry)) {
            *kept = {.on_device = page.on_device + entry.start, .on_host = page.mirror + entry.start};
            page.is_in_a_graph |= is_captured(ctx->stream);
            return true;
        }
    }
    return false;
}

kern_status append(context *ctx, int64_t bytes, const description_name &name, kept_description *kept)
{
    const bool is_capturing = is_captured(ctx->stream);
    const int64_t room = kerni_round_up(bytes, KERNI_LINE);
    KERNI_TRY(make_room(ctx, room, name.set != 0, is_capturing));
    descriptor_page &page = *ctx->descriptors;
    sender description(ctx, page.on_device + page.used);
    description.add(ctx->draft.data, bytes);
    KERNI_TRY(description.flush());
    if (!is_capturing) { /* a captured description arrives only when its graph runs */
        memcpy(page.mirror + page.used, ctx->draft.data, (size_t)bytes);
        page.entries[page.entry_count++] = {.start = page.used, .bytes = bytes, .name = name};
    }
    *kept = {.on_device = page.on_device + page.used, .on_host = static_cast<const char *>(ctx->draft.data)};
    page.used += room;
    page.is_in_a_graph |= is_capturing;
    return KERN_OK;
}

} // namespace

kern_status open_descriptors(context *ctx) { return add_page(ctx, LEAST_PAGE_BYTES); }

void close_descriptors(context *ctx)
{
    while (ctx->descriptors)
        drop_page(ctx);
    kern_free(nullptr, ctx->draft.data);
}

bool find_descriptors(context *ctx, const description_name &name, kept_description *kept)
{
    const auto has_name = [&](const auto &entry) { return memcmp(&entry.name, &name, sizeof name) == 0; };
    return name.set != 0 && find(ctx, has_name, kept);
}

kern_status draft_descriptors(context *ctx, int64_t bytes, void **draft)
{
    KERNI_TRY(kerni_borrow(nullptr, &ctx->draft, bytes, draft));
    memset(*draft, 0, (size_t)bytes);
    return KERN_OK;
}

kern_status keep_descriptors(context *ctx, int64_t bytes, const description_name &name,
                             kept_description *kept)
{
    const auto has_bytes = [&](const auto &entry) {
        return entry.bytes == bytes &&
               memcmp(ctx->descriptors->mirror + entry.start, ctx->draft.data, (size_t)bytes) == 0;
    };
    return name.set == 0 && find(ctx, has_bytes, kept) ? KERN_OK : append(ctx, bytes, name, kept);
}

} // namespace kerni
