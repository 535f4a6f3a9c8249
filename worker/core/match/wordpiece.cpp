// WordPiece: BERT's clean-up and split, then the longest token at each place of a word.
#include <algorithm>

#include "match/match_encoder.h"
#include "match/trie.h"
#include "unicode.h"
#include "utf8.h"

namespace tokenmill {
namespace {

// In characters, without the mark in front. Hugging Face's tokenizers make a longer word unknown; llama.cpp does not.
constexpr size_t kLongestWord = 100;

// BERT's list, with the gap at U+2B820 that it has in Hugging Face's tokenizers and in llama.cpp.
bool is_ideograph(char32_t point) {
    constexpr std::pair<char32_t, char32_t> blocks[] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
    };
    for (const auto& [first, last] : blocks) {
        if (point <= last) return point >= first;
    }
    return false;
}

bool stands_alone(char32_t point) {
    const uint8_t signs = point < 0x80 ? unicode::Punctuation | unicode::Symbol : unicode::Punctuation;
    return unicode::flags(point) & signs || is_ideograph(point);
}

class WordPiece final : public MatchEncoder {
public:
    WordPiece(const Vocabulary& vocabulary, const Kernels& kernels)
        : MatchEncoder(kernels),
          unknown_(vocabulary.unknown),
          lowercase_(vocabulary.flag("normalizer.lowercase", true)),
          strip_accents_(vocabulary.flag("normalizer.strip_accents", lowercase_)),
          limits_words_(vocabulary.flag("json.limit_words", false)) {
        std::vector<Trie::Key> keys;
        for (Token token = 0; token < vocabulary.size(); ++token) keys.push_back({vocabulary.text(token), token});
        trie_ = std::make_shared<const Trie>(std::move(keys));

        const auto is_space = [](char32_t byte) { return byte < 0x80 && unicode::flags(byte) & unicode::Whitespace; };
        const auto is_sign = [](char32_t byte) { return byte < 0x80 && stands_alone(byte); };
        for (int left = 0; left < 256; ++left) {
            for (int right = 0; right < 256; ++right) {
                const bool opens_ideograph = right >= 0xE5 && right <= 0xE9;
                // Spaces stay with what follows them, since they would only be a word without ids.
                cuts_.between(left, right) =
                    !is_space(left) && (is_sign(left) || is_sign(right) || is_space(right) || opens_ideograph);
            }
        }
    }

    WordPiece(const WordPiece& other)
        : MatchEncoder(other.kernels_),
          unknown_(other.unknown_),
          lowercase_(other.lowercase_),
          strip_accents_(other.strip_accents_),
          limits_words_(other.limits_words_),
          trie_(other.trie_),
          cuts_(other.cuts_) {}

    std::unique_ptr<Encoder> sibling() const override { return std::make_unique<WordPiece>(*this); }

    void add_text(const Stretch& stretch, Output& out) override {
        // In invalid text, a byte that seems to open an ideograph may be dropped instead, and end no word.
        out.with_spans || !stretch.is_valid() ? add_whole(stretch.text, out) : add_cut(stretch.text, cuts_, out);
    }

    bool can_fail() const override { return unknown_ == kNoToken; }

private:
    void encode(std::string_view text, Buffer<Token>& ids, Buffer<Span>* spans) override {
        const uint8_t dropped = unicode::Control | (strip_accents_ ? unicode::Mark : 0);
        word_.clear();
        for (size_t at = 0; at < text.size();) {
            auto [point, size] = utf8::decode(text, at);
            if (strip_accents_) point = unicode::base(point);
            const uint8_t flags = unicode::flags(point);
            if (flags & unicode::Whitespace) {
                end_word(ids, spans);
            } else if (!(flags & dropped) && point != 0xFFFD) {
                const bool alone = stands_alone(point);
                if (alone) end_word(ids, spans);
                if (word_.empty()) {
                    word_ = utf8::kEscapedSpace;
                    if (spans) origins_.assign(word_.size(), span_of(at, 0));
                }
                utf8::append(word_, lowercase_ ? unicode::lower(point) : point);
                if (spans) origins_.resize(word_.size(), span_of(at, size));
                if (alone) end_word(ids, spans);
            }
            at += size;
        }
        end_word(ids, spans);
    }

    void end_word(Buffer<Token>& ids, Buffer<Span>* spans) {
        const size_t before = ids.size();
        const bool too_long = limits_words_ && word_.size() > kLongestWord &&
                              word_.size() - std::ranges::count_if(word_, utf8::is_continuation) > kLongestWord + 1;
        for (size_t at = 0; at < word_.size();) {
            Trie::Match match = trie_->longest(std::string_view(word_).substr(at));
            if (!match.size || too_long) {
                // One place without a token makes the whole word unknown.
                if (spans) spans->truncate(spans->size() - (ids.size() - before));
                ids.truncate(before);
                at = 0;
                match = {unknown_, word_.size()};
            }
            ids.push_back(match.token);
            if (spans) spans->push_back({origins_[at].begin, origins_[at + match.size - 1].end});
            at += match.size;
        }
        word_.clear();
    }

    const Token unknown_;
    const bool lowercase_;
    const bool strip_accents_;
    const bool limits_words_;
    std::shared_ptr<const Trie> trie_;
    Cuts cuts_;
    std::string word_;
    std::vector<Span> origins_;  // of each byte of the word
};

}  // namespace

std::unique_ptr<Encoder> make_wordpiece(const Vocabulary& vocabulary, const Kernels& kernels) {
    return std::make_unique<WordPiece>(vocabulary, kernels);
}

}  // namespace tokenmill
