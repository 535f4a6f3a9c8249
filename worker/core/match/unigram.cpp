// Unigram: of all ways to spell the normalized text in tokens, the one with the highest sum of scores.
#include <cfloat>
#include <cmath>

#include "match/match_encoder.h"
#include "match/normalizer.h"
#include "utf8.h"

namespace tokenmill {
namespace {

// llama.cpp calls a control token unused if its text says so, but only after it has gathered the tokens to match.
bool is_matched(const Vocabulary& vocabulary, Token token) {
    const uint32_t attributes = vocabulary.attributes[token];
    if (attributes & (kNormal | kUserDefined)) return true;
    return attributes & kUnused &&
           !(attributes & kControl && vocabulary.text(token).find("unused") != std::string::npos);
}

// The longest text over which no sum of these scores is rounded, as a double.
size_t exact_size(std::span<const double> scores) {
    double largest = 0, step = INFINITY;
    for (const double score : scores) {
        if (score == 0) continue;
        int exponent;
        const auto digits = static_cast<uint64_t>(std::ldexp(std::frexp(std::fabs(score), &exponent), DBL_MANT_DIG));
        step = std::min(step, std::ldexp(1.0, exponent - DBL_MANT_DIG + std::countr_zero(digits)));
        largest = std::max(largest, std::fabs(score));
    }
    return largest == 0 ? INT32_MAX
                        : static_cast<size_t>(std::min<double>(INT32_MAX, std::ldexp(step / largest, DBL_MANT_DIG)));
}

class Unigram final : public MatchEncoder {
public:
    Unigram(const Vocabulary& vocabulary, std::span<const double> exact_scores, const Kernels& kernels)
        : MatchEncoder(kernels),
          vocabulary_(vocabulary),
          normalizer_(std::make_shared<const Normalizer>(vocabulary)),
          sums_by_word_(vocabulary.flag("json.split_words", false)),
          scores_(new double[vocabulary.size() + 1]{}) {
        std::vector<Trie::Key> keys;
        double lowest = FLT_MAX;
        size_t longest = 4;
        cuts_.by_pair.fill(true);
        cuts_before_space_.fill(true);
        for (Token token = 0; token < vocabulary.size(); ++token) {
            if (!is_matched(vocabulary, token)) continue;
            const std::string_view text = vocabulary.text(token);
            const double score = token < exact_scores.size() ? exact_scores[token] : vocabulary.scores[token];
            if (!std::isfinite(score)) throw Unsupported("a token's score is not finite");
            keys.push_back({text, token});
            longest = std::max(longest, text.size());
            if (vocabulary.attributes[token] & kNormal) lowest = std::min(lowest, score);
            if (!(vocabulary.attributes[token] & kUserDefined)) scores_[token] = score;
            for (size_t at = 0; (at = text.find(utf8::kEscapedSpace, at + 1)) != text.npos;) {
                cuts_before_space_[static_cast<uint8_t>(text[at - 1])] = false;
            }
            cuts_.keep_whole(text);
        }
        trie_ = std::make_shared<const Trie>(std::move(keys));
        sums_.resize(std::bit_ceil(longest + 1), -DBL_MAX);

        // A run of unknown characters is one token, so a cut needs a known character on one side.
        const auto is_known = [&](std::string_view text) { return trie_->longest(text).size == text.size(); };
        std::array<bool, 256> known{};
        for (char byte = 1; byte < 0x7F; ++byte) known[byte] = is_known({&byte, 1});
        for (int left = 0; left < 256; ++left) {
            for (int right = 0; right < 256; ++right) cuts_.between(left, right) &= known[left] || known[right];
        }
        if (!is_known(utf8::kEscapedSpace)) cuts_before_space_.fill(false);

        // llama.cpp works this out as a float.
        unknown_score_ = exact_scores.empty() ? static_cast<float>(lowest) - 10 : lowest - 10;
        scores_[vocabulary.size()] = unknown_score_;
        if (vocabulary.unknown != kNoToken && is_matched(vocabulary, vocabulary.unknown)) {
            cached_size_ = 0;
        } else if (sums_by_word_) {
            // How a sum is rounded depends on all that came before it in the word, but on nothing else.
            cuts_.by_pair.fill(false);
            cached_size_ = INT32_MAX;
        } else {
            cached_size_ = exact_size({scores_.get(), vocabulary.size() + 1});
        }
        scores_[vocabulary.size()] = -INFINITY;
    }

    Unigram(const Unigram& other)
        : MatchEncoder(other.kernels_),
          vocabulary_(other.vocabulary_),
          normalizer_(other.normalizer_),
          sums_by_word_(other.sums_by_word_),
          scores_(other.scores_),
          unknown_score_(other.unknown_score_),
          trie_(other.trie_),
          cuts_(other.cuts_),
          cuts_before_space_(other.cuts_before_space_),
          cached_size_(other.cached_size_),
          sums_(other.sums_.size(), -DBL_MAX) {}

