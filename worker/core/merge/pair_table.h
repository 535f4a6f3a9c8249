// A map from two 32-bit numbers to a 64-bit one. A lookup nearly always reads one cache line, with no branch to guess.
#pragma once

#include <vector>

#include "memory.h"

namespace tokenmill {

class PairTable {
public:
    static constexpr uint64_t kAbsent = UINT64_MAX;

    // Values are stored inverted, so that a zeroed bucket is empty. Keys fall from first to last, and a full bucket
    // passes its smallest on to the next: only a key below the last can lie further on.
    struct alignas(64) Bucket {
        uint64_t keys[4];
        uint64_t inverted[4];

        // The inverted value for a key, or 0.
        uint64_t value_of(uint64_t key) const {
            uint64_t found = 0;
            for (int i = 0; i < 4; ++i) found |= inverted[i] & -uint64_t{keys[i] == key};
            return found;
        }
    };

    explicit PairTable(size_t capacity) : size_(capacity * 2 / 3 + 1), buckets_(size_), filter_(capacity / 8 + 1) {}

    // An odd factor loses nothing, so a key is its own hash.
    static uint64_t key(uint32_t left, uint32_t right) { return (uint64_t{left} << 32 | right) * 0x9E3779B97F4A7C15; }

    const Bucket* home(uint64_t key) const { return &buckets_[(key >> 32) * size_ >> 32]; }

    // The key itself, or for most absent keys one that is absent too and whose bucket is always at hand.
    uint64_t sifted(uint64_t key) const {
        return key | -uint64_t{(filter_bits(key) & ~filter_[filter_cell(key)]) != 0};
    }

    uint64_t find(uint64_t key, const Bucket* bucket) const {
        while (key < bucket->keys[3]) [[unlikely]]
            bucket = after(bucket);
        return ~bucket->value_of(key);
    }
    uint64_t find(uint32_t left, uint32_t right) const { return find(key(left, right), home(key(left, right))); }

    // The first value given for a key stays.
    void insert(uint64_t key, uint64_t value) {
        uint64_t inverted = ~value;
        filter_[filter_cell(key)] |= filter_bits(key);
        for (auto* bucket = const_cast<Bucket*>(home(key));; bucket = after(bucket)) {
            for (int i = 0; i < 4; ++i) {
                if (bucket->inverted[i] && bucket->keys[i] >= key) {
                    if (bucket->keys[i] == key) return;
                    continue;
                }
                std::swap(bucket->keys[i], key);
                std::swap(bucket->inverted[i], inverted);
                if (!inverted) return;
            }
        }
    }

private:
    static uint64_t filter_bits(uint64_t key) {
        return uint64_t{1} << (key >> 32 & 63) | uint64_t{1} << (key >> 38 & 63);
    }
    size_t filter_cell(uint64_t key) const { return (key >> 32) * filter_.size() >> 32; }

    Bucket* after(const Bucket* bucket) const {
        const auto next = static_cast<size_t>(bucket - buckets_.data()) + 1;
        return &buckets_[next == size_ ? 0 : next];
    }

    size_t size_;
    Pages<Bucket> buckets_;
    // A Bloom filter of the keys, small enough to stay in the processor's cache.
    std::vector<uint64_t> filter_;
};

}  // namespace tokenmill
