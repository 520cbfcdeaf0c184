#include "overlap.h"

#include <cstdint>
#include <unordered_map>

#include "memory.h"
#include "report.h"

namespace emulator::overlap
{
namespace
{

constexpr Access accesses[] = {Access::read, Access::write, Access::atomic_read, Access::atomic_write};

/* For each stream and kind of access, the last piece that made one, or 0. */
struct Uses {
    uint32_t piece[2][std::size(accesses)];
};
std::unordered_map<const char *, Uses> uses_of_byte;

struct Running {
    int stream;
    size_t number, awaited;
} running;

bool clash(Access a, Access b) { return (writes(a) || writes(b)) && !(is_atomic(a) && is_atomic(b)); }

void note_byte(const char *byte, Access access)
{
    Uses &uses = uses_of_byte[byte];
    uses.piece[running.stream][static_cast<int>(access)] = running.number;
    for (Access theirs : accesses) {
        uint32_t other = uses.piece[1 - running.stream][static_cast<int>(theirs)];
        if (other > running.awaited && clash(access, theirs))
            fail(
                "race between streams: piece %zu of the %s stream %s byte %td of an allocation of %zu, which "
                "piece %u of the other %s",
                running.number, running.stream ? "second" : "first", writes(access) ? "writes" : "reads",
                byte - allocation_near(byte)->begin, allocation_near(byte)->bytes, other,
                writes(theirs) ? "writes" : "reads");
    }
}

} // namespace

void begin_piece(int stream, size_t number, size_t awaited) { running = {stream, number, awaited}; }

void end()
{
    running = {};
    uses_of_byte.clear();
}

void note(const void *address, size_t bytes, Access access)
{
    for (size_t i = 0; running.number > 0 && i < bytes; i++)
        note_byte(static_cast<const char *>(address) + i, access);
}

} // namespace emulator::overlap
