// Character classes of 64 bytes of text, as masks. Every byte of a character has that character's class.

inline uint8_t flags_at(const uint8_t* table, const char* text) { return table[utf8::decode_valid(text).code]; }

struct Classes {
    uint64_t letter, number, whitespace, other;
    uint64_t space, newline, apostrophe;
    // Bytes of characters beyond ASCII, and those among them that are not a character's first.
    uint64_t high, continuation;
    // Only if case is asked for.
    uint64_t upper, lower, mark, slash;

    uint64_t blank() const { return whitespace & ~newline; }
};

// The classes of a stretch of blocks. Each pass over them is a short loop, whose constants stay in registers.
template <uint8_t kLetters, bool kWithCase>
struct Classifier {
    static constexpr size_t kBlocks = 32;

    // `blocks[-1]` is the block before the text.
    [[gnu::noinline]] static void classify(const uint8_t* table, const char* text, size_t count, Classes* blocks) {
        uint8_t wide[kBlocks], *last = wide;
        for (size_t i = 0; i < count; ++i) {
            set_ascii(Block(text + 64 * i), blocks[i]);
            *last = static_cast<uint8_t>(i);
            last += blocks[i].high != 0;
        }
        if (last != wide) add_wide(table, text, {wide, last}, blocks);
    }

    [[gnu::always_inline]] static void set_ascii(const Block& block, Classes& now) {
        now.letter = block.between('a', 'z', 0x20);
        now.number = block.between('0', '9');
        now.space = block.equal(' ');
        now.whitespace = now.space | block.between('\t', '\r');
        now.newline = block.equal('\n') | block.equal('\r');
        now.apostrophe = block.equal('\'');
        now.high = block.high();
        now.other = ~(now.letter | now.number | now.whitespace);
        if constexpr (kWithCase) {
            now.upper = block.between('A', 'Z');
            now.lower = now.letter & ~now.upper;
            now.mark = 0;
            now.slash = block.equal('/');
        }
    }

    // For the blocks with characters beyond ASCII. It writes each one's flags at its first byte and then asks a block
    // about them, which is cheaper than setting a bit in a mask for each class.
    [[gnu::noinline]] static void add_wide(const uint8_t* table, const char* text, std::span<const uint8_t> wide,
                                           Classes* blocks) {
        alignas(64) char flags[64 * kBlocks];
        uint32_t leads[32 * kBlocks + 64], *last = leads;
        for (const uint32_t i : wide) {
            const Block block(text + 64 * i);
            Classes& now = blocks[i];
            now.continuation = block.between(0x80, 0xBF);
            // These first bytes start nothing but letters: most of Han and Hangul, and of Cyrillic, which has case.
            uint64_t plain = block.between(0xE5, 0xE9) | block.between(0xEB, 0xEC);
            if constexpr (!kWithCase) plain |= block.between(0xD0, 0xD1);
            now.letter |= plain;
            last = append_positions(last, 64 * i, now.high & ~now.continuation & ~plain);
            std::memset(flags + 64 * i, 0, 64);
        }
        for (const uint32_t at : std::span(leads, last)) {
            flags[at] = static_cast<char>(table[utf8::decode_wide(text + at)]);
        }
        for (const uint32_t i : wide) {
            const Block block(flags + 64 * i);
            Classes& now = blocks[i];
            const Classes& earlier = (&now)[-1];
            const auto add = [&](uint64_t& mask, uint64_t earlier_mask, uint8_t any) {
                // With all other bits set, a byte is just those bits if it has none of `any`.
                const auto rest = static_cast<uint8_t>(~any);
                mask |= ~block.between(rest, rest, rest);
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
            now.other = ~(now.letter | now.number | now.whitespace);
        }
    }
};

// Calls `step` with the offset and the classes of each block, and those of the block before. It is compiled twice,
// since much of a scanner falls away for a block of ASCII.
template <uint8_t kLetters, bool kWithCase = false, class Step>
[[gnu::always_inline]] inline void for_each_block(std::string_view view, const uint8_t* table, Step step) {
    using Stretch = Classifier<kLetters, kWithCase>;
    Classes blocks[1 + Stretch::kBlocks];
    blocks[0] = {};
    for (uint32_t base = 0;; blocks[0] = blocks[Stretch::kBlocks]) {
        const size_t count = std::min(Stretch::kBlocks, (view.size() - base + 63) / 64);
        Stretch::classify(table, view.data() + base, count, blocks + 1);
        for (const Classes *now = blocks + 1, *const end = now + count; now != end; ++now, base += 64) {
            if (now->high) {
                step(base, *now, now[-1]);
                continue;
            }
            Classes ascii = *now;
            ascii.high = ascii.continuation = ascii.mark = 0;
            if constexpr (kWithCase) ascii.lower = ascii.letter & ~ascii.upper;
            step(base, ascii, now[-1]);
        }
        if (base >= view.size()) return;
    }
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
