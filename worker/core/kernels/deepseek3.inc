// DeepSeek V3. Numbers and runs of kanji and kana are cut out first. Then it is like Llama 3, but only ASCII letters
// take punctuation in front, and control characters are apart from punctuation.

inline bool is_kanji_or_kana(char32_t code) {
    return (code >= 0x4E00 && code <= 0x9FA5) || (code >= 0x3040 && code <= 0x30FF);
}

// The same for a block, told from the first bytes of each character.
[[gnu::always_inline]] inline uint64_t kanji_and_kana(const char* text, const Classes& now, uint64_t earlier) {
    if (!now.high) return 0;
    const Block first(text), second(text + 1), third(text + 2);
    const uint64_t up_to_9fa5 = second.between(0x80, 0xBD) | (second.equal(0xBE) & third.between(0x80, 0xA5));
    const uint64_t leads = (first.equal(0xE3) & second.between(0x81, 0x83)) |
                           (first.equal(0xE4) & second.between(0xB8, 0xBF)) | first.between(0xE5, 0xE8) |
                           (first.equal(0xE9) & up_to_9fa5);
    return leads | spread(after(leads, earlier), now.continuation);
}

inline char32_t next_code(const char* text) { return utf8::decode_valid(text + utf8::announced_size(*text)).code; }

void scan_deepseek3(std::string_view view, const uint8_t* table, Buffer<uint32_t>& ends) {
    constexpr uint8_t kLetters = unicode::Letter | unicode::Mark;
    struct Masks {
        uint64_t kanji = 0, wide_sign = 0, sign = 0, control = 0, leader = 0, led = 0, tail = 0;
    } before;
    WordStarts<true> words(view, ends);
    for_each_block<kLetters>(
        view, table, [&](uint32_t base, const Classes& now, const Classes& earlier) TOKENMILL_INLINE {
            const char* text = view.data() + base;
            const Block block(text);
            Masks is;
            is.kanji = kanji_and_kana(text, now, before.kanji);
            is.wide_sign =
                with_flags<unicode::Punctuation | unicode::Symbol>(table, text, now, now.other, before.wide_sign);
            is.sign = is.wide_sign | (now.other & block.between('!', '~'));
            is.control = now.other & ~is.sign;  // or unassigned
            const uint64_t cuts = is.kanji ^ after(is.kanji, before.kanji);

            const uint64_t after_sign = after(is.sign, before.sign);
            const uint64_t sign_starts = is.sign & (cuts | (~after_sign & ~after(now.space, earlier.space)));
            is.leader = sign_starts & ~now.high;
            is.led = spread(after(is.leader, before.leader) | before.led >> 63, now.letter & ~now.high);
            is.tail = spread((after_sign & ~cuts) | before.tail >> 63, now.newline);
            const uint64_t goes_on = after((now.letter & ~is.led) | now.blank() | is.control,
                                           (earlier.letter & ~before.led) | earlier.blank() | before.control);
            uint64_t starts = cuts | sign_starts | (now.letter & ~is.led & ~goes_on) |
                              (is.control & ~after(is.control, before.control));

            // The last of several control characters goes with the letters after it.
            for (uint64_t rest = is.control & ~now.continuation & ~starts; rest; rest &= rest - 1) [[unlikely]] {
                const char* at = text + lowest(rest);
                const char32_t next = next_code(at);
                const bool same_piece = is_kanji_or_kana(next) == is_kanji_or_kana(utf8::decode_valid(at).code);
                if (same_piece && table[next] & kLetters) starts |= rest & -rest;
            }

            // Whitespace stays whole before what was cut out first.
            constexpr uint8_t kKeepsWhole = unicode::Whitespace | unicode::Number;
            uint64_t last_blanks =
                followed_by_other<kKeepsWhole>(table, text, now, now.blank(), now.whitespace | now.number);
            for (uint64_t rest = last_blanks & (is.kanji >> 1 | now.high | bit(63)); rest; rest &= rest - 1) {
                if (is_kanji_or_kana(next_code(text + lowest(rest)))) last_blanks &= ~(rest & -rest);
            }
            words.add(base, now, earlier, starts | last_blanks, is.tail);
            before = is;
        });
    words.finish(ends);
}
