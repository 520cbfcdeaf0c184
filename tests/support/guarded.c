/* The code that runs for each buffer avoids ck_assert(), which makes a system call even when it holds. */
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"

/* Pages that a test maps once, and uses for one buffer after another: mapping and faulting in pages for each
 * buffer would take a third of the suites' time. The page before `open`, and those after the first
 * `open_bytes`, allow no access. */
typedef struct mapping {
    unsigned char *open, *data; /* the usable pages, and the buffer in them */
    int64_t open_bytes, bytes;
    int64_t capacity; /* the most that open_bytes can be */
    bool is_read_only;
} mapping;

static mapping mappings[2048];
static int mapped; /* this many of them hold a buffer */

/* Makes exactly the first `open_bytes` writable, in new pages if there are too few. Returns whether it could.
 */
static bool open_pages(mapping *m, int64_t open_bytes, int64_t page)
{
    if (open_bytes > m->capacity) {
        if (m->open)
            munmap(m->open - page, (size_t)(m->capacity + 2 * page));
        const int64_t capacity = 2 * open_bytes;
        unsigned char *base =
            mmap(NULL, (size_t)(capacity + 2 * page), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (base == MAP_FAILED)
            return false;
        *m = (mapping){.open = base + page, .capacity = capacity};
    }
    const int64_t excess = m->open_bytes - open_bytes;
    if (excess > 0 && mprotect(m->open + open_bytes, (size_t)excess, PROT_NONE) != 0)
        return false;
    if ((excess < 0 || m->is_read_only) && mprotect(m->open, (size_t)open_bytes, PROT_READ | PROT_WRITE) != 0)
        return false;
    m->open_bytes = open_bytes;
    m->is_read_only = false;
    return true;
}

void *guarded_aligned(int64_t bytes, int64_t alignment)
{
    int64_t page = sysconf(_SC_PAGESIZE), open_bytes = (bytes + 64 + page) / page * page;
    mapping *m = &mappings[mapped];
    if (mapped == COUNT(mappings) || !open_pages(m, open_bytes, page))
        ck_abort_msg("cannot map buffer %d, of %" PRId64 " bytes", mapped, bytes);
    memset(m->open, UNTOUCHED, (size_t)open_bytes);
    const int64_t starts[] = {0, open_bytes - bytes, open_bytes - bytes, random_in(0, 63),
                              4 * random_in(0, 15)};
    m->data = m->open + RANDOM_OF(starts) / alignment * alignment;
    m->bytes = bytes;
    mapped++;
    return m->data;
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
    for (mapping *m = mappings; m < mappings + mapped; m++) {
        if (m->data == memory && mprotect(m->open, (size_t)m->open_bytes, PROT_READ) == 0) {
            m->is_read_only = true;
            return;
        }
    }
    ck_abort_msg("cannot protect this memory");
}

bool is_untouched(const void *memory, int64_t bytes)
{
    const unsigned char *p = memory;
    return bytes == 0 || (p[0] == UNTOUCHED && memcmp(p, p + 1, (size_t)bytes - 1) == 0);
}

void release_guarded(void)
{
    while (mapped > 0) {
        const mapping *m = &mappings[--mapped];
        int64_t before = m->data - m->open;
        if (!is_untouched(m->open, before) ||
            !is_untouched(m->data + m->bytes, m->open_bytes - before - m->bytes))
            ck_abort_msg("bytes around buffer %d, of %" PRId64 " bytes, were written", mapped, m->bytes);
    }
}
