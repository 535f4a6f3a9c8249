// A model's tokens and tokenizer settings, as llama.cpp sees them once it has loaded the file.
#pragma once

#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "string_table.h"

namespace tokenmill {

using Token = uint32_t;

// Ids have 24 bits in the word cache. An encoder writes this one where llama.cpp would abort or give -1.
inline constexpr Token kNoToken = 0xFFFFFF;
inline constexpr size_t kMostTokens = 16'000'000;

// The values of llama.cpp's `llama_token_attr`.
enum Attribute : uint32_t {
    kUnknown = 1 << 0,
    kUnused = 1 << 1,
    kNormal = 1 << 2,
    kControl = 1 << 3,
    kUserDefined = 1 << 4,
    kByte = 1 << 5,
    kStripsLeft = 1 << 7,
    kStripsRight = 1 << 8,
};

// The vocabulary needs something that the core lacks, so llama.cpp must tokenize it.
struct Unsupported : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// The elements of a GGUF string array: each is a 64-bit length and that many bytes.
std::vector<std::string_view> read_strings(std::string_view stored);

// screen.h describes these.
struct ScreenSource {
    std::string_view marks, orders;
    std::vector<std::string> always, with_controls;
};

// What a GGUF file says. The views need to last only while a Tokenizer is being built.
struct VocabularySource {
    std::string model;
    std::string pre;
    std::string_view tokens;
    std::string_view merges;
    std::string_view charsmap;
    std::span<const float> scores;
    std::span<const uint32_t> attributes;
    Token unknown = kNoToken;
    std::map<std::string, std::string> settings;
    // For a model whose library is not llama.cpp: the table of `CharacterClasses`, and what `Screen` looks for.
    std::string_view classes = {};
    ScreenSource screen = {};
    // For Unigram under such a library, in place of `scores`. Added tokens at the end have none.
    std::span<const double> exact_scores = {};
};

class Vocabulary {
public:
    explicit Vocabulary(const VocabularySource& source);

    uint32_t size() const { return texts_.size(); }
    std::string_view text(Token token) const { return texts_[token]; }
    // kNoToken if there is none.
    Token find(std::string_view text, uint64_t hash) const { return std::min(texts_.find(text, hash), kNoToken); }
    Token find(std::string_view text) const { return find(text, hash_text(text)); }
    void prefetch(uint64_t hash) const { texts_.prefetch(hash); }

    // A `tokenizer.ggml.*` key, named without that prefix.
    std::string setting(const std::string& key, const std::string& otherwise) const;
    bool flag(const std::string& key, bool otherwise) const;

    const std::string model;
    const std::string pre;
    const std::string charsmap;
    const std::vector<uint32_t> attributes;
    const Token unknown;
    std::vector<float> scores;

private:
    std::map<std::string, std::string> settings_;
    StringTable texts_;
};

}  // namespace tokenmill
