/* Partial loads and stores for the tiers that have no byte masks. */
#ifndef KERNI_CPU_VEC_PART_BY_COPY_H
#define KERNI_CPU_VEC_PART_BY_COPY_H

/* Copies up to 32 bytes as two pieces that may overlap, which is quicker than a call to memcpy. */
VEC_INLINE void copy_short(char *to, const char *from, int64_t bytes)
{
    UNROLL
    for (int log = 4; log >= 0; log--) {
        int64_t piece = 1 << log;
        if (bytes >= piece) {
            memcpy(to, from, (size_t)piece);
            memcpy(to + bytes - piece, from + bytes - piece, (size_t)piece);
            return;
        }
    }
}

VEC_OUTLINE vint vint_load_part(const void *p, int64_t bytes)
{
    vint v = {0};
    copy_short((char *)&v, p, bytes);
    return v;
}

VEC_OUTLINE void vint_store_part(void *p, vint v, int64_t bytes) { copy_short(p, (const char *)&v, bytes); }

#endif
