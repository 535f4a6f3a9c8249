// Finds the control and user-defined tokens in a text. llama.cpp cuts them out one token at a time, longest first, so
// of two that overlap the longer wins wherever it starts.
#pragma once

#include <bitset>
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

    Specials(const Vocabulary& vocabulary, const Kernels& kernels);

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
        // The batch has none from the text searched last up to here, which spares short texts a search each.
        const char* clear_until = nullptr;
    };

    template <class Visit>
    void for_each_opening(Openings& openings, std::string_view text, Span within, Visit visit) const;
    uint32_t longest_at(std::string_view text) const;
    uint32_t allowed(uint32_t special, uint32_t at, const Trust& trust) const;
    void settle(std::string_view text, Span within, const Trust& trust);

    const Kernels& kernels_;
    const char* batch_end_ = nullptr;
    // In llama.cpp's order of precedence.
    std::vector<Special> specials_;
    PairTable children_{0};
    std::vector<uint32_t> special_of_node_{kNone};
    Openings all_, user_defined_;
    // A special's place in `specials_`, then its position.
    std::vector<uint64_t> claims_;
    std::vector<Match> matches_;
};

}  // namespace tokenmill
