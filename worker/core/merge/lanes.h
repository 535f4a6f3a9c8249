// Short words that are merged side by side. One word's merges each wait for a table lookup; many words' do not.
#pragma once

#include "merge/rules.h"

namespace tokenmill {

template <uint32_t kWidth>
struct Lanes {
    static constexpr uint32_t kCount = 4096 / kWidth;
    static_assert(kWidth <= 1 << Rule::kPositionBits);

    // For the pair that starts at each position: its rule's order with the position in the low bits, and its result.
    alignas(64) uint32_t orders[kCount * kWidth];
    Symbol results[kCount * kWidth];
    // A word's symbols are written before they are counted, so the last lane needs room behind it.
    static constexpr uint32_t kLongestWord = 256;
    Symbol symbols[kCount * kWidth + kLongestWord];
    // A bit for each position where a symbol starts.
    uint64_t alive[kCount];
    // Whose word each lane holds.
    uint32_t owners[kCount];
    uint32_t used = 0;
    // The lanes whose first rules are still to be looked up.
    uint32_t unruled[kCount];
    uint32_t unruled_count = 0;

    void set_rule(size_t cell, uint64_t rule) {
        orders[cell] = Rule::order(rule) | static_cast<uint32_t>(cell % kWidth);
        results[cell] = Rule::result(rule);
    }
};

}  // namespace tokenmill