    std::unique_ptr<Encoder> sibling() const override { return std::make_unique<Unigram>(*this); }

    void add_text(const Stretch& stretch, Output& out) override {
        const std::string_view raw = stretch.text;
        normalized_.reset();
        if (!normalizer_->normalize(raw, out.with_spans, normalized_) || normalized_.text.size() > INT32_MAX) {
            flush(out);
            out.ids.push_back(kNoToken);
            if (out.with_spans) out.spans.push_back(span_of(0, raw.size()));
            return;
        }
        const std::string_view text(normalized_.text.data(), normalized_.text.size());
        if (text.empty()) return;
        // llama.cpp adds scores up over the whole text. Once a sum is rounded, a word's tokens depend on what came
        // before.
        if (out.with_spans || text.size() > cached_size_ || !utf8::is_valid(text)) return add_whole(text, out);
        const auto can_cut = [this](const char* place) -> bool {
            const bool at_space = load<uint32_t>(place) << 8 == load<uint32_t>(utf8::kEscapedSpace.data()) << 8;
            return cuts_(place) || (at_space & cuts_before_space_[static_cast<uint8_t>(place[-1])]);
        };
        add_cut(text, can_cut, out);
    }

    void reset() override {
        MatchEncoder::reset();
        normalized_.reset();
        last_.reset();
    }

    bool can_fail() const override { return true; }

private:
    void encode(std::string_view text, Buffer<Token>& ids, Buffer<Span>* spans) override {
        const Token* const last = find_best(text);
        const size_t first = ids.size();
        bool before_unknown = false;
        for (size_t end = text.size(); end;) {
            const bool matched = last[end] < kNoToken;
            const Token token = matched ? last[end] : vocabulary_.unknown;
            const size_t begin = end - (matched ? vocabulary_.text(token).size() : last[end] - kNoToken);
            if (!before_unknown || token != vocabulary_.unknown) {
                ids.push_back(token);
                if (spans) spans->push_back({0, normalized_.origins[end - 1].end});
            }
            if (spans) spans->end()[-1].begin = normalized_.origins[begin].begin;
            before_unknown = token == vocabulary_.unknown;
            end = begin;
        }
        std::reverse(ids.begin() + first, ids.end());
        if (spans) std::reverse(spans->end() - (ids.size() - first), spans->end());
    }

    // Viterbi. For each end of a character, gives the last token of the best spelling up to there, or kNoToken plus
    // the size of an unknown character. Of equal sums, the one with the longer last token wins.
    const Token* find_best(std::string_view text) {
        Token* const last = last_.room(text.size() + 1);
        double* const sums = sums_.data();
        const size_t mask = sums_.size() - 1;
        const Token none = vocabulary_.size();
        sums[0] = 0;
        for (size_t at = 0; at < text.size();) {
            const double sum = sums_by_word_ && text.substr(at).starts_with(utf8::kEscapedSpace) ? 0 : sums[at & mask];
            const auto offer = [&](Token token, size_t size, double score) {
                // Without a branch, since which spelling wins cannot be predicted.
                double& best = sums[(at + size) & mask];
                last[at + size] ^= (last[at + size] ^ token) & -Token{sum + score > best};
                best = std::max(best, sum + score);
            };
            const size_t size = std::min<size_t>(utf8::announced_size(text[at]), text.size() - at);
            bool known = false;
            trie_->walk(text.substr(at), [&](Trie::Match match) {
                known |= (match.size == size) & (match.token != kNoToken);
                offer(match.token, match.size, scores_[std::min(match.token, none)]);
            });
            if (!known) offer(static_cast<Token>(kNoToken + size), size, unknown_score_);
            for (const size_t next = at + size; at < next; ++at) sums[at & mask] = -DBL_MAX;
        }
        sums[text.size() & mask] = -DBL_MAX;
        return last;
    }

    const Vocabulary& vocabulary_;
    const std::shared_ptr<const Normalizer> normalizer_;
    // Hugging Face's tokenizers start the sum anew with each word.
    const bool sums_by_word_;
    std::shared_ptr<double[]> scores_;  // by token, and last one that never wins
    double unknown_score_;
    std::shared_ptr<const Trie> trie_;
    Cuts cuts_;
    std::array<bool, 256> cuts_before_space_;  // by the byte before it
    size_t cached_size_;

    Normalized normalized_;
    Buffer<Token> last_;
    std::vector<double> sums_;  // a ring, as only the places within a token's reach are open
};

}  // namespace

std::unique_ptr<Encoder> make_unigram(const Vocabulary& vocabulary, std::span<const double> exact_scores,
                                      const Kernels& kernels) {
    return std::make_unique<Unigram>(vocabulary, exact_scores, kernels);
}

}  // namespace tokenmill
