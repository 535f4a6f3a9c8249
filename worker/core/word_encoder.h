// The base of families whose words can be tokenized one by one, and so cached.
//
// Words go through short loops, a round of them at a time, so that all that the loops hand on stays in the processor's
// first cache: making keys, the word cache's front table, its main table, and writing a draft of the ids. Each loop
// prefetches for the next, and two rounds take turns, so that there is work to do while memory answers. A word whose
// ids are still not at hand leaves a gap in the draft, which is filled when the draft is copied to the output.
#pragma once

#include <span>

#include "gaps.h"
#include "merge/junctions.h"

namespace tokenmill {

class WordEncoder : public Encoder, Resolver {
public:
    void add_token(Token token, Output& out) override;
    void end_document(Output& out) override;
    void flush(Output& out) override;
    void reset() override;

protected:
    explicit WordEncoder(const Kernels& kernels) : kernels_(kernels) {}

    // Scanners may read this far past staged text. They find spaces there.
    static constexpr size_t kPadding = 128;

    // Copies `prefix` and `text` to where they stay until their words are written. At most 4 GB.
    std::string_view stage(std::string_view prefix, std::string_view text, Output& out);
    // Adds the words of the text staged last. `edges` has a 0, and then the end of each word.
    void add_words(std::string_view staged, Buffer<uint32_t>& edges, Output& out);

    // If set, long words of Chinese, Japanese and the like are cut into fragments, which recur far more often.
    const Junctions* junctions_ = nullptr;
    const Kernels& kernels_;

private:
    static constexpr Token kDocumentEnd = UINT32_MAX;

    // A token or a document's end, which comes before the word at `index`.
    struct Mark {
        size_t index;
        Token token;
    };

    struct MarkedRound : Round {
        // Of long words only: a short one's key holds its text.
        const char* texts[kWords]{};
        // For each doubt.
        uint64_t hashes[kWords];
        const WordCache::Entry* candidates[kWords];
        Buffer<Mark> marks;
    };

    void add_long_word(Word word, Output& out);
    void add_key(const WordCache::Key& key, const char* text, Output& out);
    void end_full_round(Output& out);
    void end_round();
    void check_log(MarkedRound& round, MarkedRound& next);
    void find_candidates(MarkedRound& round);
    void write_draft(MarkedRound& round);
    void copy_draft(Output& out);

    WordCache cache_;
    Buffer<char> staged_;
    Buffer<uint32_t> cuts_;

    MarkedRound rounds_[2];
    // The round that takes new words, and the one before it, which has been through the front table.
    MarkedRound *open_ = &rounds_[0], *checked_ = &rounds_[1];

    Buffer<Token> draft_;
    // Where in the draft documents end.
    Buffer<size_t> draft_ends_;
    Gaps gaps_;
};

}  // namespace tokenmill
