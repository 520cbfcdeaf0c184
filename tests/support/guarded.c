/* The code that runs for each buffer avoids ck_assert(), which makes a system call even when it holds. */
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"

typedef struct mapping {
    unsigned char *open, *data; /* the usable pages, and the buffer in them */
    int64_t open_bytes, bytes;
} mapping;

static mapping mappings[2048];
static int mapped;

void *guarded_aligned(int64_t bytes, int64_t alignment)
{
    int64_t page = sysconf(_SC_PAGESIZE), open_bytes = (bytes + 64 + page) / page * page;
    unsigned char *base =
        mmap(NULL, (size_t)(open_bytes + 2 * page), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == COUNT(mappings) || base == MAP_FAILED ||
        mprotect(base + page, (size_t)open_bytes, PROT_READ | PROT_WRITE) != 0)
        ck_abort_msg("cannot map buffer %d, of %" PRId64 " bytes", mapped, bytes);
    memset(base + page, UNTOUCHED, (size_t)open_bytes);
    const int64_t starts[] = {0, open_bytes - bytes, open_bytes - bytes, random_in(0, 63),
                              4 * random_in(0, 15)};
    int64_t start = RANDOM_OF(starts) / alignment * alignment;
    mappings[mapped] =
        (mapping){.open = base + page, .data = base + page + start, .open_bytes = open_bytes, .bytes = bytes};
    return mappings[mapped++].data;
}

void *guarded(int64_t bytes) { return guarded_aligned(bytes, 1); }

void *writable_copy(kern_dtype type, const void *array, int64_t n)
{
    return memcpy(guarded(n * ref_size(type)), array, (size_t)(n * ref_size(type)));
}

void *sparse_zeros(int64_t bytes)
{
    void *memory =
        mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert_msg(memory != MAP_FAILED, "cannot reserve %" PRId64 " bytes of address space", bytes);
    madvise(memory, (size_t)bytes, MADV_NOHUGEPAGE);
    return memory;
}

void make_read_only(const void *memory)
{
    for (const mapping *m = mappings; m < mappings + mapped; m++)
        if (m->data == memory && mprotect(m->open, (size_t)m->open_bytes, PROT_READ) == 0)
            return;
    ck_abort_msg("cannot protect this memory");
}

bool is_untouched(const void *memory, int64_t bytes)
{
    const unsigned char *p = memory;
    return bytes == 0 || (p[0] == UNTOUCHED && memcmp(p, p + 1, (size_t)bytes - 1) == 0);
}

void release_guarded(void)
{
    int64_t page = sysconf(_SC_PAGESIZE);
    while (mapped > 0) {
        const mapping *m = &mappings[--mapped];
        int64_t before = m->data - m->open;
        if (!is_untouched(m->open, before) ||
            !is_untouched(m->data + m->bytes, m->open_bytes - before - m->bytes))
            ck_abort_msg("bytes around buffer %d, of %" PRId64 " bytes, were written", mapped, m->bytes);
        munmap(m->open - page, (size_t)(m->open_bytes + 2 * page));
    }
}
