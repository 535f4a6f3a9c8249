// The ids of words seen before, in a fixed amount of memory.
//
// A bucket is one cache line with two entries. A new word takes the second entry and moves to the first when it is
// seen again, so words that occur once never push a common one out, and the hot loop compares only the first.
#pragma once

#include <array>
#include <string_view>

#include "memory.h"
#include "vocabulary.h"

namespace tokenmill {

class WordCache {
public:
    static constexpr uint32_t kShortWord = 15;
    static constexpr uint32_t kLongestWord = 512;
    static constexpr uint32_t kInlineIds = 4;

    // A short word's bytes, or a long word's hash and size. The top byte has a short word's size and the flags.
    struct alignas(16) Key {
        uint64_t low, high;
        bool operator==(const Key&) const = default;
    };

    // Up to four ids, with their count in the top byte of the last; or kElsewhere there, a count and a place.
    struct alignas(16) Value {
        static constexpr uint32_t kElsewhere = 0xFF;
        std::array<uint32_t, 4> words;

        // Reads four ids, whatever `count` is.
        static Value inline_ids(const Token* ids, uint32_t count) {
            return {{ids[0], ids[1], ids[2], (ids[3] & kNoToken) | count << 24}};
        }
        static Value elsewhere(uint64_t place, uint32_t count) {
            return {{static_cast<uint32_t>(place), static_cast<uint32_t>(place >> 32), count, kElsewhere << 24}};
        }
        uint32_t inline_count() const { return words[3] >> 24; }
        uint64_t place() const { return load<uint64_t>(words.data()); }
        uint32_t count() const { return words[2]; }
    };

    struct Entry {
        Key key;
        Value value;
    };
    struct alignas(64) Bucket {
        Entry first, second;
    };

    // Reads 16 bytes at `text`.
    static Key short_key(const char* text, uint32_t size, bool fragment) {
        const Key& mask = kMasks[size];
        return {load<uint64_t>(text) & mask.low,
                (load<uint64_t>(text + 8) & mask.high) | uint64_t{size} << 56 | (fragment ? kFragment : 0)};
    }
    static Key long_key(std::string_view word, bool fragment) {
        return {hash_text(word.substr(0, kLongestWord)), word.size() | kLong | (fragment ? kFragment : 0)};
    }
    static bool is_fragment(const Key& key) { return key.high & kFragment; }
    static uint32_t word_size(const Key& key) {
        return static_cast<uint32_t>(key.high & kLong ? key.high : key.high >> 56 & kShortWord);
    }

    static Bucket* bucket_in(Bucket* buckets, const Key& key) {
        return buckets + ((key.low * 0x9E3779B97F4A7C15 + key.high * 0xD6E8FEB86659FD93) >> (64 - kBucketBits));
    }
    Bucket* buckets() const { return buckets_.data(); }

    // Moves the key's entry to the front. A value that lies elsewhere must then pass `recall`.
    bool find(Bucket& bucket, const Key& key, Value& value) const {
        if (holds(bucket.second, key)) {
            std::swap(bucket.first, bucket.second);
        } else if (!holds(bucket.first, key)) {
            return false;
        }
        value = bucket.first.value;
        if (value.inline_count() == Value::kElsewhere) __builtin_prefetch(record(value.place()));
        return true;
    }

    // The ids of a value that lies in the ring, unless they were overwritten or belong to another word.
    const Token* recall(const Value& value, const char* text, uint32_t size) const {
        if (head_ - value.place() > kRing) return nullptr;
        const Token* ids = record(value.place());
        return size <= kShortWord || !std::memcmp(ids + value.count(), text, size) ? ids : nullptr;
    }

    // Reads at least four ids.
    void insert(Bucket& bucket, Key key, const char* text, const Token* ids, uint32_t count) {
        const uint32_t size = word_size(key);
        if (size > kLongestWord || count > kLongestWord) return;
        Entry& entry = !bucket.first.key.high || holds(bucket.first, key) ? bucket.first : bucket.second;
        if (size <= kShortWord && count <= kInlineIds) {
            entry = {key, Value::inline_ids(ids, count)};
            return;
        }
        key.high |= kInRing;
        entry = {key, Value::elsewhere(head_, count)};
        const uint32_t kept = size <= kShortWord ? 0 : size;
        std::memcpy(std::copy_n(ids, count, record(head_)), text, kept);
        head_ += count + (kept + 3) / 4;
        // A record may run past the ring's end, into the slack; the next one starts over.
        if (head_ % kRing < count + (kept + 3) / 4) head_ -= head_ % kRing;
    }

private:
    static constexpr int kBucketBits = 19;
    // Long words and long id lists lie in a ring of this many 32-bit cells; the oldest are overwritten.
    static constexpr uint64_t kRing = 8 << 20;
    static constexpr uint64_t kFragment = uint64_t{0x10} << 56;
    static constexpr uint64_t kLong = uint64_t{0x20} << 56;
    // Set only in stored keys, so that the hot loop's comparison fails and `find` takes over.
    static constexpr uint64_t kInRing = uint64_t{0x40} << 56;

    static constexpr auto kMasks = [] {
        std::array<Key, kShortWord + 1> masks{};
        for (uint32_t size = 0; size <= kShortWord; ++size) {
            for (uint32_t i = 0; i < size; ++i) (i < 8 ? masks[size].low : masks[size].high) |= uint64_t{0xFF} << i % 8 * 8;
        }
        return masks;
    }();

    static bool holds(const Entry& entry, const Key& key) {
        return !((entry.key.low ^ key.low) | ((entry.key.high & ~kInRing) ^ key.high));
    }
    Token* record(uint64_t place) const { return &ring_[place % kRing]; }

    Pages<Bucket> buckets_{size_t{1} << kBucketBits};
    Pages<Token> ring_{kRing + 2 * kLongestWord};
    uint64_t head_ = 0;
};

}  // namespace tokenmill
