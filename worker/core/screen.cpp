#include "screen.h"

#include <algorithm>
#include <stdexcept>

#include "memory.h"
#include "unicode.h"
#include "utf8.h"

namespace tokenmill {

namespace {

constexpr uint8_t kEveryMark = 0xFF;
constexpr size_t kBlock = 64;
constexpr uint64_t kTopBits = 0x8080808080808080;
// A product with this has the eight top bits side by side in its highest byte.
constexpr uint64_t kGatherTopBits = 0x0002040810204081;

// Without branches, so that a loop over a block is vectorized.
uint8_t is_control(uint8_t byte) {
    return ((byte < ' ') | (byte == 0x7F)) & (byte != '\n') & (byte != '\t') & (byte != '\r');
}

uint8_t marks_of_controls(const char* block, std::string_view marks) {
    uint8_t any = 0, found = 0;
    for (size_t at = 0; at < kBlock; ++at) any |= is_control(block[at]);
    for (size_t at = 0; any && at < kBlock; ++at) found |= is_control(block[at]) ? marks[block[at]] : 0;
    return found;
}

bool is_ascii(const char* block) {
    uint64_t all = 0;
    for (size_t at = 0; at < kBlock; at += 8) all |= load<uint64_t>(block + at);
    return !(all & kTopBits);
}

// Of the characters beyond ASCII that start in the block. They are valid UTF-8.
uint8_t marks_of_others(const char* block, std::string_view marks) {
    uint64_t starts = 0;
    for (size_t at = 0; at < kBlock; at += 8) {
        const auto eight = load<uint64_t>(block + at);
        starts |= (eight & eight << 1 & kTopBits) * kGatherTopBits >> 56 << at;
    }
    uint8_t found = 0;
    for (; starts; starts &= starts - 1) {
        const char* const at = block + __builtin_ctzll(starts);
        const auto first = static_cast<uint8_t>(at[0]);
        // Two bytes or three, with no branch to guess.
        const char32_t two = (first & 0x1Fu) << 6 | (at[1] & 0x3Fu);
        char32_t point = (two << 6 | (at[2] & 0x3Fu)) >> 6 * (first < 0xE0);
        if (first >= 0xF0) [[unlikely]]
            point = utf8::decode_valid(at).code;
        if (point >= marks.size() || !unicode::flags(point)) return kEveryMark;
        found |= static_cast<uint8_t>(marks[point]);
    }
    return found;
}

uint8_t marks_of(std::string_view text, std::string_view marks, bool trusts_ascii) {
    uint8_t found = 0;
    bool checked = false;
    // A block's last character may reach three bytes past it.
    char copy[kBlock + 3];
    for (size_t at = 0; at < text.size(); at += kBlock) {
        const char* block = &text[at];
        if (text.size() - at < sizeof copy) {
            std::memset(copy, ' ', sizeof copy);
            text.copy(copy, sizeof copy, at);
            block = copy;
        }
        if (!trusts_ascii) found |= marks_of_controls(block, marks);
        if (is_ascii(block)) continue;
        if (!std::exchange(checked, true) && !utf8::is_valid(text.substr(at))) return kEveryMark;
        found |= marks_of_others(block, marks);
    }
    return found;
}

}  // namespace

std::vector<std::pair<size_t, uint8_t>> screen(std::string_view data, std::span<const uint64_t> offsets,
                                               std::string_view marks) {
    if (!std::is_sorted(offsets.begin(), offsets.end()) || (!offsets.empty() && offsets.back() > data.size())) {
        throw std::invalid_argument("offsets must rise, and lie inside the data");
    }
    if (marks.size() < 0x80) throw std::invalid_argument("the marks must cover ASCII");
    const bool trusts_ascii = marks.substr(0, 0x80).find_first_not_of('\0') == marks.npos;
    std::vector<std::pair<size_t, uint8_t>> marked;
    for (size_t document = 0; document + 1 < offsets.size(); ++document) {
        const std::string_view text = data.substr(offsets[document], offsets[document + 1] - offsets[document]);
        if (const uint8_t found = marks_of(text, marks, trusts_ascii)) marked.emplace_back(document, found);
    }
    return marked;
}

}  // namespace tokenmill
