// What Unigram does to text before it scores it: SentencePiece's compiled character map, then the escaping of spaces.
#pragma once

#include <array>
#include <optional>

#include "encoder.h"
#include "match/trie.h"

namespace tokenmill {

struct Normalized {
    Buffer<char> text;
    Buffer<uint32_t> spaces;  // where each escaped space starts
    Buffer<Span> origins;     // of each byte of `text`, if asked for

    void reset() {
        text.reset();
        spaces.reset();
        origins.reset();
    }
};

class Normalizer {
public:
    explicit Normalizer(const Vocabulary& vocabulary);

    // False if the text leads to a damaged part of the character map, where llama.cpp aborts.
    bool normalize(std::string_view text, bool with_origins, Normalized& out) const;

private:
    struct Rule {
        std::string_view replacement;
        size_t taken;  // the bytes that it replaces
        size_t read;   // the bytes that agreed with some key
    };

    std::optional<Rule> rule_for(std::string_view text) const;
    size_t copy_ascii(std::string_view text, size_t at, bool& in_word, Normalized& out) const;

    const bool add_prefix_;
    const bool squeeze_;
    std::vector<uint32_t> units_;
    std::string_view replacements_;
    Trie user_defined_;
    // What a byte becomes before any ASCII byte, if that is always one byte. Otherwise zero.
    std::array<char, 256> simple_{};
};

}  // namespace tokenmill
