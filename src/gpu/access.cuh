/* Loads and stores at any address in global memory. Each is as wide as the alignment allows, up to 16 bytes,
 * and touches no byte past the count that it is given. */
#ifndef KERNI_GPU_ACCESS_CUH
#define KERNI_GPU_ACCESS_CUH

#include <type_traits>

#include "gpu/context.cuh"

namespace kerni
{

/* The widest access. */
constexpr int VECTOR_BYTES = 16;

/* Bytes in registers. */
template <int BYTES> struct packed {
    static constexpr int WORDS = (BYTES + 3) / 4;
    uint32_t words[WORDS];

    /* Field `i`, counting from the lowest, where each field has `bits` bits. */
    __device__ uint32_t field(int bits, int i) const
    {
        return words[i * bits / 32] >> i * bits % 32 & ~0U >> (32 - bits);
    }
    /* The field must be zero so far. */
    __device__ void set_field(int bits, int i, uint32_t x)
    {
        words[i * bits / 32] |= (x & ~0U >> (32 - bits)) << i * bits % 32;
    }
};

/* Selectors for __byte_perm(a, b, selector). Each hex digit, from the lowest, picks a byte of the result: 0
 * to 3 from `a`, and 4 to 7 from `b`. */
constexpr unsigned LOW_HALVES = 0x5410, HIGH_HALVES = 0x7632;
constexpr unsigned INTERLEAVE_LOW_BYTES = 0x5140, INTERLEAVE_HIGH_BYTES = 0x7362;
constexpr unsigned BYTE_UNDER_SECOND =
    0x7650; /* plus i: `b`, with its lowest byte replaced by byte i of `a` */

DEVICE bool is_aligned(const void *p, int bytes) { return (uintptr_t)p % bytes == 0; }

/* Clamps `left`, a count of remaining things that may be negative or huge, to [0, most]. */
DEVICE int up_to(int most, int64_t left) { return (int)kerni_max(0, kerni_min(most, left)); }

/* Reads the first `bytes` of a word, which may be any number. The other bytes are zero. */
DEVICE uint32_t load_word(const uint8_t *p, int bytes)
{
    if (bytes >= 4 && is_aligned(p, 4))
        return *reinterpret_cast<const uint32_t *>(p);
    if (bytes == 2 && is_aligned(p, 2))
        return *reinterpret_cast<const uint16_t *>(p);
    uint32_t word = 0;
    UNROLL
    for (int i = 0; i < 4; i++)
        word |= i < bytes ? uint32_t{p[i]} << 8 * i : 0;
    return word;
}

DEVICE void store_word(uint8_t *p, int bytes, uint32_t word)
{
    if (bytes >= 4 && is_aligned(p, 4))
        *reinterpret_cast<uint32_t *>(p) = word;
    else if (bytes == 2 && is_aligned(p, 2))
        *reinterpret_cast<uint16_t *>(p) = (uint16_t)word;
    else {
        UNROLL
        for (int i = 0; i < 4; i++)
            if (i < bytes)
                p[i] = (uint8_t)(word >> 8 * i);
    }
}

/* The widest vector type that divides BYTES, a multiple of 8. */
template <int BYTES> using widest = std::conditional_t<BYTES == 8, uint2, uint4>;

template <typename Vector> DEVICE void split(const Vector &v, uint32_t *words)
{
    words[0] = v.x;
    words[1] = v.y;
    if constexpr (sizeof v == 16) {
        words[2] = v.z;
        words[3] = v.w;
    }
}

template <typename Vector> DEVICE Vector join(const uint32_t *words)
{
    if constexpr (sizeof(Vector) == 16)
        return {words[0], words[1], words[2], words[3]};
    else
        return {words[0], words[1]};
}

/* Reads the first `bytes`, at most BYTES. The rest are zero. */
template <int BYTES> DEVICE packed<BYTES> load(const void *p, int bytes = BYTES)
{
    p = as_global(p);
    packed<BYTES> r;
    if constexpr (BYTES >= 8) {
        if (bytes == BYTES && is_aligned(p, sizeof(widest<BYTES>))) {
            UNROLL
            for (int i = 0; i < BYTES / (int)sizeof(widest<BYTES>); i++)
                split(static_cast<const widest<BYTES> *>(p)[i], r.words + 4 * i);
            return r;
        }
    }
    UNROLL
    for (int i = 0; i < r.WORDS; i++)
        r.words[i] = load_word(static_cast<const uint8_t *>(p) + 4 * i, bytes - 4 * i);
    return r;
}

template <int BYTES> DEVICE void store(void *p, const packed<BYTES> &x, int bytes = BYTES)
{
    p = as_global(p);
    if constexpr (BYTES >= 8) {
        if (bytes == BYTES && is_aligned(p, sizeof(widest<BYTES>))) {
            UNROLL
            for (int i = 0; i < BYTES / (int)sizeof(widest<BYTES>); i++)
                static_cast<widest<BYTES> *>(p)[i] = join<widest<BYTES>>(x.words + 4 * i);
            return;
        }
    }
    UNROLL
    for (int i = 0; i < x.WORDS; i++)
        store_word(static_cast<uint8_t *>(p) + 4 * i, bytes - 4 * i, x.words[i]);
}

/* ---- Whole accesses at a multiple of their size, which the host must have checked. They have no branches,
 * so several can be in flight together. ---- */

template <int BYTES>
using aligned_unit = std::conditional_t<
    BYTES == 1, uint8_t,
    std::conditional_t<BYTES == 2, uint16_t, std::conditional_t<BYTES == 4, uint32_t, widest<BYTES>>>>;

/* READ_ONLY promises that no thread of the kernel writes the memory. */
enum access_kind { READ_ONLY, WRITABLE };

/* More than 16 bytes need an alignment of only 16. */
template <int BYTES, access_kind KIND = READ_ONLY> DEVICE packed<BYTES> load_aligned(const void *p)
{
    const auto *units = static_cast<const aligned_unit<BYTES> *>(as_global(p));
    packed<BYTES> r;
    UNROLL
    for (int i = 0; i < BYTES / (int)sizeof *units; i++) {
        const aligned_unit<BYTES> unit = KIND == READ_ONLY ? __ldg(units + i) : units[i];
        if constexpr (BYTES <= 4)
            r.words[0] = unit;
        else
            split(unit, r.words + 4 * i);
    }
    return r;
}

template <int BYTES> DEVICE void store_aligned(void *p, const packed<BYTES> &x)
{
    auto *units = static_cast<aligned_unit<BYTES> *>(as_global(p));
    UNROLL
    for (int i = 0; i < BYTES / (int)sizeof *units; i++) {
        if constexpr (BYTES <= 4)
            units[0] = (aligned_unit<BYTES>)x.words[0];
        else
            units[i] = join<widest<BYTES>>(x.words + 4 * i);
    }
}

/* ---- Chunks: N neighbouring elements, of which the first `count` are in memory ---- */

template <typename T, int N> struct chunk {
    T at[N];
};

/* Converts the bits of an f32, f16 or bf16 to a float. */
DEVICE float widen(kern_dtype type, uint32_t bits)
{
    return type == KERN_F16 ? __half2float(__ushort_as_half((uint16_t)bits))
                            : __uint_as_float(type == KERN_BF16 ? bits << 16 : bits);
}

/* Rounds a float to the bits of an f16 or bf16. */
DEVICE uint32_t narrow(kern_dtype type, float x)
{
    return type == KERN_F16 ? __half_as_ushort(__float2half_rn(x)) : kerni_f32_to_bf16(x);
}

template <int N>
DEVICE chunk<float, N> load_floats(kern_dtype type, const void *array, int64_t first, int count = N)
{
    chunk<float, N> r;
    if (type == KERN_F32) {
        const auto x = load<4 * N>(static_cast<const char *>(array) + 4 * first, 4 * count);
        UNROLL
        for (int i = 0; i < N; i++)
            r.at[i] = __uint_as_float(x.words[i]);
    } else {
        const auto x = load<2 * N>(static_cast<const char *>(array) + 2 * first, 2 * count);
        UNROLL
        for (int i = 0; i < N; i++)
            r.at[i] = widen(type == KERN_F16 ? KERN_F16 : KERN_BF16, x.field(16, i));
    }
    return r;
}

DEVICE float load_float(kern_dtype type, const void *array, int64_t i)
{
    return load_floats<1>(type, array, i).at[0];
}

template <int N>
DEVICE void store_floats(kern_dtype type, void *array, int64_t first, const chunk<float, N> &x, int count = N)
{
    if (type == KERN_F32) {
        packed<4 * N> bits;
        UNROLL
        for (int i = 0; i < N; i++)
            bits.words[i] = __float_as_uint(x.at[i]);
        store(static_cast<char *>(array) + 4 * first, bits, 4 * count);
    } else {
        packed<2 *N> bits = {};
        UNROLL
        for (int i = 0; i < N; i++)
            bits.set_field(16, i, narrow(type, x.at[i]));
        store(static_cast<char *>(array) + 2 * first, bits, 2 * count);
    }
}

/* kerni_index_at() in one load, where that function would read byte by byte. Unaligned indices are rare, so
 * their path is short rather than fast. */
DEVICE int64_t load_index(kern_dtype type, const void *array, int64_t i)
{
    array = as_global(array);
    const int size = type == KERN_I32 ? 4 : 8;
    if (((uintptr_t)array & (size - 1)) == 0)
        return type == KERN_I32 ? static_cast<const int32_t *>(array)[i]
                                : static_cast<const int64_t *>(array)[i];
    const auto *bytes = static_cast<const uint8_t *>(array) + size * i;
    int64_t value = (int8_t)bytes[size - 1]; // NOLINT(bugprone-signed-char-misuse): it carries the sign
    NO_UNROLL
    for (int at = size - 2; at >= 0; at--)
        value = value * 256 + bytes[at];
    return value;
}

DEVICE void store_index(kern_dtype type, void *array, int64_t i, int64_t value)
{
    const int size = type == KERN_I32 ? 4 : 8;
    store(static_cast<char *>(array) + size * i,
          packed<8>{{(uint32_t)value, (uint32_t)((uint64_t)value >> 32)}}, size);
}

/* ---- Integer keys that order as their floats do: see kerni_flip_key() ---- */

DEVICE int32_t key_of(float x) { return kerni_flip_key((int32_t)__float_as_uint(x)); }
DEVICE float value_of(int32_t key) { return __uint_as_float((uint32_t)kerni_flip_key(key)); }

} // namespace kerni

#endif
