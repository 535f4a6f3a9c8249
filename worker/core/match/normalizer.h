// What Unigram does to text before it scores it: SentencePiece's compiled character map, then the escaping of spaces.
#pragma once

#include <array>
#include <optional>

#include "encoder.h"
#include "match/trie.h"

namespace tokenmill {

struct Normalized {
    Buffer<char> text;
    Buffer<Span> origins;  // of each byte of `text`, if asked for

    void reset() {
        text.reset();
        origins.reset();
    }
};

class Normalizer {
public:
    explicit Normalizer(const Vocabulary& vocabulary);

    // False if the text leads to a damaged part of the character map, where llama.cpp aborts. Also if it
    // would be a last space alone, which is left to the library.
    bool normalize(std::string_view text, bool with_origins, Normalized& out) const;

private:
    struct Rule {
        std::string_view replacement;
        size_t taken;  // the bytes that it replaces
        size_t read;   // the bytes that agreed with some key
    };

    std::optional<Rule> rule_for(std::string_view text) const;
    size_t copy_simple(std::string_view text, size_t at, bool& in_word, Normalized& out) const;

    const bool add_prefix_;
    const bool squeeze_;
    // Whether squeezing leaves one space at the end of a text, as Flan-T5's tokenizer.json does.
    const bool keeps_last_space_;
    std::vector<uint32_t> units_;
    std::string_view replacements_;
    Trie user_defined_;
    // By an ASCII byte and the byte after it: what the first becomes, if that is surely one byte. Otherwise zero.
    std::array<char, 0x10000> simple_{};
    // Whether a character from U+0080 to U+FFFF stays as it is, whatever follows.
    std::array<bool, 0x10000> stays_{};
};

}  // namespace tokenmill
