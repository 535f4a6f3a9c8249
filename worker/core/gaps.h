// The words whose ids were not at hand when their neighbours' were written: new words, and those in the cache's ring.
// Each left a gap. They wait here until there are enough to share their waits for memory.
#pragma once

#include "kernels/kernels.h"
#include "word.h"

namespace tokenmill {

class Gaps {
public:
    static constexpr size_t kMost = 1536;

    size_t size() const { return count_; }

    // `value` is read only if the cache has the word, and `text` only if the word is long.
    void add(const WordCache::Key& key, const WordCache::Value& value, bool found, const char* text,
             WordCache::Bucket* bucket) {
        gaps_[count_] = {key, value, text, bucket};
        in_ring_[ring_count_] = missed_[miss_count_] = static_cast<uint16_t>(count_++);
        ring_count_ += found;
        miss_count_ += !found;
    }

    // The ids of each gap in turn. They last until `remember`.
    const Filling* fill(const WordCache& cache, Resolver& resolver);
    // How many ids that gave.
    size_t id_count() const { return id_count_; }
    // Puts the new words into the cache, and starts anew.
    void remember(WordCache& cache);
    void reset();

private:
    static constexpr int kPlaceBits = 13;

    struct Gap {
        WordCache::Key key;
        WordCache::Value value;
        const char* text;
        WordCache::Bucket* bucket;

        Word word() const {
            return {key.is_long() ? text : reinterpret_cast<const char*>(&key), key.size(), key.is_fragment()};
        }
    };

    void recall(const WordCache& cache);
    void gather_new_words();

    size_t count_ = 0, ring_count_ = 0, miss_count_ = 0, new_count_ = 0, id_count_ = 0;
    Gap gaps_[kMost]{};
    Filling fillings_[kMost];
    // Numbers of gaps.
    uint16_t in_ring_[kMost], missed_[kMost], new_[kMost]{};
    // For each miss, its place among the new words, and for each hash, the latest such place.
    uint16_t place_of_miss_[kMost];
    uint16_t places_[1 << kPlaceBits]{};
    Word new_words_[kMost];
    Span ranges_[kMost];
    Buffer<Token> new_ids_;
};

}  // namespace tokenmill
