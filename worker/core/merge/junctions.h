// Which neighbours ever stand side by side inside a token. Between any others no merge can happen, so text may be cut
// there and its parts tokenized alone. A wrong "yes" only costs a cut.
#pragma once

#include <array>
#include <bitset>
#include <string_view>

#include "memory.h"

namespace tokenmill {

class Junctions {
public:
    // `text` may begin or end inside a character, as byte-level tokens do.
    void add_token(std::string_view text);
    // For a vocabulary that writes U+2581 for a space, while the text may hold either.
    void add_token_with_escaped_spaces(std::string_view text);

    bool apart(const char* two_bytes) const { return !bytes_[load<uint16_t>(two_bytes)]; }
    void set_joins(char left, char right, bool value) { bytes_[byte_pair(left, right)] = value; }

    // Scripts of three-byte characters write long runs without spaces, and have too many characters for most pairs of
    // them to be in a token.
    static bool worth_cutting(std::string_view word) { return (word[word.size() - 3] & 0xF0) == 0xE0; }

    // Appends the end of each fragment. `word` is valid UTF-8, and 4 bytes past it can be read.
    void cut(std::string_view word, Buffer<uint32_t>& ends) const;

private:
    static constexpr int kBits = 20;

    static size_t byte_pair(char left, char right) {
        return static_cast<uint8_t>(left) | size_t{static_cast<uint8_t>(right)} << 8;
    }
    // Each side is a character's bytes as an integer.
    static size_t character_pair(uint32_t left, uint32_t right) {
        return (uint64_t{left} << 32 | right) * 0x9E3779B97F4A7C15 >> (64 - kBits);
    }
    void add_pair(std::string_view left, std::string_view right);

    std::array<bool, 1 << 16> bytes_{};
    // Hashed pairs of whole characters.
    std::bitset<1 << kBits> characters_;
    // Pairs of bytes between which some token has only part of a character on either side.
    std::bitset<1 << 16> partial_bytes_;
    // Those pairs again, hashed, with the whole character for a side that has one.
    std::bitset<1 << kBits> partial_;
};

}  // namespace tokenmill
