// The base of the families that match tokens against the text, where BPE and SPM merge them.
#pragma once

#include <array>
#include <memory>

#include "word_encoder.h"

namespace tokenmill {

std::unique_ptr<Encoder> make_wordpiece(const Vocabulary& vocabulary, const Kernels& kernels);
std::unique_ptr<Encoder> make_unigram(const Vocabulary& vocabulary, std::span<const double> exact_scores,
                                      const Kernels& kernels);
std::unique_ptr<Encoder> make_rwkv(const Vocabulary& vocabulary, const Kernels& kernels);

class MatchEncoder : public WordEncoder {
protected:
    using WordEncoder::WordEncoder;

    // By pair of bytes, whether a text cut between them gives the same ids.
    struct Cuts {
        std::array<bool, 1 << 16> by_pair{};

        bool& between(uint8_t left, uint8_t right) { return by_pair[left | right << 8]; }
        bool operator()(const char* place) const { return by_pair[load<uint16_t>(place - 1)]; }

        void keep_whole(std::string_view token) {
            for (size_t at = 1; at < token.size(); ++at) between(token[at - 1], token[at]) = false;
        }
    };

    // Appends the ids of `text` and, unless `spans` is null, their spans in it.
    virtual void encode(std::string_view text, Buffer<Token>& ids, Buffer<Span>* spans) = 0;

    // Passes the cache by.
    void add_whole(std::string_view text, Output& out) {
        flush(out);
        encode(text, out.ids, out.with_spans ? &out.spans : nullptr);
    }

    // `can_cut` gets a place in the text or the padding after it.
    template <class CanCut>
    void add_cut(std::string_view text, const CanCut& can_cut, Output& out) {
        const std::string_view staged = stage({}, text, out);
        // An exception may have left some.
        edges_.clear();
        const auto size = static_cast<uint32_t>(staged.size());
        uint32_t* end = edges_.room(size + 17);
        *end++ = 0;
        for (uint32_t base = 1; base < size; base += 16) {
            // All loads come first: where speculation is restricted, a load waits for each earlier store's address.
            uint32_t cuts = 0;
#pragma GCC unroll 16
            for (uint32_t i = 0; i < 16; ++i) cuts |= uint32_t{can_cut(staged.data() + base + i)} << i;
            if (size - base < 16) cuts &= (1u << (size - base)) - 1;
#pragma GCC unroll 16
            for (uint32_t i = 0; i < 16; ++i) {
                *end = base + i;
                end += cuts >> i & 1;
            }
        }
        *end++ = size;
        edges_.end_at(end);
        add_words(staged, edges_, out);
        edges_.reset();
    }

private:
    void resolve(std::span<const Word> words, Buffer<Token>& ids, Span* ranges) final {
        for (const Word& word : words) {
            const auto begin = static_cast<uint32_t>(ids.size());
            encode(word.view(), ids, nullptr);
            *ranges++ = {begin, static_cast<uint32_t>(ids.size())};
        }
    }

    Buffer<uint32_t> edges_;
};

inline Span span_of(size_t begin, size_t size) {
    return {static_cast<uint32_t>(begin), static_cast<uint32_t>(begin + size)};
}

}  // namespace tokenmill
