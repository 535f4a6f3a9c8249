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

inline uint8_t flags_at(const uint8_t* table, const char* text) { return table[utf8::decode_valid(text).code]; }

struct Classes {
    uint64_t letter = 0, number = 0, whitespace = 0, other = 0;
    uint64_t space = 0, newline = 0, apostrophe = 0;
    // Bytes of characters beyond ASCII, and those among them that are not a character's first.
    uint64_t high = 0, continuation = 0;
    // Only if `classify` is asked for case.
    uint64_t upper = 0, lower = 0, mark = 0;

    uint64_t blank() const { return whitespace & ~newline; }
};

// Has the flags of each character beyond ASCII at its first byte, and zero elsewhere. Writing bytes and asking the
// block about them is cheaper than setting a bit in a mask for each class.
struct WideFlags {
    alignas(64) char bytes[64] = {};

    // A loop for each size, so that decoding needs no branch.
    template <class Decode>
    [[gnu::always_inline]] void look_up(const uint8_t* table, const char* text, uint64_t leads, Decode decode) {
        for (; leads; leads &= leads - 1) bytes[lowest(leads)] = static_cast<char>(table[decode(text + lowest(leads))]);
    }
};

template <uint8_t kLetters, bool kWithCase = false>
[[gnu::always_inline]] inline Classes classify(const uint8_t* table, const char* text, const Classes& earlier) {
    const Block block(text);
    Classes now;
    now.letter = block.between('a', 'z', 0x20);
    now.number = block.between('0', '9');
    now.space = block.equal(' ');
    now.whitespace = now.space | block.between('\t', '\r');
    now.newline = block.equal('\n') | block.equal('\r');
    now.apostrophe = block.equal('\'');
    now.high = block.high();
    if constexpr (kWithCase) {
        now.upper = block.between('A', 'Z');
        now.lower = now.letter & ~now.upper;
    }
    if (now.high) {
        now.continuation = block.between(0x80, 0xBF);
        // These first bytes start nothing but letters: most of Han and Hangul, and of Cyrillic, which has case.
        uint64_t plain = block.between(0xE5, 0xE9) | block.between(0xEB, 0xEC);
        if constexpr (!kWithCase) plain |= block.between(0xD0, 0xD1);
        now.letter |= plain;
        const uint64_t leads = now.high & ~now.continuation & ~plain;
        const uint64_t two = block.between(0xC0, 0xDF), three = block.between(0xE0, 0xEF);
        WideFlags found;
        found.look_up(table, text, leads & two, [](const char* at) { return (at[0] & 0x1Fu) << 6 | (at[1] & 0x3Fu); });
        found.look_up(table, text, leads & three,
                      [](const char* at) { return (at[0] & 0x0Fu) << 12 | (at[1] & 0x3Fu) << 6 | (at[2] & 0x3Fu); });
        found.look_up(table, text, leads & ~(two | three), [](const char* at) { return utf8::decode_valid(at).code; });
        const Block flags(found.bytes);
        const auto add = [&](uint64_t& mask, uint64_t earlier_mask, uint8_t any) {
            // With all other bits set, a byte is just those bits if it has none of `any`.
            const auto rest = static_cast<uint8_t>(~any);
            mask |= ~flags.between(rest, rest, rest);
            mask |= spread(after(mask, earlier_mask), now.continuation);
        };
        add(now.letter, earlier.letter, kLetters);
        add(now.number, earlier.number, unicode::Number);
        add(now.whitespace, earlier.whitespace, unicode::Whitespace);
        if constexpr (kWithCase) {
            add(now.upper, earlier.upper, kUppercase);
            add(now.lower, earlier.lower, kLowercase);
            add(now.mark, earlier.mark, unicode::Mark);
        }
    }
    now.other = ~(now.letter | now.number | now.whitespace);
    return now;
}

// Those characters in `among` that lie beyond ASCII and have one of `kFlags`; `earlier` is the block before's answer.
template <uint8_t kFlags>
[[gnu::always_inline]] inline uint64_t with_flags(const uint8_t* table, const char* text, const Classes& now,
                                                  uint64_t among, uint64_t earlier) {
    uint64_t leads = 0;
    for (uint64_t rest = among & now.high & ~now.continuation; rest; rest &= rest - 1) {
        leads |= rest & -rest & -uint64_t{(flags_at(table, text + lowest(rest)) & kFlags) != 0};
    }
    return leads | spread(after(leads, earlier), now.continuation);
}

// The first bytes of those characters in `among` that are followed by a character with none of `kFlags`.
// `flagged` has the block's characters with one of them.
template <uint8_t kFlags>
[[gnu::always_inline]] inline uint64_t followed_by_other(const uint8_t* table, const char* text, const Classes& now,
                                                         uint64_t among, uint64_t flagged) {
    const uint64_t narrow = among & ~now.high;
    const auto next = static_cast<uint8_t>(text[64]);
    uint8_t next_flags = table[next];
    if (next >= 0xC0) next_flags = flags_at(table, text + 64);
    uint64_t found = narrow & ~(flagged >> 1 | uint64_t{(next_flags & kFlags) != 0} << 63);
    for (uint64_t wide = among & now.high & ~now.continuation; wide; wide &= wide - 1) [[unlikely]] {
        const char* at = text + lowest(wide);
        if (!(flags_at(table, at + utf8::announced_size(*at)) & kFlags)) found |= wide & -wide;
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
