// The popular split patterns as arithmetic on class masks. Each finds the bytes at which a word starts.
// split/ has the patterns, and the general matcher that tests compare these with.

// The size of 's, 't, 're, 've, 'm, 'll or 'd at `text`, or 0.
template <bool kAnyCase>
inline uint32_t contraction_size(const uint8_t* table, const char* text) {
    const char fold = kAnyCase ? 0x20 : 0;
    const char first = text[1] | fold, second = text[2] | fold;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
    constexpr char32_t kLongS = 0x17F;
    if (kAnyCase && text[1] == '\xC5' && text[2] == '\xBF') return table[kLongS] & kLowercase ? 3 : 0;
    return ((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l') ? 3 : 0;
}

// Makes a word of each contraction that begins at one of `apostrophes`. These may reach into the next block.
template <bool kAnyCase>
struct Contractions {
    uint64_t starts_next = 0, inside_next = 0;

    [[gnu::always_inline]] uint64_t apply(const uint8_t* table, const char* text, uint64_t apostrophes,
                                          uint64_t starts) {
        starts = (starts & ~inside_next) | starts_next;
        starts_next = inside_next = 0;
        for (; apostrophes; apostrophes &= apostrophes - 1) {
            const uint32_t at = lowest(apostrophes), size = contraction_size<kAnyCase>(table, text + at);
            if (!size) continue;
            if (at < 63)
                starts &= ~bit(at + 1);
            else
                inside_next = 1;
            (at + size < 64 ? starts : starts_next) |= bit((at + size) % 64);
        }
        return starts;
    }
};

// The bytes of the block at `base` where a word may start: not the text's first, and none past its end.
inline uint64_t inner_bytes(uint32_t base, size_t size) {
    if (base && size - base >= 64) [[likely]]
        return UINT64_MAX;
    return (size - base < 64 ? bit(size - base) - 1 : UINT64_MAX) & ~uint64_t{base == 0};
}

// Where each group of three starts in the runs of `number`. `open` digits of a group lie in the block before.
[[gnu::always_inline]] inline uint64_t groups_of_three(const Classes& now, uint64_t run_starts, uint32_t open) {
    uint64_t starts = run_starts;
    if ((now.number & now.high) | open) [[unlikely]] {
        for (uint64_t digits = now.number & ~now.continuation; digits; digits &= digits - 1) {
            const uint64_t digit = digits & -digits;
            if (run_starts & digit) open = 0;
            if (open++ % 3 == 0) starts |= digit;
        }
        return starts;
    }
    const uint64_t fourth = now.number & now.number << 1 & now.number << 2 & now.number << 3;
    uint64_t group = run_starts;
    do starts |= group = group << 3 & fourth;
    while (group << 3 & fourth);
    return starts;
}

inline uint32_t count_characters(const char* begin, const char* end) {
    uint32_t count = 0;
    for (; begin != end; ++begin) count += !utf8::is_continuation(*begin);
    return count;
}

// Writes out the words of Llama 3's pattern and its relatives, adding what they share: digits go alone or in threes,
// and whitespace is cut after its last newline.
template <bool kGroupDigits>
class WordStarts {
public:
    WordStarts(std::string_view view, Buffer<uint32_t>& ends) : view_(view), first_(ends.room(view.size() + 65)) {}

    // `taken` has the newlines that belong to the punctuation before them.
    [[gnu::always_inline]] void add(uint32_t base, const Classes& now, const Classes& earlier, uint64_t starts,
                                    uint64_t taken) {
        if constexpr (kGroupDigits) {
            const bool goes_on = now.number & earlier.number >> 63;
            const uint32_t open =
                goes_on ? count_characters(view_.data() + (to_ == first_ ? 0 : to_[-1]), view_.data() + base) : 0;
            starts |= groups_of_three(now, now.number & ~after(now.number, earlier.number), open);
        } else {
            starts |= now.number & ~now.continuation;
        }

        const uint64_t loose = now.whitespace & ~taken;
        const uint64_t loose_starts = loose & ~after(loose, std::exchange(earlier_loose_, loose));
        // A blank after a newline starts a word, unless another newline follows in the same run.
        const uint64_t tentative = now.blank() & after(now.newline, earlier.newline) & ~loose_starts;
        starts |= loose_starts | tentative;
        for (uint64_t late = now.newline & after(now.blank(), earlier.blank()); late; late &= late - 1) [[unlikely]] {
            if (const uint64_t before = starts & ((late & -late) - 1)) {
                starts &= ~(bit(highest(before)) & tentative);
            } else {
                to_ -= std::exchange(last_is_tentative_, false);
            }
        }
        starts &= inner_bytes(base, view_.size());
        if (starts) last_is_tentative_ = tentative >> highest(starts) & 1;
        to_ = append_positions(to_, base, starts);
    }

    void finish(Buffer<uint32_t>& ends) {
        *to_ = static_cast<uint32_t>(view_.size());
        ends.end_at(to_ + 1);
    }

private:
    const std::string_view view_;
    uint32_t* const first_;
    uint32_t* to_ = first_;
    uint64_t earlier_loose_ = 0;
    bool last_is_tentative_ = false;
};

// Llama 3, and Qwen with single digits: letters take any one character in front, punctuation takes a space in front
// and the newlines behind, and whitespace is cut before its last character.
template <uint8_t kLetters, bool kGroupDigits>
void scan_llama3(std::string_view view, const uint8_t* table, Buffer<uint32_t>& ends) {
    Contractions<true> contractions;
    WordStarts<kGroupDigits> words(view, ends);
    uint64_t earlier_leader = 0, earlier_taken = 0;
    for_each_block<kLetters>(
        view, table, [&](uint32_t base, const Classes& now, const Classes& earlier) TOKENMILL_INLINE {
            const char* text = view.data() + base;
            const uint64_t after_other = after(now.other, earlier.other);
            const uint64_t other_starts = now.other & ~after_other & ~after(now.space, earlier.space);
            const uint64_t leader = other_starts | spread(after(other_starts, earlier_leader), now.continuation);
            const uint64_t letter_starts = now.letter &
                                           ~after(now.letter | now.blank(), earlier.letter | earlier.blank()) &
                                           ~after(leader, earlier_leader);
            const uint64_t taken = spread(after_other | earlier_taken >> 63, now.newline);
            const uint64_t last_blanks =
                followed_by_other<unicode::Whitespace>(table, text, now, now.blank(), now.whitespace);
            const uint64_t starts = other_starts | letter_starts | last_blanks;
            words.add(base, now, earlier, contractions.apply(table, text, other_starts & now.apostrophe, starts),
                      taken);
            earlier_leader = leader;
            earlier_taken = taken;
        });
    words.finish(ends);
}

// tiktoken's cl100k_base is Llama 3, but whitespace that ends the text is not cut after its last newline.
void scan_cl100k(std::string_view view, const uint8_t* table, Buffer<uint32_t>& ends) {
    const size_t known = ends.size();
    scan_llama3<unicode::Letter, true>(view, table, ends);
    const size_t count = ends.size() - known;
    if (count < 2) return;
    for (size_t at = count > 2 ? ends.end()[-3] : 0; at < view.size(); at += utf8::announced_size(view[at])) {
        if (!(flags_at(table, &view[at]) & unicode::Whitespace)) return;
    }
    ends.end()[-2] = ends.end()[-1];
    ends.truncate(ends.size() - 1);
}

// GPT-2: a run of one class takes a space in front. With `kLoneDigits`, each digit was cut out beforehand.
template <bool kLoneDigits>
void scan_gpt2(std::string_view view, const uint8_t* table, Buffer<uint32_t>& ends) {
    uint32_t* to = ends.room(view.size() + 65);
    Contractions<false> contractions;
    for_each_block<unicode::Letter>(
        view, table, [&](uint32_t base, const Classes& now, const Classes& earlier) TOKENMILL_INLINE {
            const char* text = view.data() + base;
            const uint64_t runs = (now.letter & ~after(now.letter, earlier.letter)) |
                                  (now.number & ~after(now.number, earlier.number)) |
                                  (now.other & ~after(now.other, earlier.other));
            const uint64_t run_starts = runs & ~after(now.space, earlier.space);
            uint64_t starts = run_starts | (now.whitespace & ~after(now.whitespace, earlier.whitespace));
            if constexpr (kLoneDigits) {
                constexpr uint8_t kEndsWhitespace = unicode::Whitespace | unicode::Number;
                starts |= now.number & ~now.continuation;
                starts |=
                    followed_by_other<kEndsWhitespace>(table, text, now, now.whitespace, now.whitespace | now.number);
            } else {
                starts |= followed_by_other<unicode::Whitespace>(table, text, now, now.whitespace, now.whitespace);
            }
            starts = contractions.apply(table, text, run_starts & now.apostrophe, starts);
            to = append_positions(to, base, starts & inner_bytes(base, view.size()));
        });
    *to++ = static_cast<uint32_t>(view.size());
    ends.end_at(to);
}

void scan_junctions(std::string_view view, const Junctions& junctions, Buffer<uint32_t>& ends) {
    uint32_t* to = ends.room(view.size() + 1);
    uint32_t changes[1024 + 64];
    Classes earlier{};
    for (uint32_t base = 0; base < view.size();) {
        uint32_t* last = changes;
        for (; base < view.size() && last <= changes + 1024; base += 64) {
            const Block block(view.data() + base);
            Classes now{};
            now.letter = block.between('a', 'z', 0x20) | block.high();
            now.number = block.between('0', '9');
            now.space = block.equal(' ');
            now.newline = block.equal('\n');
            const uint64_t opening =
                ((now.letter ^ after(now.letter, earlier.letter)) | now.space) & ~after(now.space, earlier.space);
            const uint64_t around =
                (now.newline ^ after(now.newline, earlier.newline)) | now.number | after(now.number, earlier.number);
            last = append_positions(last, base, (opening | around) & inner_bytes(base, view.size()));
            earlier = now;
        }
#pragma GCC unroll 4
        for (const uint32_t* change = changes; change != last; ++change) {
            const uint32_t at = *to = *change;
            to += junctions.apart(view.data() + at - 1);
        }
    }
    *to++ = static_cast<uint32_t>(view.size());
    ends.end_at(to);
}
