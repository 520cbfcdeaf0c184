#include "gpu/descriptors.cuh"

#include <stdlib.h>

#include "gpu/sender.cuh"

namespace kerni
{

/* Descriptions are appended to a page. A full page is overwritten from its start, which the stream's order
 * makes safe. But a page that a graph reads is set aside for good, and a new page takes its place. */
struct descriptor_page {
    static constexpr int MOST_ENTRIES = 128;

    descriptor_page *set_aside; /* the previous page, if a graph reads it */
    char *on_device, *mirror;   /* the mirror is the host's copy */
    int64_t bytes, used;
    bool is_in_a_graph;
    int entry_count;
    struct {
        int64_t start, bytes;
    } entries[MOST_ENTRIES];
};

namespace
{

constexpr int64_t LEAST_PAGE_BYTES = 256 << 10;

/* A page has room for LEAST_ENTRIES copies of the largest description. A fetch, a forward and a backward each
 * use a description of their own, for each set of tables. */
constexpr int64_t LEAST_ENTRIES = 8;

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
kern_status make_room(context *ctx, int64_t bytes, bool is_capturing)
{
    descriptor_page *page = ctx->descriptors;
    const bool has_room = is_capturing ? page->used + bytes <= page->bytes
                                       : page->used + bytes <= page->bytes / 2 &&
                                             page->entry_count < descriptor_page::MOST_ENTRIES;
    if (has_room)
        return KERN_OK;
    const int64_t wanted = 2 * LEAST_ENTRIES * bytes;
    if (page->is_in_a_graph || page->bytes < wanted)
        return add_page(ctx, kerni_max(page->bytes, wanted));
    page->used = page->entry_count = 0;
    return KERN_OK;
}

/* Gives the device's copy of a description with the draft's bytes, or NULL. */
const char *find(const descriptor_page &page, const void *draft, int64_t bytes)
{
    for (int i = page.entry_count - 1; i >= 0; i--)
        if (page.entries[i].bytes == bytes &&
            memcmp(page.mirror + page.entries[i].start, draft, (size_t)bytes) == 0)
            return page.on_device + page.entries[i].start;
    return nullptr;
}

kern_status append(context *ctx, int64_t bytes, bool is_capturing, const void **on_device)
{
    const int64_t room = kerni_round_up(bytes, KERNI_LINE);
    KERNI_TRY(make_room(ctx, room, is_capturing));
    descriptor_page &page = *ctx->descriptors;
    sender description(ctx, page.on_device + page.used);
    description.add(ctx->draft.data, bytes);
    KERNI_TRY(description.flush());
    if (!is_capturing) { /* a captured description arrives only when its graph runs */
        memcpy(page.mirror + page.used, ctx->draft.data, (size_t)bytes);
        page.entries[page.entry_count++] = {page.used, bytes};
    }
    *on_device = page.on_device + page.used;
    page.used += room;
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

kern_status draft_descriptors(context *ctx, int64_t bytes, void **draft)
{
    KERNI_TRY(kerni_borrow(nullptr, &ctx->draft, bytes, draft));
    memset(*draft, 0, (size_t)bytes);
    return KERN_OK;
}

kern_status keep_descriptors(context *ctx, int64_t bytes, const void **on_device)
{
    const bool is_capturing = is_captured(ctx->stream);
    *on_device = find(*ctx->descriptors, ctx->draft.data, bytes);
    if (!*on_device)
        KERNI_TRY(append(ctx, bytes, is_capturing, on_device));
    ctx->descriptors->is_in_a_graph |= is_capturing;
    return KERN_OK;
}

} // namespace kerni
