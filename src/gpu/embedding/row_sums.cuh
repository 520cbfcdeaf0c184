/* One lane's share of a bag: loading its bytes of a row, adding them in the CPU's order, and storing the
 * sums. */
#ifndef KERNI_GPU_EMBEDDING_ROW_SUMS_CUH
#define KERNI_GPU_EMBEDDING_ROW_SUMS_CUH

#include "gpu/formulas.cuh"

namespace kerni
{

/* What a kernel must know of a row format when it is compiled. The header's place in the row is left to run
 * time. */
enum class element { F32, F16, BF16, BARE_FP8, Q8, Q8_F16_HEADER, Q4, Q2, FP8, COUNT };

__host__ __device__ constexpr int bits_of(element e)
{
    switch (e) {
    case element::F32: return 32;
    case element::F16:
    case element::BF16: return 16;
    case element::Q4: return 4;
    case element::Q2: return 2;
    default: return 8;
    }
}

/* What one thread found out about a position, for all the lanes that sum its row. It is all zeros for a
 * position that names no row. */
struct alignas(16) staged_lookup {
    const char *row;
    float scale, bias; /* times the sample weight; but for FP8, `bias` holds the row's divisor */
};

/* Where a lane works in every row. */
struct lane_place {
    int64_t codes;      /* bytes from the start of a row */
    int bytes, columns; /* of its codes: fewer than usual at the end of a row that is not ALIGNED */
    int mantissa_bits;  /* of FP8; or of the f32 that an integer code is decoded in */
};

/* For ALIGNED rows the host has checked that every access is whole, and at a multiple of its size. */
template <element E, int BYTES, bool ALIGNED> struct row_sums {
    static constexpr int BITS = bits_of(E), COLUMNS = 8 * BYTES / BITS;
    static constexpr bool IS_PLAIN = E <= element::BARE_FP8, IS_AFFINE = !IS_PLAIN && E != element::FP8,
                          HAS_F32_HEADER = E == element::Q8 || E == element::FP8;
    using codes = packed<BYTES>;

    float sums[COLUMNS] = {};
    float biases = 0;

    DEVICE packed<8> load_header(const char *at)
    {
        if (!ALIGNED)
            return load<8>(at, HAS_F32_HEADER ? 8 : 4);
        return {{load_aligned<4>(at).words[0], E == element::Q8 ? load_aligned<4>(at + 4).words[0] : 0}};
    }

    /* Folds a row's header into a lookup whose `scale` holds only its sample weight so far. */
    DEVICE void apply_header(const packed<8> &header, staged_lookup *l)
    {
        const auto number = [&](int i) {
            return HAS_F32_HEADER ? __uint_as_float(header.words[i]) : widen(KERN_F16, header.field(16, i));
        };
        l->bias = IS_AFFINE ? __fmul_rn(number(1), l->scale) : number(0);
        l->scale = IS_AFFINE ? __fmul_rn(number(0), l->scale) : l->scale;
    }

    DEVICE codes load_codes(const char *row, const lane_place &p)
    {
        return ALIGNED ? load_aligned<BYTES>(row + p.codes) : load<BYTES>(row + p.codes, p.bytes);
    }

    /* Converting an integer is slow. So the code's byte, with the other codes masked out, is put under the
     * exponent that makes the lowest bit worth 1. One mask serves the four bytes of a word.
     *
     * The permutation has room for one constant, which must be its selector: nvcc would otherwise load a
     * selector for every code. So the exponent comes from `p`, whose value nvcc cannot know. */
    DEVICE float code_as_float(const codes &c, int i, const lane_place &p)
    {
        constexpr uint32_t EACH_BYTE = 0x01010101, EXPONENT_BIAS = 127;
        const uint32_t masked =
            c.words[i * BITS / 32] >> i * BITS % 8 & kerni_top_code(BITS % 16) * EACH_BYTE;
        const uint32_t exponent = (EXPONENT_BIAS + p.mantissa_bits) << F32_MANTISSA_BITS;
        const uint32_t bits = __byte_perm(masked, exponent, BYTE_UNDER_SECOND + i * BITS / 8 % 4);
        return __fsub_rn(__uint_as_float(bits), 1 << F32_MANTISSA_BITS);
    }

    /* The code is an f16 that lacks the top bit of its exponent and the end of its mantissa. */
    DEVICE float bare_fp8_as_float(uint32_t code)
    {
        return __fmul_rn(widen(KERN_F16, (code + (code & 0x80)) << 7), 1 / KERNI_BARE_FP8_DIVISOR);
    }

    __device__ void add_to_all(float x)
    {
        UNROLL
        for (int i = 0; i < COLUMNS; i++)
            sums[i] = __fadd_rn(sums[i], x);
    }

    /* Ends a piece of the bag, and begins the next. As on the CPU, a piece's biases are summed apart and
     * added at its end, except that its first bias joins the sums at once. */
    __device__ void begin_piece(float first_bias)
    {
        if (!IS_AFFINE)
            return;
        add_to_all(biases);
        add_to_all(first_bias);
        biases = -first_bias;
    }

    __device__ void add(const codes &c, const staged_lookup &l, const lane_place &p)
    {
        UNROLL
        for (int i = 0; i < COLUMNS; i++) {
            float x;
            if constexpr (IS_AFFINE)
                x = code_as_float(c, i, p);
            else if constexpr (E == element::BARE_FP8)
                x = bare_fp8_as_float(c.field(BITS, i));
            else if constexpr (IS_PLAIN)
                x = widen(kern_dtype(KERN_F32 + int(E)), c.field(BITS, i));
            else
                x = __fdiv_rn(fp8_decode(p.mantissa_bits, c.field(BITS, i)), l.bias);
            sums[i] = __fmaf_rn(x, l.scale, sums[i]);
        }
        if (IS_AFFINE)
            biases = __fadd_rn(biases, l.bias);
    }

    __device__ void end_bag()
    {
        if (IS_AFFINE)
            add_to_all(biases);
    }

    __device__ void take_mean(int64_t length)
    {
        const float scale = __fdiv_rn(1, (float)kerni_max(length, 1));
        UNROLL
        for (int i = 0; i < COLUMNS; i++)
            sums[i] = __fmul_rn(sums[i], scale);
    }

    template <kern_dtype TYPE> __device__ void store_as(char *to, const lane_place &p) const
    {
        constexpr int SIZE = TYPE == KERN_F32 ? 4 : 2;
        packed<SIZE *COLUMNS> bits = {};
        UNROLL
        for (int i = 0; i < COLUMNS; i++)
            bits.set_field(8 * SIZE, i, TYPE == KERN_F32 ? __float_as_uint(sums[i]) : narrow(TYPE, sums[i]));
        if (ALIGNED)
            store_aligned(to, bits);
        else
            store(to, bits, SIZE * p.columns);
    }

    __device__ void store_to(kern_dtype type, char *to, const lane_place &p) const
    {
        if (type == KERN_F32)
            store_as<KERN_F32>(to, p);
        else if (type == KERN_F16)
            store_as<KERN_F16>(to, p);
        else
            store_as<KERN_BF16>(to, p);
    }
};

} // namespace kerni

#endif
