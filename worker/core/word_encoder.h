// The base of families whose words can be tokenized one by one, and so cached.
//
// Words from many documents are gathered into a group, which goes through short loops in turn: keys, lookups, misses,
// output. None has a branch that depends on a lookup, and each finds its memory prefetched by the one before.
#pragma once

#include <span>
#include <vector>

#include "encoder.h"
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

private:
    static constexpr uint32_t kGroup = 1024;
    static constexpr Token kDocumentEnd = UINT32_MAX;

    // A token or a document's end, which comes before the word at `index`.
    struct Mark {
        uint32_t index;
        Token token;
    };

    void add_long_word(const char* text, uint32_t size, Output& out);
    void add_key(const char* text, uint32_t size, bool fragment, Output& out);
    uint32_t look_up();
    size_t settle(uint32_t doubtful);
    void write(size_t extra_ids, Output& out);

    WordCache cache_;
    Buffer<char> staged_;
    Buffer<Mark> marks_;
    Buffer<uint32_t> cuts_;
    Buffer<Token> fresh_;

    uint32_t count_ = 0;
    uint32_t missed_ = 0;
    WordCache::Key keys_[kGroup];
    WordCache::Value values_[kGroup];
    WordCache::Bucket* buckets_[kGroup];
    const char* texts_[kGroup];
    uint32_t doubtful_[kGroup];
    uint32_t misses_[kGroup];
    Word missed_words_[kGroup];
    Span ranges_[kGroup];
};

}  // namespace tokenmill
