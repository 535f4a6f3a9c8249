// The ids of words seen before, in a bounded amount of memory.
//
// Each new word gets the next entry of a log, and a slot in a small index of that log. When it is seen again, its entry
// is copied to the front table, where every word is looked for first. All three are dense, since what slows a lookup
// most is a page whose address the processor does not have at hand.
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
    // Above all tokens, and below kNoToken.
    static constexpr Token kFirstGap = 0xFE0000;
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

    // Up to four ids, with their count in the top byte of the last. That byte may be kInRing or kPending instead.
    struct alignas(16) Value {
        static constexpr uint32_t kInRing = 0xFF, kPending = 0xFE;
        std::array<uint32_t, 4> words;

        // Reads four ids, whatever `count` is.
        static Value inline_ids(const Token* ids, uint32_t count) {
            return {{ids[0], ids[1], ids[2], (ids[3] & kNoToken) | count << 24}};
        }
        static Value in_ring(uint64_t place, uint32_t count) {
            return {{static_cast<uint32_t>(place), static_cast<uint32_t>(place >> 32), count, kInRing << 24}};
        }
        // For a word that waits for its ids. These numbers are the caller's.
        static Value gap(uint32_t number) { return {{kFirstGap + number, 0, 0, 1 << 24}}; }
        static Value pending(size_t number) { return {{static_cast<uint32_t>(number), 0, 0, kPending << 24}}; }

        uint32_t inline_count() const { return words[3] >> 24; }
        bool is_inline() const { return inline_count() <= kInlineIds; }
        bool is_in_ring() const { return inline_count() == kInRing; }
        uint64_t place() const { return load<uint64_t>(words.data()); }
        uint32_t count() const { return words[2]; }
        uint32_t number() const { return words[0]; }
    };

    struct alignas(32) Entry {
        Key key;
        Value value;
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
    static uint64_t hash(const Key& key) { return key.low * kLowFactor + key.high * kHighFactor; }

    const Entry* front() const { return front_.data(); }

    void prefetch(uint64_t hash) const { __builtin_prefetch(&bucket(hash)); }

    // The entry that has the word with this hash, if any does.
    Entry& candidate(uint64_t hash) const {
        const uint32_t* const slots = bucket(hash).slots;
        // A slot with the right tag leaves only its number, which is less than any slot with another.
        const uint32_t own = tag(hash);
        const uint32_t number =
            std::min(std::min(slots[0] ^ own, slots[1] ^ own), std::min(slots[2] ^ own, slots[3] ^ own));
        return log_[number & -uint32_t{number < kEntries}];
    }

    // Sets `value`, and says whether that is the word's ids. If so, the entry goes to the front table.
    // Nothing foretells the answer, so there is no branch: any other entry goes to a spare place.
    bool take(const Entry& entry, const Key& key, size_t place_in_front, Value& value) {
        const bool is_same = same(entry.key, key), is_right = is_same & entry.value.is_inline();
        // As vectors, or the compiler would copy them a number at a time.
        const Halves rows[] = {load<Halves>(&entry.key), load<Halves>(&entry.value)};
        std::memcpy(&value, &rows[1], sizeof value);
        void* const places[] = {&spare_, &in_front(place_in_front)};
        std::memcpy(places[is_right], rows, sizeof rows);
        return is_right;
    }

    // An entry for a new word, in place of the oldest once the log is full. The caller fills it.
    Entry& add(uint64_t hash) {
        const auto number = static_cast<uint32_t>(added_++ % kEntries);
        index(hash, number);
        return log_[number];
    }

    void prefetch(const Value& value) const { __builtin_prefetch(record(value.place())); }

    // The ids of a value that lies in the ring, unless they were overwritten or belong to another word.
    const Token* recall(const Value& value, const char* text, uint32_t size) const {
        if (head_ - value.place() > kRing) return nullptr;
        const Token* ids = record(value.place());
        return size <= kShortWord || !std::memcmp(ids + value.count(), text, size) ? ids : nullptr;
    }

    // The front table has only entries with inline ids. Any other clears its place, where the word's gap may be.
    void put(const Entry& entry, Entry& in_log, size_t place_in_front) {
        in_log = entry;
        static constexpr Entry kEmpty{};
        const Entry* const copies[] = {&kEmpty, &entry};
        in_front(place_in_front) = *copies[entry.value.is_inline()];
    }
    void erase(Entry& in_log, size_t place_in_front) { put({}, in_log, place_in_front); }

    // Reads at least four ids.
    void set(Entry& in_log, size_t place_in_front, const Key& key, const char* text, std::span<const Token> ids) {
        const uint32_t size = key.size(), count = static_cast<uint32_t>(ids.size());
        if ((size <= kShortWord) & (count <= kInlineIds)) {
            return put({key, Value::inline_ids(ids.data(), count)}, in_log, place_in_front);
        }
        if (size > kLongestWord || count > kLongestWord) return erase(in_log, place_in_front);
        put({key, Value::in_ring(head_, count)}, in_log, place_in_front);
        const uint32_t kept = size <= kShortWord ? 0 : size;
        Token* const text_place = std::ranges::copy(ids, record(head_)).out;
        if (kept) std::memcpy(text_place, text, kept);
        head_ += count + (kept + 3) / 4;
        // A record may run past the ring's end, into the slack; the next one starts over.
        if (head_ % kRing < count + (kept + 3) / 4) head_ -= head_ % kRing;
    }

    // The index starts small, so that a short job or an idle thread touches little memory.
    void grow_if_crowded() {
        if (bucket_bits_ < kMostBucketBits && added_ > size_t{2} << bucket_bits_) [[unlikely]]
            grow();
    }

private:
    // Each slot has the number of an entry, and above that a tag from its hash. The newest comes first.
    struct alignas(16) Bucket {
        uint32_t slots[4];
    };

    Entry& in_front(size_t place) const {
        return *reinterpret_cast<Entry*>(reinterpret_cast<char*>(front_.data()) + place);
    }
    Bucket& bucket(uint64_t hash) const { return buckets_[hash >> (64 - bucket_bits_)]; }
    static uint32_t tag(uint64_t hash) { return static_cast<uint32_t>(hash >> 32) * kEntries; }

    void index(uint64_t hash, uint32_t number) {
        Bucket& home = bucket(hash);
        home = {tag(hash) | number, home.slots[0], home.slots[1], home.slots[2]};
    }

    [[gnu::noinline]] void grow() {
        std::memset(buckets_.data(), 0, sizeof(Bucket) << bucket_bits_++);
        for (uint32_t number = 0; number < added_; ++number) {
            prefetch(hash(log_[number + 16].key));
            index(hash(log_[number].key), number);
        }
    }

    using Halves [[gnu::vector_size(16)]] = uint64_t;

    static constexpr uint32_t kEntries = 1 << 20;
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
    Pages<Entry> log_{kEntries};
    Pages<Bucket> buckets_{size_t{1} << kMostBucketBits};
    Pages<Token> ring_{kRing + 2 * kLongestWord};
    int bucket_bits_ = kFirstBucketBits;
    size_t added_ = 0;
    uint64_t head_ = 0;
    Entry spare_{};
};

}  // namespace tokenmill
