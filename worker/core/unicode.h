// Character properties as llama.cpp knows them, which is Unicode 15.1.
#pragma once

#include <cstdint>

namespace tokenmill::unicode {

// A character has the flag of its general category, and perhaps Whitespace. An unassigned code point has none.
enum Flag : uint8_t {
    Letter = 1,
    Number = 2,
    Mark = 4,
    Punctuation = 8,
    Symbol = 16,
    Separator = 32,
    Control = 64,
    Whitespace = 128,
};

inline constexpr char32_t kCodePoints = 0x110000;

// Flat, so that a lookup is one load. It is filled as the program loads; unassigned planes are never touched.
extern uint8_t flag_table[kCodePoints];

inline uint8_t flags(char32_t point) { return flag_table[point]; }

// The simple lowercase mapping.
char32_t lower(char32_t point);

// The first character of the canonical decomposition: "é" gives "e".
char32_t base(char32_t point);

}  // namespace tokenmill::unicode
