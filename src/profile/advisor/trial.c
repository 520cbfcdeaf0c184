#include "profile/advisor/trial.h"

bool kerni_is_live(kerni_trial *trial)
{
    trial->is_late |= kerni_os_nanoseconds() > trial->deadline;
    return !trial->only_counts && !trial->is_late && trial->status == KERN_OK;
}

void kerni_charge(kerni_trial *trial, int64_t bytes)
{
    trial->bytes = kerni_min(trial->bytes + bytes, 2 * KERNI_MAX_LENGTH);
}

static kern_status map_small_pages(int64_t bytes, void **memory)
{
    void *pages = kerni_os_map_pages((size_t)bytes);
    if (!pages)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes", bytes);
    kerni_os_prefer_small_pages(pages, (size_t)bytes);
    *memory = pages;
    return KERN_OK;
}

/* Fills memory with random bytes from 0x30 to 0x3f, which make normal numbers below 2 in every float type.
 * After the first chunk, the memory is copied onto itself in chunks that double. */
static void fill(kerni_trial *trial, char *memory, int64_t bytes)
{
    enum { LARGEST_CHUNK = 4 << 20 };
    const uint64_t each_byte = UINT64_C(0x0101010101010101);
    uint64_t words[512];
    for (int i = 0; i < KERNI_COUNT(words); i++)
        words[i] = (kerni_random(0, (uint64_t)i) & each_byte * 0x0f) | each_byte * 0x30;
    for (int64_t done = 0, chunk; done < bytes && kerni_is_live(trial); done += chunk) {
        chunk = kerni_min(bytes - done, done ? kerni_min(done, LARGEST_CHUNK) : (int64_t)sizeof words);
        trial->status = kern_copy(trial->ctx, done ? memory : (char *)words, memory + done, chunk);
    }
}

void *kerni_trial_memory(kerni_trial *trial, kerni_place place, int64_t bytes)
{
    kerni_charge(trial, bytes < KERNI_HUGE_PAGE ? bytes : kerni_round_up(bytes, KERNI_HUGE_PAGE));
    if (!kerni_is_live(trial))
        return NULL;
    void *memory = NULL;
    trial->status = place == KERNI_ON_DEVICE ? kern_alloc_table(trial->ctx, bytes, &memory)
                    : place == KERNI_ON_HOST ? kern_alloc_host(trial->ctx, bytes, &memory)
                                             : map_small_pages(bytes, &memory);
    if (memory)
        trial->blocks[trial->block_count++] =
            (struct kerni_trial_block){.data = memory, .bytes = bytes, .place = place};
    fill(trial, memory, bytes);
    return memory;
}

void kerni_end_trial(kerni_trial *trial)
{
    (void)kern_cache_destroy(trial->ctx, trial->cache);
    for (int way = 0; way < KERNI_WAYS; way++)
        kern_weights_destroy(trial->ctx, trial->weights[way]);
    for (const struct kerni_trial_block *b = trial->blocks; b < trial->blocks + trial->block_count; b++) {
        if (b->place == KERNI_ON_SMALL_PAGES)
            kerni_os_unmap_pages(b->data, (size_t)b->bytes);
        else
            kern_free(trial->ctx, b->data);
    }
}
