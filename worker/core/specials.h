// Finds the control and user-defined tokens in a text. llama.cpp cuts them out one token at a time, longest first, so
// of two that overlap the longer wins wherever it starts. Other libraries take the leftmost, which is far less work.
#pragma once

#include <bitset>
#include <memory>
#include <vector>

#include "encoder.h"
#include "kernels/kernels.h"
#include "merge/pair_table.h"

namespace tokenmill {

// Where in a text control tokens count.
struct Trust {
    bool everywhere = false;
    // Sorted, and counted like the matches.
    std::span<const Span> ranges;
};

class Specials {
public:
    struct Match {
        Span span;
        // With the whitespace that the token strips.
        Span taken;
        Token token;
    };

    struct Spelling {
        std::string_view text;
        Token token;
        uint32_t attributes;
    };
    enum class Precedence { Longest, Leftmost };

    static std::vector<Spelling> spellings_in(const Vocabulary& vocabulary);

    // No spelling is empty.
    Specials(std::vector<Spelling> spellings, Precedence precedence, const Kernels& kernels);
    // It shares the tables of `other`, which may be in use meanwhile.
    Specials(const Specials& other)
        : kernels_(other.kernels_), precedence_(other.precedence_), tables_(other.tables_) {}

    // The texts of later calls lie in `data`, in order.
    void begin_batch(std::string_view data);

    // The matches in `text[within.begin, within.end)`, in order. They last until the next call.
    std::span<const Match> find(std::string_view text, Span within, const Trust& trust);

    static bool is_strippable(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

private:
    static constexpr uint32_t kNone = UINT32_MAX;

    struct Special {
        Token token;
        uint32_t size;
        uint32_t attributes;
        // The longest special that is a prefix of this one.
        uint32_t shorter;
    };

    // A quick test on the first two bytes, so that ordinary text never reaches the trie.
    struct Openings {
        void add(std::string_view text);

        std::vector<Opening> list;
        std::bitset<1 << 16> pairs;
    };

    struct Tables {
        explicit Tables(std::vector<Spelling> spellings);
        uint32_t longest_at(std::string_view text) const;

        // In llama.cpp's order of precedence.
        std::vector<Special> specials;
        PairTable children{0};
        std::vector<uint32_t> special_of_node{kNone};
        // Of the tokens that count in any text, and of all.
        Openings openings[2];
    };

    // `visit` returns the first place that it still wants to see.
    template <class Visit>
    void for_each_opening(bool of_all, std::string_view text, Span within, Visit visit);
    uint32_t allowed(uint32_t special, uint32_t at, const Trust& trust) const;
    template <class IsFree>
    Match grant(const Special& special, uint32_t at, std::string_view text, Span within, IsFree is_free);
    void settle(std::string_view text, Span within, const Trust& trust);

    const Kernels& kernels_;
    const Precedence precedence_;
    const std::shared_ptr<const Tables> tables_;
    const char* batch_end_ = nullptr;
    // For each of the openings: the batch has none from the text searched last up to here, which spares short texts a
    // search each.
    const char* clear_until_[2] = {};
    // A special's place in `Tables::specials`, then its position.
    std::vector<uint64_t> claims_;
    std::vector<Match> matches_;
};

}  // namespace tokenmill
