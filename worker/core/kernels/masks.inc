// A mask has a bit for each of 64 bytes of text.

inline uint64_t bit(size_t position) { return uint64_t{1} << position; }
inline uint32_t lowest(uint64_t mask) { return static_cast<uint32_t>(__builtin_ctzll(mask)); }
inline uint32_t highest(uint64_t mask) { return static_cast<uint32_t>(63 - __builtin_clzll(mask)); }

// The bytes that come right after one in `mask`; `earlier` is the same mask of the block before.
inline uint64_t after(uint64_t mask, uint64_t earlier) { return mask << 1 | earlier >> 63; }

// Each run of `runs` from its seed to its end.
inline uint64_t spread(uint64_t seeds, uint64_t runs) { return ((runs + (seeds & runs)) ^ runs) & runs; }

// The same where a run may have many seeds.
inline uint64_t fill(uint64_t seeds, uint64_t runs) { return spread(seeds, runs) | (seeds & runs); }

// Appends `base` plus the position of each bit. Writes up to 64 values, whatever the count.
#ifdef TOKENMILL_AVX512
[[gnu::always_inline]] inline uint32_t* append_positions(uint32_t* to, uint32_t base, uint64_t bits) {
    const __m512i all = Block::places(), positions = _mm512_mask_compress_epi8(all, bits, all);
    const auto write = [&](int row, __m128i sixteen) {
        _mm512_storeu_si512(to + 16 * row, _mm512_add_epi32(_mm512_cvtepu8_epi32(sixteen), _mm512_set1_epi32(base)));
    };
    const int count = __builtin_popcountll(bits);
    write(0, _mm512_castsi512_si128(positions));
    write(1, _mm512_extracti32x4_epi32(positions, 1));
    if (count > 32) [[unlikely]] {
        write(2, _mm512_extracti32x4_epi32(positions, 2));
        write(3, _mm512_extracti32x4_epi32(positions, 3));
    }
    return to + count;
}
#else
// For each byte, the positions of its bits.
alignas(32) constexpr auto kPositions = [] {
    std::array<std::array<uint32_t, 8>, 256> table{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
        for (uint32_t position = 0, count = 0; position < 8; ++position) {
            if (byte >> position & 1) table[byte][count++] = position;
        }
    }
    return table;
}();

[[gnu::always_inline]] inline uint32_t* append_positions(uint32_t* to, uint32_t base, uint64_t bits) {
    using Eight [[gnu::vector_size(32)]] = uint32_t;
    Eight bases = Eight{} + base, step = Eight{} + 8;
#ifdef TOKENMILL_AVX2
    // Or GCC would make each later vector of bases anew from a number.
    asm("" : "+x"(bases), "+x"(step));
#endif
#pragma GCC unroll 8
    for (int shift = 0; shift < 64; shift += 8, bases += step) {
        const size_t byte = bits >> shift & 0xFF;
        Eight positions;
        std::memcpy(&positions, &kPositions[byte], sizeof positions);
        positions += bases;
        std::memcpy(to, &positions, sizeof positions);
        to += __builtin_popcountll(byte);
    }
    return to;
}
#endif
