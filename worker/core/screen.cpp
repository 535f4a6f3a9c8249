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

// Without branches, so that a loop over a block is vectorized.
uint8_t is_unusual(uint8_t byte) {
    return (static_cast<uint8_t>(byte - ' ') > '~' - ' ') & (byte != '\n') & (byte != '\t') & (byte != '\r');
}

bool has_unusual(const char* block) {
    uint8_t found = 0;
    for (size_t at = 0; at < kBlock; ++at) found |= is_unusual(block[at]);
    return found;
}

bool is_ascii(const char* block) {
    uint64_t all = 0;
    for (size_t at = 0; at < kBlock; at += 8) all |= load<uint64_t>(block + at);
    return !(all & 0x8080808080808080);
}

uint8_t marks_of(std::string_view text, std::string_view marks, bool trusts_ascii) {
    uint8_t found = 0;
    bool checked = false;
    for (size_t at = 0; at < text.size();) {
        if (text.size() - at >= kBlock && (trusts_ascii ? is_ascii(&text[at]) : !has_unusual(&text[at]))) {
            at += kBlock;
            continue;
        }
        for (const size_t stop = std::min(at + kBlock, text.size()); at < stop;) {
            if (!is_unusual(text[at])) {
                ++at;
                continue;
            }
            if (!std::exchange(checked, true) && !utf8::is_valid(text.substr(at))) return kEveryMark;
            const auto [point, size] = utf8::decode_valid(&text[at]);
            if (point >= marks.size() || !unicode::flags(point)) return kEveryMark;
            found |= static_cast<uint8_t>(marks[point]);
            at += size;
        }
    }
    return found;
}

}  // namespace

std::vector<std::pair<size_t, uint8_t>> screen(std::string_view data, std::span<const uint64_t> offsets,
                                               std::string_view marks) {
    if (!std::is_sorted(offsets.begin(), offsets.end()) || (!offsets.empty() && offsets.back() > data.size())) {
        throw std::invalid_argument("offsets must rise, and lie inside the data");
    }
    const bool trusts_ascii = marks.size() >= 0x80 && marks.substr(0, 0x80).find_first_not_of('\0') == marks.npos;
    std::vector<std::pair<size_t, uint8_t>> marked;
    for (size_t document = 0; document + 1 < offsets.size(); ++document) {
        const std::string_view text = data.substr(offsets[document], offsets[document + 1] - offsets[document]);
        if (const uint8_t found = marks_of(text, marks, trusts_ascii)) marked.emplace_back(document, found);
    }
    return marked;
}

}  // namespace tokenmill
