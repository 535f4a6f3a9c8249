// GPT-4o and Tekken. They are like Llama 3, but a word also ends where lowercase turns to uppercase, marks count as
// letters unless they follow punctuation, and slashes go with the newlines behind punctuation.

// A contraction joins the word before it and ends that word.
struct Endings {
    __uint128_t inside = 0, behind = 0;  // the upper halves are for the next block

    [[gnu::always_inline]] void find(const uint8_t* table, const char* text, uint64_t apostrophes) {
        inside >>= 64;
        behind >>= 64;
        for (; apostrophes; apostrophes &= apostrophes - 1) {
            const uint32_t at = lowest(apostrophes), size = contraction_size<true>(table, text + at);
            if (!size || behind >> at & 1) continue;
            inside |= __uint128_t{bit(size) - 1} << at;
            behind |= __uint128_t{bit(size)} << at;
        }
    }
};

// Letters without case pass for both, so capitals after one are cut off only if the letters end with them.
inline uint64_t final_capitals(const uint8_t* table, const char* text, uint64_t capitals) {
    uint64_t found = 0;
    for (; capitals; capitals &= capitals - 1) {
        const char* at = text + lowest(capitals);
        while (flags_at(table, at) & kUppercase) at += utf8::announced_size(*at);
        if (!(flags_at(table, at) & (unicode::Letter | unicode::Mark))) found |= capitals & -capitals;
    }
    return found;
}

template <bool kContractions, bool kGroupDigits>
void scan_gpt4o(std::string_view view, const uint8_t* table, Buffer<uint32_t>& ends) {
    struct Masks {
        uint64_t tail = 0, run = 0, run_opener = 0, other = 0, letter = 0, leader = 0, caseless = 0, lowered = 0;
    } before;
    Endings endings;
    WordStarts<kGroupDigits> words(view, ends);
    for_each_block<unicode::Letter, true>(
        view, table, [&](uint32_t base, const Classes& now, const Classes& earlier) TOKENMILL_INLINE {
            const char* text = view.data() + base;
            Masks is;
            const uint64_t sign = now.other & ~now.mark;

            // A run of punctuation swallows marks, and its tail of newlines and slashes ends it. Each depends on the
            // other.
            for (uint64_t swallowed = 0;; swallowed = is.run & now.mark) {
                const uint64_t tail_starts = after(sign | swallowed, before.other) & now.newline;
                is.tail = fill(tail_starts | before.tail >> 63, now.newline | now.slash);
                is.run_opener = (sign & ~is.tail) | now.space;
                const uint64_t run_starts = sign & ~now.continuation & after(is.run_opener, before.run_opener);
                is.run = fill(run_starts | before.run >> 63, now.other & ~is.tail);
                if ((is.run & now.mark) == swallowed) break;
            }
            is.other = (sign | (is.run & now.mark)) & ~is.tail;
            is.letter = now.letter | (now.mark & ~is.run);

            const uint64_t after_letter = after(is.letter, before.letter);
            const uint64_t other_starts = is.other & ~after(is.other, before.other) & ~after(now.space, earlier.space);
            is.leader = other_starts | spread(after(other_starts, before.leader), now.continuation);
            uint64_t starts =
                is.letter & ~after_letter & ~after(now.blank(), earlier.blank()) & ~after(is.leader, before.leader);

            if constexpr (kContractions) endings.find(table, text, now.apostrophe & after_letter);
            const auto in_ending = static_cast<uint64_t>(endings.inside);
            const uint64_t lower = now.lower & ~in_ending;
            is.caseless = is.letter & now.high & ~now.upper & ~now.lower;
            is.lowered = now.high ? fill(lower | before.lowered >> 63, lower | is.caseless) : lower;
            starts |= now.upper & after(is.lowered, before.lowered);
            starts |= final_capitals(table, text, now.upper & after(is.caseless, before.caseless) & ~starts);
            starts = ((starts | other_starts) & ~in_ending) | static_cast<uint64_t>(endings.behind);

            const uint64_t last_blanks =
                followed_by_other<unicode::Whitespace>(table, text, now, now.blank(), now.whitespace);
            words.add(base, now, earlier, starts | last_blanks, is.tail);
            before = is;
        });
    words.finish(ends);
}
