// Merges a word of any length, in time and memory that grow in line with it.
#pragma once

#include <vector>

#include "merge/rules.h"

namespace tokenmill {

// Replaces the symbols from `begin` to the buffer's end by what they merge into.
void merge_long_word(const PairTable& pairs, Buffer<Symbol>& symbols, size_t begin);

}  // namespace tokenmill
