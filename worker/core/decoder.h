// Ids back to text.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "memory.h"
#include "vocabulary.h"

namespace tokenmill {

class Decoder {
public:
    // Token `i` is `pieces[offsets[i], offsets[i + 1])`. With `adds_space`, the vocabulary puts a space in front of the
    // first text and after each of the `stretch_ends`.
    Decoder(std::string_view pieces, std::span<const uint32_t> offsets, bool adds_space,
            std::span<const Token> stretch_ends)
        : pieces_(pieces), offsets_(offsets.begin(), offsets.end()), ends_stretch_(adds_space ? offsets.size() : 0) {
        if (offsets.empty() || !std::is_sorted(offsets.begin(), offsets.end()) || offsets.back() > pieces.size()) {
            throw std::invalid_argument("offsets must rise, and lie inside the pieces");
        }
        pieces_.append(kBlock, '\0');
        if (!adds_space) return;
        for (const Token token : stretch_ends) ends_stretch_.at(token) = true;
    }

    size_t size() const { return offsets_.size() - 1; }

    std::string_view piece(Token token) const {
        return {pieces_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
    }

    // Every id is below `size()`.
    void decode(std::span<const Token> ids, Buffer<char>& text) const {
        ends_stretch_.empty() ? join<false>(ids, text) : join<true>(ids, text);
    }

private:
    // Nearly every piece is shorter, and a copy of a fixed size has no branch.
    static constexpr size_t kBlock = 32;

    template <bool kAddsSpace>
    void join(std::span<const Token> ids, Buffer<char>& text) const {
        constexpr size_t kRun = 256;
        const char* const pieces = pieces_.data();
        const uint32_t* const offsets = offsets_.data();
        bool starts_stretch = true;
        for (size_t run = 0; run < ids.size(); run += kRun) {
            char* to = text.room(kRun * kBlock);
            for (const Token token : ids.subspan(run, std::min(kRun, ids.size() - run))) {
                const char* from = pieces + offsets[token];
                size_t size = offsets[token + 1] - offsets[token];
                if constexpr (kAddsSpace) {
                    const bool ends = ends_stretch_[token];
                    if (std::exchange(starts_stretch, ends) && !ends && size && *from == ' ') ++from, --size;
                }
                if (size > kBlock) [[unlikely]] {
                    text.end_at(to);
                    to = std::copy_n(from, size, text.room(size + kRun * kBlock));
                } else {
                    std::memcpy(to, from, kBlock);
                    to += size;
                }
            }
            text.end_at(to);
        }
    }

    std::string pieces_;
    std::vector<uint32_t> offsets_;
    std::vector<uint8_t> ends_stretch_;
};

}  // namespace tokenmill
