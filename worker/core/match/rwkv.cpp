// RWKV: the longest token at each place, over raw bytes.
#include "match/match_encoder.h"
#include "match/trie.h"

namespace tokenmill {
namespace {

// The vocabulary spells its bytes as Python's repr() does.
std::string unescape(std::string_view spelling) {
    const auto hex = [](char digit) { return digit >= 'a' ? digit - 'a' + 10 : digit - '0'; };
    std::string bytes;
    for (size_t at = 0; at < spelling.size(); ++at) {
        if (spelling[at] != '\\') {
            bytes += spelling[at];
        } else if (++at < spelling.size()) {
            const char code = spelling[at];
            if (code != 'x') {
                bytes += code == 't' ? '\t' : code == 'n' ? '\n' : code == 'r' ? '\r' : code;
            } else if ((at += 2) < spelling.size()) {
                bytes += static_cast<char>(16 * hex(spelling[at - 1]) + hex(spelling[at]));
            }
        }
    }
    return bytes;
}

class Rwkv final : public MatchEncoder {
public:
    Rwkv(const Vocabulary& vocabulary, const Kernels& kernels) : MatchEncoder(kernels), unknown_(vocabulary.unknown) {
        std::vector<std::string> texts(vocabulary.size());
        std::vector<Trie::Key> keys;
        cuts_.by_pair.fill(true);
        for (Token token = 0; token < vocabulary.size(); ++token) {
            const std::string& text = texts[token] = unescape(vocabulary.text(token));
            keys.push_back({text, token});
            cuts_.keep_whole(text);
        }
        trie_ = std::make_shared<const Trie>(std::move(keys));
    }

    Rwkv(const Rwkv& other)
        : MatchEncoder(other.kernels_), unknown_(other.unknown_), trie_(other.trie_), cuts_(other.cuts_) {}

    std::unique_ptr<Encoder> sibling() const override { return std::make_unique<Rwkv>(*this); }

    void add_text(const Stretch& stretch, Output& out) override {
        out.with_spans ? add_whole(stretch.text, out) : add_cut(stretch.text, cuts_, out);
    }

    bool can_fail() const override { return unknown_ == kNoToken; }

private:
    void encode(std::string_view text, Buffer<Token>& ids, Buffer<Span>* spans) override {
        for (size_t at = 0; at < text.size();) {
            Trie::Match match = trie_->longest(text.substr(at));
            if (!match.size) match = {unknown_, 1};
            ids.push_back(match.token);
            if (spans) spans->push_back(span_of(at, match.size));
            at += match.size;
        }
    }

    const Token unknown_;
    std::shared_ptr<const Trie> trie_;
    Cuts cuts_;
};

}  // namespace

std::unique_ptr<Encoder> make_rwkv(const Vocabulary& vocabulary, const Kernels& kernels) {
    return std::make_unique<Rwkv>(vocabulary, kernels);
}

}  // namespace tokenmill
