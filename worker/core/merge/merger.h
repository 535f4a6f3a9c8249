// Turns the words that the cache lacks into ids.
#pragma once

#include "kernels/kernels.h"
#include "word_encoder.h"

namespace tokenmill {

// The words that are one token if the vocabulary has them, whatever the merges say.
struct WholeWords {
    enum class Which { Newlines, All };

    WholeWords(const Vocabulary& vocabulary, const MergeRules& rules, Which which);

    const Which which;
    // A Bloom filter of the tokens. Few words pass it, and it is small enough to stay in the processor's cache.
    std::vector<uint64_t> filter;
    // The same for the few that merging may not reach.
    std::vector<uint64_t> unreached_filter;
};

class Merger {
public:
    // What becomes of a symbol that is no token. llama.cpp has a way for each family.
    enum class Fallback { PrintableBytes, ByteTokens, ByteTokensOrFail, Unknown };

    // `whole` may be null.
    Merger(const Vocabulary& vocabulary, const MergeRules& rules, const Kernels& kernels, const WholeWords* whole,
           Fallback fallback);

    void merge(std::span<const Word> words, Buffer<Token>& ids, Span* ranges);
    // For SPM, which trusts each first byte about its character's size. Spaces are escaped already.
    void merge_invalid(std::string_view text, Buffer<Token>& ids);

    // The token that stands in for a byte, or kNoToken.
    Token byte_token(char byte) const { return byte_tokens_[static_cast<uint8_t>(byte)]; }
    bool can_fail() const;

private:
    void merge_in_columns(std::span<const Word> words, Buffer<Token>& ids, Span* ranges);
    void add_to_lanes(const Word& word, uint32_t owner, Buffer<Token>& ids, Span* ranges);
    bool take_whole(uint32_t owner, Buffer<Token>& ids, Span* ranges) const;
    template <uint32_t kWidth>
    void add_bytes(Lanes<kWidth>& lanes, const Word& word, uint32_t owner, Buffer<Token>& ids, Span* ranges);
    template <uint32_t kWidth>
    void add_written(Lanes<kWidth>& lanes, uint32_t count, uint32_t owner, Buffer<Token>& ids, Span* ranges);
    template <uint32_t kWidth>
    void occupy(Lanes<kWidth>& lanes, uint32_t count, uint32_t owner, Buffer<Token>& ids, Span* ranges);
    template <uint32_t kWidth>
    void run(Lanes<kWidth>& lanes, Buffer<Token>& ids, Span* ranges);
    void find_whole(std::span<const Word> words, std::span<const uint64_t> filter);
    uint32_t write_symbols(std::string_view text, Symbol* to) const;
    void replace_non_tokens(Buffer<Token>& ids, size_t begin);

    const Vocabulary& vocabulary_;
    const MergeRules& rules_;
    const Kernels& kernels_;
    const WholeWords* const whole_;
    const Fallback fallback_;
    const bool byte_level_;
    std::array<Token, 256> byte_tokens_;
    std::vector<std::pair<uint32_t, uint64_t>> candidates_;
    std::vector<Symbol> wholes_;
    ColumnMerger columns_;
    Lanes<16> narrow_{};
    Lanes<64> wide_{};
};

}  // namespace tokenmill
