// Says which rule two symbols may have, from a table a fifth the size of an exact one. It never gives a later rule than
// the right one, and seldom an earlier one. So the first rule that it gives for a word is right if it names that pair.
#pragma once

#include <span>
#include <vector>

#include "memory.h"

namespace tokenmill {

// `rule` is as `Rule::make` gives it.
struct alignas(16) Merge {
    uint32_t left, right;
    uint64_t rule;
};

class RuleIndex {
public:
    // A slot has the number of a merge, and above that a tag from its hash.
    static constexpr int kNumberBits = 20;
    static constexpr uint32_t kNone = (1 << kNumberBits) - 1;

    // A bucket with too many merges has the tag 0 in its last slot, which then answers for any pair.
    struct alignas(16) Bucket {
        uint32_t slots[4];
    };

    // Best first, each of another rank, and fewer than kNone. They must outlive this.
    explicit RuleIndex(std::span<const Merge> merges)
        : merges(merges), size(static_cast<uint32_t>(merges.size() * 3 / 4 / kGrain + 1)), buckets(size * kGrain) {
        std::memset(buckets.data(), 0xFF, size * kGrain * sizeof(Bucket));
        for (uint32_t number = 0; number < merges.size(); ++number) {
            const Merge &merge = merges[number], &soon = merges[std::min<size_t>(number + 16, merges.size() - 1)];
            __builtin_prefetch(&buckets[locate(soon.left, soon.right, size).bucket]);
            const auto [bucket, tag] = locate(merge.left, merge.right, size);
            uint32_t* const slots = buckets[bucket].slots;
            const int taken = (slots[0] != UINT32_MAX) + (slots[1] != UINT32_MAX) + (slots[2] != UINT32_MAX);
            slots[taken] = slots[taken] == UINT32_MAX ? tag | number : slots[taken] & kNone;
        }
    }

    template <class Number>
    struct Place {
        Number bucket, tag;
    };

    // For one pair, or for a vector of them.
    template <class Number>
    [[gnu::always_inline]] static Place<Number> locate(const Number& left, const Number& right, uint32_t size) {
        const Number first = left * 0x9E3779B1 + right * 0x85EBCA77, second = left * 0xC2B2AE3D + right * 0x27D4EB2F;
        return {(first >> 12) * size >> 12, second & ~kNone};
    }

    // Buckets come in runs of this many, so that 32 bits are enough to choose one.
    static constexpr uint32_t kGrain = 256;

    const std::span<const Merge> merges;
    const uint32_t size;
    const Pages<Bucket> buckets;
};

}  // namespace tokenmill
