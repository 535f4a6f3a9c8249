// The ids of words seen before, in a bounded amount of memory.
//
// Every word is looked for in the front table, which is small enough for the processor to keep its pages' addresses at
// hand, and gets a word when it is seen again. The main table's bucket is one cache line with two entries. A new word
// takes the second and moves to the first when it recurs, so words that occur once never push a common one out.
// The main table starts small, so that a short job or an idle thread touches little memory.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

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
    static constexpr int kFrontBits = 16;
    // A key's hash is the sum of its halves, each times its factor.
    static constexpr uint64_t kLowFactor = 0x9E3779B97F4A7C15, kHighFactor = 0xD6E8FEB86659FD93;

    // A short word's bytes, or a long word's hash and size. The top byte has a short word's size and the flags.
    struct alignas(16) Key {
        uint64_t low, high;

        bool is_long() const { return high & kLong; }
        bool is_fragment() const { return high & kFragment; }
        uint32_t size() const { return static_cast<uint32_t>(is_long() ? high : high >> 56 & kShortWord); }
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
        // What a word is written as until its ids are known.
        static Value gap() { return {{kNoToken, 0, 0, 1 << 24}}; }
        uint32_t inline_count() const { return words[3] >> 24; }
        uint64_t place() const { return load<uint64_t>(words.data()); }
        uint32_t count() const { return words[2]; }
    };

    struct alignas(32) Entry {
        Key key;
        Value value;
    };
    struct alignas(64) Bucket {
        Entry entries[2];
    };

    // Reads 16 bytes at `text`.
    static Key short_key(const char* text, size_t size, bool fragment) {
        const Halves key = (load<Halves>(text) & load<Halves>(&kMasks.bytes[size])) | load<Halves>(&kMasks.size[size]);
        return std::bit_cast<Key>(key | Halves{0, fragment ? kFragment : 0});
    }
    static Key long_key(std::string_view word, bool fragment) {
        return {hash_text(word.substr(0, kLongestWord)), word.size() | kLong | (fragment ? kFragment : 0)};
    }

    static bool same(const Key& a, const Key& b) {
#ifdef __SSE2__
        return (_mm_movemask_epi8(_mm_cmpeq_epi8(load<__m128i>(&a), load<__m128i>(&b))) + 1u) >> 16;
#else
        return !((a.low ^ b.low) | (a.high ^ b.high));
#endif
    }
    static size_t index(const Key& key, int bits) {
        return (key.low * kLowFactor + key.high * kHighFactor) >> (64 - bits);
    }

    const Entry* front() const { return front_.data(); }
    Bucket* bucket(const Key& key) const { return &buckets_[index(key, bucket_bits_)]; }

    struct Found {
        bool anywhere, with_inline_ids;
    };

    // Sets `value` even if the word is absent. One that lies elsewhere must then pass `recall`.
    // Nothing foretells where a word is, so there is no branch: a word that is not for the front goes to a spare entry.
    Found find(Bucket& bucket, const Key& key, size_t place_in_front, Value& value) {
        const bool second = same(bucket.entries[1].key, key), found = second | same(bucket.entries[0].key, key);
        const Entry &entry = bucket.entries[second], &other = bucket.entries[!second];
        const bool is_inline = found & (entry.value.inline_count() != Value::kElsewhere);
        // As vectors, or the compiler would copy them a number at a time.
        const Halves rows[] = {load<Halves>(&entry.key), load<Halves>(&entry.value), load<Halves>(&other.key),
                               load<Halves>(&other.value)};
        std::memcpy(&bucket, rows, sizeof bucket);
        std::memcpy(&value, &rows[1], sizeof value);
        void* const places[] = {&spare_, reinterpret_cast<char*>(front_.data()) + place_in_front};
        std::memcpy(places[is_inline], rows, sizeof(Entry));
        return {found, is_inline};
    }

    void prefetch(const Value& value) const { __builtin_prefetch(record(value.place())); }

    // The ids of a value that lies in the ring, unless they were overwritten or belong to another word.
    const Token* recall(const Value& value, const char* text, uint32_t size) const {
        if (head_ - value.place() > kRing) return nullptr;
        const Token* ids = record(value.place());
        return size <= kShortWord || !std::memcmp(ids + value.count(), text, size) ? ids : nullptr;
    }

    // Reads at least four ids.
    void insert(Bucket& bucket, const Key& key, const char* text, uint32_t size, const Token* ids, uint32_t count) {
        if (size > kLongestWord || count > kLongestWord) return;
        ++inserted_;
        const Key& first = bucket.entries[0].key;
        Entry& entry = bucket.entries[(first.high != 0) & !same(first, key)];
        // Among inline ids, the one for a failure would pass for a gap.
        const bool fails = (ids[0] == kNoToken) | (ids[1] == kNoToken) | (ids[2] == kNoToken) | (ids[3] == kNoToken);
        if ((size <= kShortWord) & (count <= kInlineIds) & !fails) {
            entry = {key, Value::inline_ids(ids, count)};
            return;
        }
        entry = {key, Value::elsewhere(head_, count)};
        const uint32_t kept = size <= kShortWord ? 0 : size;
        std::memcpy(std::copy_n(ids, count, record(head_)), text, kept);
        head_ += count + (kept + 3) / 4;
        // A record may run past the ring's end, into the slack; the next one starts over.
        if (head_ % kRing < count + (kept + 3) / 4) head_ -= head_ % kRing;
    }

    // Buckets move, so nobody may hold one. It waits until the table is fairly full, since touching new memory costs
    // more than merging a few words again.
    void grow_if_crowded() {
        if (bucket_bits_ < kMostBucketBits && 2 * inserted_ > size_t{3} << bucket_bits_) [[unlikely]]
            grow();
    }

