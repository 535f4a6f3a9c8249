#pragma once

#include <span>
#include <string_view>

#include "encoder.h"

namespace tokenmill {

struct Word {
    // At least 16 bytes past the end can be read.
    const char* text;
    uint32_t size;
    // Part of a longer word, cut where no token can cross.
    bool fragment;

    std::string_view view() const { return {text, size}; }
};

// Tokenizes the words that the cache lacks.
class Resolver {
public:
    // Appends the ids of each word to `ids`, and sets the word's range in them.
    virtual void resolve(std::span<const Word> words, Buffer<Token>& ids, Span* ranges) = 0;

protected:
    ~Resolver() = default;
};

}  // namespace tokenmill
