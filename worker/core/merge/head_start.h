// Byte-level BPE spends most merges of Russian, Hindi or Chinese on putting characters together. This starts a word
// with each character whole that is sure to become so, without changing any other merge.
//
// Say that the merges inside a character have ranks up to r. While one of them waits, only merges of rank r or less
// happen. So the character may be joined at once if no such merge takes its first or last bytes away to a neighbour,
// and none needs the whole character. In " привет", Llama 3 joins the space and the first byte of "п" early, so that
// "п" starts as two bytes, and the other five letters start whole.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "merge/pair_table.h"
#include "merge/rule_index.h"
#include "string_table.h"

namespace tokenmill {

class HeadStart {
public:
    HeadStart(std::span<const Merge> merges, const StringTable& symbols, const PairTable& pairs,
              const std::array<uint32_t, 256>& of_byte);

    // A word with few such characters merges sooner from its bytes, whose first rules need no search.
    static bool pays(std::string_view word) { return word.back() & word[word.size() / 2] & 0x80; }

    // Writes at most a symbol for each byte, and two more past the end, which it returns. `word` is valid UTF-8, and
    // three bytes past it can be read.
    uint32_t* write_symbols(std::string_view word, uint32_t* to) const;

private:
    static constexpr uint32_t kNever = UINT32_MAX;

    struct Character {
        uint32_t symbol = 0;
        // Of the last merge to be due inside it.
        uint32_t order = kNever;
    };

    static size_t place(uint8_t outer, uint8_t inner) { return size_t{outer} << 6 | (inner & 0x3F); }

    std::array<uint32_t, 256> of_byte_;
    std::vector<Character> characters_ = std::vector<Character>(1 << 16);
    // By a neighbour's byte and a character's first or last: the order of the first merge that takes part of it away.
    std::vector<uint32_t> takes_start_ = std::vector<uint32_t>(1 << 14, kNever), takes_end_ = takes_start_;
};

}  // namespace tokenmill
