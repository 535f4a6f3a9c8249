// BPE and SPM as one scheme: while two neighbouring symbols have a rule, join the pair of lowest rank, leftmost first.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "merge/columns.h"
#include "merge/head_start.h"
#include "merge/junctions.h"
#include "merge/pair_table.h"
#include "vocabulary.h"

namespace tokenmill {

// A token's id; above the vocabulary's size, a string that takes part in merges without being a token.
using Symbol = uint32_t;
// Plus a code point, or a byte of invalid UTF-8, that no rule mentions.
inline constexpr Symbol kLoneCharacter = 1u << 30;
inline constexpr Symbol kLoneByte = 1u << 31;

// A rule as the pair table holds it. The rank's low bits are free for a position.
struct Rule {
    static constexpr int kPositionBits = 6;

    static uint64_t make(uint32_t rank, Symbol result) { return uint64_t{rank} << (32 + kPositionBits) | result; }
    static uint32_t order(uint64_t rule) { return static_cast<uint32_t>(rule >> 32); }
    static Symbol result(uint64_t rule) { return static_cast<Symbol>(rule); }
};

class MergeRules {
public:
    enum class Alphabet { Bytes, Characters, CharactersWithEscapedSpaces };

    // `merges` is a GGUF string array of "left right", best first. With a kernel, the rules get an index, and lose
    // those that can never apply.
    static std::unique_ptr<MergeRules> from_merges(const Vocabulary& vocabulary, std::string_view merges,
                                                   Alphabet alphabet, ColumnMerger::Kernel kernel);
    // Any two symbols that spell a token may join, and the token's score ranks them.
    static std::unique_ptr<MergeRules> from_scores(const Vocabulary& vocabulary);

    MergeRules(const Vocabulary& vocabulary, Alphabet alphabet);

    Symbol of_character(char32_t code) const { return code < characters_.size() ? characters_[code] : spelled(code); }
    // The symbols that a text starts as, with no head start. Returns their end. Characters must be valid UTF-8.
    Symbol* spell(std::string_view text, Symbol* to) const;
    // What a lone character, a lone byte or any other symbol stands for.
    std::string text(Symbol symbol) const;

    const Alphabet alphabet;
    // In the bytes of the text, not in GPT-2's printable stand-ins for them.
    StringTable symbols;
    PairTable pairs{0};
    Junctions junctions;
    // For Alphabet::Bytes: each byte's symbol, and the rule for each two bytes, read as a 16-bit number.
    std::array<Symbol, 256> of_byte{};
    Pages<uint64_t> byte_pairs{1 << 16};
    std::optional<HeadStart> head_start;
    std::optional<RuleIndex> index;
    // With an index: for each symbol, whether its text is known to merge into it.
    std::vector<bool> is_reached;

private:
    void add_merges(const Vocabulary& vocabulary, std::span<const std::string_view> merges, uint32_t first_rank);
    Symbol intern(std::string_view text);
    Symbol spelled(char32_t code) const;
    void add_alphabet();
    void prune(ColumnMerger::Kernel kernel);
    void finish();

    std::vector<Merge> merges_;
    std::vector<Symbol> characters_;
};

// How a byte-level vocabulary writes these bytes.
std::string printable_bytes(std::string_view bytes);

}  // namespace tokenmill
