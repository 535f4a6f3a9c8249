// UTF-8 as llama.cpp reads it: surrogates pass, and any other invalid byte stands for U+FFFD.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tokenmill::utf8 {

inline constexpr std::string_view kReplacement = "\xEF\xBF\xBD";
// U+2581, which SentencePiece vocabularies write for a space.
inline constexpr std::string_view kEscapedSpace = "\xE2\x96\x81";

struct Char {
    char32_t code;
    uint32_t size;
};

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// The size that a first byte announces; 1 for a continuation byte.
inline uint32_t announced_size(char lead) {
    const auto byte = static_cast<uint8_t>(lead);
    return 1u + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

// The character at `at`, which is known to be whole.
inline Char decode_valid(const char* at) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(at);
    const char32_t lead = bytes[0];
    if (lead < 0x80) return {lead, 1};
    if (lead < 0xE0) return {(lead & 0x1F) << 6 | (bytes[1] & 0x3Fu), 2};
    if (lead < 0xF0) return {(lead & 0x0F) << 12 | (bytes[1] & 0x3Fu) << 6 | (bytes[2] & 0x3Fu), 3};
    return {(lead & 0x07) << 18 | (bytes[1] & 0x3Fu) << 12 | (bytes[2] & 0x3Fu) << 6 | (bytes[3] & 0x3Fu), 4};
}

// The same for one beyond ASCII, with a byte behind it that can be read. Two bytes or three take no branch.
inline char32_t decode_wide(const char* at) {
    const auto first = static_cast<uint8_t>(at[0]);
    if (first >= 0xF0) [[unlikely]]
        return decode_valid(at).code;
    const char32_t two = (first & 0x1Fu) << 6 | (at[1] & 0x3Fu);
    return (two << 6 | (at[2] & 0x3Fu)) >> 6 * (first < 0xE0);
}

// The character at `at`. An invalid byte is U+FFFD with size 1.
inline Char decode(std::string_view text, size_t at) {
    constexpr Char invalid{0xFFFD, 1};
    constexpr char32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const auto lead = static_cast<uint8_t>(text[at]);
    if (lead < 0x80) return {lead, 1};
    const uint32_t size = announced_size(text[at]);
    if (size == 1 || lead >= 0xF8 || size > text.size() - at) return invalid;
    for (uint32_t i = 1; i < size; ++i) {
        if (!is_continuation(text[at + i])) return invalid;
    }
    const Char found = decode_valid(text.data() + at);
    return found.code < smallest[size] || found.code > 0x10FFFF ? invalid : found;
}

// Returns the end of what it wrote.
inline char* write(char* to, char32_t code) {
    const auto put = [&](char32_t byte) { *to++ = static_cast<char>(byte); };
    const auto put_six_bits = [&](int shift) { put(0x80 | (code >> shift & 0x3F)); };
    if (code < 0x80) {
        put(code);
        return to;
    }
    if (code < 0x800) {
        put(0xC0 | code >> 6);
    } else if (code < 0x10000) {
        put(0xE0 | code >> 12);
        put_six_bits(6);
    } else {
        put(0xF0 | code >> 18);
        put_six_bits(12);
        put_six_bits(6);
    }
    put_six_bits(0);
    return to;
}

inline void append(std::string& text, char32_t code) {
    char bytes[4];
    const char* const end = write(bytes, code);
    for (const char* byte = bytes; byte != end; ++byte) text += *byte;
}

// Quick, and stricter than `decode`: surrogates fail.
bool is_valid(std::string_view text);

}  // namespace tokenmill::utf8
