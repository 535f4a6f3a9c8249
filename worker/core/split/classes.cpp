#include "split/classes.h"

#include "vocabulary.h"

namespace tokenmill {

namespace {

uint8_t flags_in_llama_cpp(char32_t point) {
    const uint8_t letter_case = point - U'A' < 26 ? kUppercase : point - U'a' < 26 ? kLowercase : 0;
    return (unicode::flags(point) & ~(kUppercase | kLowercase)) | letter_case;
}

// What `add_wide` in kernels/classes.inc tells from a first byte alone.
constexpr struct {
    char32_t first, last;
    uint8_t asked;
} kLetterRanges[] = {
    {0x0400, 0x047F, static_cast<uint8_t>(~(kUppercase | kLowercase))},
    {0x5000, 0x9FFF, 0xFF},
    {0xB000, 0xCFFF, 0xFF},
};

}  // namespace

CharacterClasses::CharacterClasses(std::string_view table) {
    if (table.size() > unicode::kCodePoints) throw std::invalid_argument("there are more classes than code points");
    uint8_t* const flags = flags_.data();
    if (table.empty()) {
        for (char32_t point = 0; point < unicode::kCodePoints; ++point) flags[point] = flags_in_llama_cpp(point);
        return;
    }
    std::ranges::copy(table, flags);
    bool usual = true;
    for (char32_t point = 0; point < 0x80; ++point) usual &= flags[point] == flags_in_llama_cpp(point);
    for (const auto [first, last, asked] : kLetterRanges) {
        for (char32_t point = first; point <= last; ++point) usual &= (flags[point] & asked) == unicode::Letter;
    }
    if (!usual) throw Unsupported("its library has unusual classes for ASCII, Cyrillic, Han or Hangul");
}

}  // namespace tokenmill
