// What split patterns can ask about a character. Libraries differ in their version of Unicode, and in what has case.
#pragma once

#include <cstdint>
#include <string_view>

#include "memory.h"
#include "unicode.h"

namespace tokenmill {

// These take the places of unicode::Separator and unicode::Control, which no pattern asks about.
inline constexpr uint8_t kUppercase = unicode::Separator, kLowercase = unicode::Control;

class CharacterClasses {
public:
    // `table` has the flags of each code point, and may end before the last that has none. If it is empty, the classes
    // are llama.cpp's, which knows case only in ASCII. Throws Unsupported if the scanners' shortcuts do not hold for
    // it.
    explicit CharacterClasses(std::string_view table = {});

    // By code point.
    const uint8_t* flags() const { return flags_.data(); }

private:
    Pages<uint8_t> flags_{unicode::kCodePoints};
};

}  // namespace tokenmill
