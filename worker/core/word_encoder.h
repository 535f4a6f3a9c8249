// The base of families whose words can be tokenized one by one, and so cached.
//
// Words from many documents are gathered into a group, which goes through short loops in turn: the cache's front table,
// its main table, the misses, the output. Each prefetches for the next, and the first has no branch that depends on a
// lookup.
#pragma once

#include <span>
#include <vector>

#include "encoder.h"
#include "kernels/kernels.h"
#include "merge/junctions.h"
#include "word_cache.h"

namespace tokenmill {

struct Word {
    // At least 16 bytes past the end can be read.
    const char* text;
    uint32_t size;
    // Part of a longer word, cut where no token can cross.
    bool fragment;

    std::string_view view() const { return {text, size}; }
};

class WordEncoder : public Encoder {
public:
    void add_token(Token token, Output& out) override;
    void end_document(Output& out) override;
    void flush(Output& out) override;
    void reset() override;

protected:
    explicit WordEncoder(const Kernels& kernels);

    // Scanners may read this far past staged text. They find spaces there.
    static constexpr size_t kPadding = 128;

    // Copies `prefix` and `text` to where they stay until their words are written. At most 4 GB.
    std::string_view stage(std::string_view prefix, std::string_view text, Output& out);
    // Adds the words of the text staged last. `ends` rise, and count from its start.
    void add_words(std::string_view staged, std::span<const uint32_t> ends, Output& out);

    // Appends the ids of each word that the cache lacks to `ids`, and sets the word's range in them.
    virtual void resolve(std::span<const Word> words, Buffer<Token>& ids, Span* ranges) = 0;

    // If set, long words of Chinese, Japanese and the like are cut into fragments, which recur far more often.
    const Junctions* junctions_ = nullptr;
    const Kernels& kernels_;

private:
    static constexpr size_t kGroup = 4096;
    static constexpr int kPlaceBits = 11;
    static constexpr Token kDocumentEnd = UINT32_MAX;

    // A token or a document's end, which comes before the word at `index`.
    struct Mark {
        size_t index;
        Token token;
    };

    // A word that the front table lacks.
    struct Doubt {
        size_t index;
        WordCache::Bucket* bucket;
    };

    void add_long_word(Word word, Output& out);
    void add_key(const WordCache::Key& key, const char* text);
    void check_front(size_t until);
    Word word_at(size_t index) const;
    size_t settle();
    void gather_new_words(size_t missed);
    void write(size_t extra_ids, Output& out);

    WordCache cache_;
    Buffer<char> staged_;
    Buffer<Mark> marks_;
    Buffer<uint32_t> cuts_;
    Buffer<Token> fresh_;

    size_t count_ = 0, checked_ = 0, doubted_ = 0, new_count_ = 0;
    alignas(64) WordCache::Key keys_[kGroup + Kernels::kOverrun]{};
    alignas(64) const WordCache::Entry* entries_[kGroup + Kernels::kOverrun];
    alignas(64) WordCache::Value values_[kGroup + Kernels::kOverrun]{};
    // Of long words only: a short one's key holds its text.
    const char* texts_[kGroup];
    Doubt doubts_[kGroup];
    const Doubt* in_ring_[kGroup];
    const Doubt* misses_[kGroup];
    // For each miss, its place among the group's new words, and for each hash, the latest such place.
    uint16_t place_of_miss_[kGroup];
    uint16_t places_[1 << kPlaceBits]{};
    const Doubt* new_doubts_[kGroup];
    WordCache::Key new_keys_[kGroup]{};
    Word new_words_[kGroup];
    Span ranges_[kGroup];
};

}  // namespace tokenmill
