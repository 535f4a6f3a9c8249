// How BPE cuts text into words before it merges: what each `tokenizer.ggml.pre` name means.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "split/classes.h"

namespace tokenmill {

// A tuned loop in kernels/ that gives the same words as the patterns do.
enum class Scanner { None, Llama3, Cl100k, Qwen2, Qwen35, Gpt2, DigitsGpt2, Gpt4o, Tekken, DeepSeek3 };

// What a name does to the text, apart from splitting it.
enum class Rewrite {
    None,
    DropNonJoiners,  // U+200C goes after "[" and "<"
    FoldAndSqueeze,  // lowercase, each run of whitespace one space, and the unknown token in place of bytes
    MarkWords,       // each line gets a U+2581 in front if it lacks one, and each U+2581 starts a word
};

struct PreTokenizer {
    // Each pattern in turn cuts the pieces that the last one left, before and after every match.
    std::vector<std::string> patterns;
    Scanner scanner = Scanner::None;
    bool ignore_merges = false;   // a word that is in the vocabulary is one token
    bool byte_level = true;       // if not, words merge from characters, and fall back on <0xXX> tokens
    bool escape_spaces = false;   // a space is U+2581
    bool whole_newlines = false;  // a run of newlines that is in the vocabulary is one token
    Rewrite rewrite = Rewrite::None;
};

// Null for a name that llama.cpp does not know. The empty name is "default".
const PreTokenizer* find_pre_tokenizer(std::string_view name);

class Splitter {
public:
    virtual ~Splitter() = default;

    // Append the offset at which each word ends. Words are not empty, and cover the text.
    // The text is valid UTF-8, except that it may spell surrogates.
    virtual void split(std::string_view text, std::vector<uint32_t>& ends) = 0;
};

// The general matcher: it applies any list of patterns, in time linear in the text. `classes` must outlive it.
std::unique_ptr<Splitter> make_splitter(const PreTokenizer& pre, const CharacterClasses& classes);

}  // namespace tokenmill
