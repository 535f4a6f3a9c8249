// The base of the families that match tokens against the text, where BPE and SPM merge them.
#pragma once

#include <array>
#include <memory>

#include "word_encoder.h"

namespace tokenmill {

std::unique_ptr<Encoder> make_wordpiece(const Vocabulary& vocabulary);
std::unique_ptr<Encoder> make_unigram(const Vocabulary& vocabulary);
std::unique_ptr<Encoder> make_rwkv(const Vocabulary& vocabulary);

class MatchEncoder : public WordEncoder {
protected:
    // By pair of bytes, whether a text cut between them gives the same ids.
    struct Cuts {
        std::array<bool, 1 << 16> by_pair{};

        bool& between(uint8_t left, uint8_t right) { return by_pair[left | right << 8]; }
    };

    // Appends the ids of `text` and, unless `spans` is null, their spans in it.
    virtual void encode(std::string_view text, Buffer<Token>& ids, Buffer<Span>* spans) = 0;

    // Passes the cache by.
    void add_whole(std::string_view text, Output& out) {
        flush(out);
        encode(text, out.ids, out.with_spans ? &out.spans : nullptr);
    }

    void add_cut(std::string_view text, const Cuts& cuts, Output& out) {
        const std::string_view staged = stage({}, text, out);
        uint32_t* end = ends_.room(staged.size());
#pragma GCC unroll 4
        for (size_t at = 1; at < staged.size(); ++at) {
            *end = static_cast<uint32_t>(at);
            end += cuts.by_pair[load<uint16_t>(staged.data() + at - 1)];
        }
        *end++ = static_cast<uint32_t>(staged.size());
        add_words(staged, {ends_.data(), end}, out);
        ends_.reset();
    }

private:
    void resolve(std::span<const Word> words, Buffer<Token>& ids, Span* ranges) final {
        for (const Word& word : words) {
            const auto begin = static_cast<uint32_t>(ids.size());
            encode(word.view(), ids, nullptr);
            *ranges++ = {begin, static_cast<uint32_t>(ids.size())};
        }
    }

    Buffer<uint32_t> ends_;
};

inline Span span_of(size_t begin, size_t size) {
    return {static_cast<uint32_t>(begin), static_cast<uint32_t>(begin + size)};
}

}  // namespace tokenmill
