#include "vocabulary.h"

#include <bit>

static_assert(std::endian::native == std::endian::little, "the core reads words as little-endian integers");

namespace tokenmill {

std::vector<std::string_view> read_strings(std::string_view stored) {
    if (stored.size() > INT32_MAX) throw Unsupported("its tokens or merges take more than 2 GB");
    std::vector<std::string_view> strings;
    strings.reserve(stored.size() / 16);
    while (!stored.empty()) {
        if (stored.size() < 8 || load<uint64_t>(stored.data()) > stored.size() - 8) {
            throw std::invalid_argument("a string array is cut short");
        }
        const std::string_view text = stored.substr(8, load<uint64_t>(stored.data()));
        stored.remove_prefix(8 + text.size());
        // llama.cpp takes them as C strings.
        strings.push_back(text.substr(0, text.find('\0')));
    }
    return strings;
}

Vocabulary::Vocabulary(const VocabularySource& source)
    : model(source.model),
      pre(source.pre),
      charsmap(source.charsmap),
      attributes(source.attributes.begin(), source.attributes.end()),
      unknown(source.unknown < source.attributes.size() ? source.unknown : kNoToken),
      scores(source.scores.begin(), source.scores.end()),
      settings_(source.settings),
      texts_(source.attributes.size()) {
    const auto tokens = read_strings(source.tokens);
    if (tokens.size() != attributes.size()) throw std::invalid_argument("each token needs its attributes");
    if (tokens.size() > kMostTokens) throw Unsupported("it has more than 16 million tokens");
    scores.resize(tokens.size());
    for (const std::string_view text : tokens) {
        if (text.empty()) {
            texts_.append("[EMPTY_" + std::to_string(size()) + "]");
        } else {
            texts_.append(text);
        }
    }
    texts_.index_appended();
}

std::string Vocabulary::setting(const std::string& key, const std::string& otherwise) const {
    const auto found = settings_.find(key);
    return found == settings_.end() ? otherwise : found->second;
}

bool Vocabulary::flag(const std::string& key, bool otherwise) const {
    return setting(key, otherwise ? "true" : "false") == "true";
}

}  // namespace tokenmill