private:
    // In place, from the last bucket to the first: an entry's new bucket is its old one's number with one more bit.
    [[gnu::noinline]] void grow() {
        for (size_t at = size_t{1} << bucket_bits_++; at--;) {
            const Bucket old = buckets_[at];
            // Only a bucket's second entry can be empty alone, and an empty one does no harm wherever it goes.
            const size_t first = index(old.entries[0].key, bucket_bits_) & 1;
            const size_t second = index(old.entries[1].key, bucket_bits_) & 1;
            buckets_[2 * at + 1] = buckets_[2 * at] = {};
            buckets_[2 * at + first].entries[0] = old.entries[0];
            buckets_[2 * at + second].entries[first == second] = old.entries[1];
        }
    }

    using Halves [[gnu::vector_size(16)]] = uint64_t;

    static constexpr int kFirstBucketBits = 15, kMostBucketBits = 19;
    // Long words and long id lists lie in a ring of this many 32-bit cells; the oldest are overwritten.
    static constexpr uint64_t kRing = 8 << 20;
    static constexpr uint64_t kFragment = uint64_t{0x10} << 56;
    static constexpr uint64_t kLong = uint64_t{0x20} << 56;

    static constexpr auto kMasks = [] {
        struct {
            Key bytes[kShortWord + 1], size[kShortWord + 1];
        } masks{};
        for (uint64_t size = 0; size <= kShortWord; ++size) {
            Key& bytes = masks.bytes[size];
            for (uint64_t i = 0; i < size; ++i) (i < 8 ? bytes.low : bytes.high) |= uint64_t{0xFF} << i % 8 * 8;
            masks.size[size].high = size << 56;
        }
        return masks;
    }();

    Token* record(uint64_t place) const { return &ring_[place % kRing]; }

    Pages<Entry> front_{size_t{1} << kFrontBits};
    Pages<Bucket> buckets_{size_t{1} << kMostBucketBits};
    Pages<Token> ring_{kRing + 2 * kLongestWord};
    int bucket_bits_ = kFirstBucketBits;
    size_t inserted_ = 0;
    uint64_t head_ = 0;
    Entry spare_{};
};

}  // namespace tokenmill
