// Character classes of 64 bytes of text, as masks. Every byte of a character has that character's class.

inline uint64_t bit(size_t position) { return uint64_t{1} << position; }
inline uint32_t lowest(uint64_t mask) { return static_cast<uint32_t>(__builtin_ctzll(mask)); }
inline uint32_t highest(uint64_t mask) { return static_cast<uint32_t>(63 - __builtin_clzll(mask)); }

// The bytes that come right after one in `mask`; `earlier` is the same mask of the block before.
inline uint64_t after(uint64_t mask, uint64_t earlier) { return mask << 1 | earlier >> 63; }

// Each run of `runs` from its seed to its end.
inline uint64_t spread(uint64_t seeds, uint64_t runs) { return ((runs + (seeds & runs)) ^ runs) & runs; }

// The same where a run may have many seeds.
inline uint64_t fill(uint64_t seeds, uint64_t runs) { return spread(seeds, runs) | (seeds & runs); }

inline uint8_t flags_at(const char* text) { return unicode::flags(utf8::decode_valid(text).code); }

struct Classes {
    uint64_t letter = 0, number = 0, whitespace = 0, other = 0;
    uint64_t space = 0, newline = 0, apostrophe = 0;
    // Bytes of characters beyond ASCII, and those among them that are not a character's first.
    uint64_t high = 0, continuation = 0;

    uint64_t blank() const { return whitespace & ~newline; }
};

template <uint8_t kLetters>
[[gnu::always_inline]] inline Classes classify(const char* text, const Classes& earlier) {
    const Block block(text);
    Classes now;
    now.letter = block.between('a', 'z', 0x20);
    now.number = block.between('0', '9');
    now.space = block.equal(' ');
    now.whitespace = now.space | block.between('\t', '\r');
    now.newline = block.equal('\n') | block.equal('\r');
    now.apostrophe = block.equal('\'');
    now.high = block.high();
    if (now.high) {
        now.continuation = block.between(0x80, 0xBF);
        uint64_t leads = now.high & ~now.continuation;
        // These first bytes start nothing but letters: most of Cyrillic, Han and Hangul.
        const uint64_t plain = block.between(0xD0, 0xD1) | block.between(0xE5, 0xE9) | block.between(0xEB, 0xEC);
        now.letter |= plain;
        leads &= ~plain;
        // A loop for each size, so that decoding needs no branch.
        const auto look_up = [&](uint64_t these, auto decode) {
            for (; these; these &= these - 1) {
                const uint32_t at = lowest(these);
                const uint8_t flags = unicode::flags(decode(text + at));
                now.letter |= uint64_t{(flags & kLetters) != 0} << at;
                if (flags & (unicode::Number | unicode::Whitespace)) [[unlikely]] {
                    now.number |= uint64_t{(flags & unicode::Number) != 0} << at;
                    now.whitespace |= uint64_t{!(flags & unicode::Number)} << at;
                }
            }
        };
        const uint64_t two = block.between(0xC0, 0xDF), three = block.between(0xE0, 0xEF);
        look_up(leads & two, [](const char* at) { return (at[0] & 0x1Fu) << 6 | (at[1] & 0x3Fu); });
        look_up(leads & three,
                [](const char* at) { return (at[0] & 0x0Fu) << 12 | (at[1] & 0x3Fu) << 6 | (at[2] & 0x3Fu); });
        look_up(leads & ~(two | three), [](const char* at) { return utf8::decode_valid(at).code; });
        now.letter |= spread(after(now.letter, earlier.letter), now.continuation);
        now.number |= spread(after(now.number, earlier.number), now.continuation);
        now.whitespace |= spread(after(now.whitespace, earlier.whitespace), now.continuation);
    }
    now.other = ~(now.letter | now.number | now.whitespace);
    return now;
}

// Those characters in `among` that lie beyond ASCII and have one of `kFlags`; `earlier` is the block before's answer.
template <uint8_t kFlags>
[[gnu::always_inline]] inline uint64_t with_flags(const char* text, const Classes& now, uint64_t among,
                                                  uint64_t earlier) {
    uint64_t leads = 0;
    for (uint64_t rest = among & now.high & ~now.continuation; rest; rest &= rest - 1) {
        leads |= rest & -rest & -uint64_t{(flags_at(text + lowest(rest)) & kFlags) != 0};
    }
    return leads | spread(after(leads, earlier), now.continuation);
}

// The first bytes of those characters in `among` that are followed by a character with none of `kFlags`.
// `flagged` has the block's characters with one of them.
template <uint8_t kFlags>
[[gnu::always_inline]] inline uint64_t followed_by_other(const char* text, const Classes& now, uint64_t among,
                                                         uint64_t flagged) {
    const uint64_t narrow = among & ~now.high;
    const auto next = static_cast<uint8_t>(text[64]);
    uint8_t next_flags = unicode::flags(next);
    if (next >= 0xC0) next_flags = flags_at(text + 64);
    uint64_t found = narrow & ~(flagged >> 1 | uint64_t{(next_flags & kFlags) != 0} << 63);
    for (uint64_t wide = among & now.high & ~now.continuation; wide; wide &= wide - 1) [[unlikely]] {
        const char* at = text + lowest(wide);
        if (!(flags_at(at + utf8::announced_size(*at)) & kFlags)) found |= wide & -wide;
    }
    return found;
}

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
    Eight bases = Eight{} + base;
#pragma GCC unroll 8
    for (int shift = 0; shift < 64; shift += 8, bases += 8) {
        const uint32_t byte = bits >> shift & 0xFF;
        Eight positions;
        std::memcpy(&positions, &kPositions[byte], sizeof positions);
        positions += bases;
        std::memcpy(to, &positions, sizeof positions);
        to += __builtin_popcount(byte);
    }
    return to;
}
#endif
