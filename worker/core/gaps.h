// The words whose ids were not at hand when their neighbours' were written: new words, and those in the cache's ring.
// Each is written as a numbered gap, and waits here until there are enough to share their waits for memory.
//
// A new word, such as a name, often comes again at once. So the cache has it from the start, with its gap for ids.
#pragma once

#include "kernels/kernels.h"
#include "word.h"

namespace tokenmill {

class Gaps {
public:
    static constexpr size_t kMost = 2048;

    size_t size() const { return ring_count_ + new_count_; }

    // The value to write for a word that had no inline ids. `text` is read only if the word is long.
    WordCache::Value add(WordCache& cache, const WordCache::Key& key, uint64_t hash, uint32_t place_in_front,
                         const char* text) {
        const auto number = static_cast<uint32_t>(size());
        // Asked again, since the word may have been added meanwhile.
        WordCache::Entry* entry = &cache.candidate(hash);
        if (!WordCache::same(entry->key, key)) {
            entry = &cache.add(hash);
        } else if (entry->value.is_inline()) {
            return entry->value;
        } else if (entry->value.is_in_ring()) {
            cache.prefetch(entry->value);
            in_ring_[ring_count_++] = {{key, text, entry, place_in_front, number}, entry->value};
            return WordCache::Value::gap(number);
        } else if (const Sought& first = new_[entry->value.number()]; !std::memcmp(first.text, text, key.size())) {
            return WordCache::Value::gap(first.gap);
        }
        // Two long words may have one key, so their texts must be compared before they share a gap.
        const auto value = key.is_long() ? WordCache::Value::pending(new_count_) : WordCache::Value::gap(number);
        cache.put({key, value}, *entry, place_in_front);
        new_[new_count_++] = {key, text, entry, place_in_front, number};
        return WordCache::Value::gap(number);
    }

    // The ids for each gap, by its number. They last until `remember`.
    const Filling* fill(const WordCache& cache, Resolver& resolver);
    // Gives the cache the ids of the new words, and starts anew.
    void remember(WordCache& cache);
    // Starts anew without them.
    void reset(WordCache& cache);

private:
    struct Sought {
        WordCache::Key key;
        const char* text;
        WordCache::Entry* entry;
        uint32_t place_in_front, gap;
    };
    struct InRing {
        Sought word;
        WordCache::Value value;
    };

    size_t ring_count_ = 0, new_count_ = 0;
    Filling fillings_[kMost];
    InRing in_ring_[kMost];
    Sought new_[kMost];
    Word new_words_[kMost];
    Span ranges_[kMost];
    Buffer<Token> new_ids_;
};

}  // namespace tokenmill
