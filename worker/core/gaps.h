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

    // For a word that had no inline ids. `text` is read only if the word is long.
    void add(WordCache& cache, const WordCache::Key& key, uint64_t hash, const char* text) {
        const auto gap = static_cast<uint16_t>(count_++);
        // Asked again, since a new word, such as a name, often comes back at once.
        WordCache::Entry& entry = cache.candidate(hash);
        if (!WordCache::same(entry.key, key)) {
            WordCache::Entry& added = cache.add(hash);
            added = {key, WordCache::Value::pending(static_cast<uint32_t>(new_count_))};
            add_new({key, text, &added}, gap);
        } else if (entry.value.inline_count() == WordCache::Value::kInRing) {
            cache.prefetch(entry.value);
            in_ring_[ring_count_++] = {{key, text, &entry}, entry.value, gap};
        } else if (!entry.value.is_inline() && (!key.is_long() || has_text(entry.value.number(), text))) {
            waiting_[waiting_count_++] = {gap, static_cast<uint16_t>(entry.value.number())};
        } else {
            add_new({key, text, &entry}, gap);
        }
    }

    // The ids of each gap in turn. They last until `remember`.
    const Filling* fill(const WordCache& cache, Resolver& resolver);
    // How many ids that gave.
    size_t id_count() const { return id_count_; }
    // Puts the new words into the cache, and starts anew.
    void remember(WordCache& cache);
    void reset();

private:
    struct Sought {
        WordCache::Key key;
        const char* text;
        WordCache::Entry* entry;
    };
    struct InRing {
        Sought word;
        WordCache::Value value;
        uint16_t gap;
    };
    struct Waiting {
        uint16_t gap, new_word;
    };

    void add_new(const Sought& word, uint16_t gap) {
        waiting_[waiting_count_++] = {gap, static_cast<uint16_t>(new_count_)};
        new_[new_count_++] = word;
    }
    bool has_text(uint32_t new_word, const char* text) const {
        return !std::memcmp(new_[new_word].text, text, new_[new_word].key.size());
    }
    void clear() { count_ = ring_count_ = waiting_count_ = new_count_ = 0; }

    size_t count_ = 0, ring_count_ = 0, waiting_count_ = 0, new_count_ = 0, id_count_ = 0;
    Filling fillings_[kMost];
    InRing in_ring_[kMost];
    Waiting waiting_[kMost];
    // One more, since 16 bytes past a word can be read.
    Sought new_[kMost + 1]{};
    Word new_words_[kMost];
    Span ranges_[kMost];
    Buffer<Token> new_ids_;
};

}  // namespace tokenmill
