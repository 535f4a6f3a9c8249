// Numbered strings, found by their text.
#pragma once

#include <bit>
#include <string>
#include <string_view>
#include <vector>

#include "memory.h"

namespace tokenmill {

inline uint64_t hash_text(std::string_view text) {
    const auto mix = [](uint64_t a, uint64_t b) {
        const auto product = static_cast<__uint128_t>(a ^ 0x9E3779B97F4A7C15) * (b ^ 0xD6E8FEB86659FD93);
        return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
    };
    const char* at = text.data();
    const size_t size = text.size();
    uint64_t hash = size * 0xC2B2AE3D27D4EB4F;
    if (size > 16) {
        for (size_t i = 0; i + 16 < size; i += 16)
            hash = mix(load<uint64_t>(at + i), load<uint64_t>(at + i + 8) ^ hash);
        return mix(load<uint64_t>(at + size - 16), load<uint64_t>(at + size - 8) ^ hash);
    }
    if (size >= 4) {
        // Four overlapping reads cover every size from 4 to 16 without a branch.
        const size_t step = size >> 3 << 2;
        const auto pair = [&](size_t a, size_t b) {
            return uint64_t{load<uint32_t>(at + a)} << 32 | load<uint32_t>(at + b);
        };
        return mix(pair(0, step), pair(size - 4, size - 4 - step) ^ hash);
    }
    const auto byte = [&](size_t i) { return uint64_t{static_cast<uint8_t>(at[i])}; };
    return size ? mix(byte(0) << 16 | byte(size / 2) << 8 | byte(size - 1), hash) : 0;
}

class StringTable {
public:
    static constexpr uint32_t kAbsent = UINT32_MAX;

    explicit StringTable(size_t expected) : mask_(std::bit_ceil(2 * expected + 16) - 1), slots_(mask_ + 1) {}

    uint32_t size() const { return static_cast<uint32_t>(ends_.size() - 1); }
    std::string_view operator[](uint32_t number) const {
        return {bytes_.data() + ends_[number], ends_[number + 1] - ends_[number]};
    }

    // Gives `text` the next number. Of equal strings the last is found, and an empty one never.
    uint32_t add(std::string_view text) {
        append(text);
        index_appended();
        return size() - 1;
    }
    // `add` in two steps, which is quicker for many.
    void append(std::string_view text) {
        bytes_ += text;
        ends_.push_back(static_cast<uint32_t>(bytes_.size()));
    }
    void index_appended() {
        if (size() > mask_ / 4 * 3) {
            mask_ = std::bit_ceil(2 * size_t{size()}) - 1;
            slots_ = Pages<Slot>(mask_ + 1);
            indexed_ = 0;
        }
        while (indexed_ < size()) index_some();
    }

    void prefetch(uint64_t hash) const { __builtin_prefetch(&slots_[hash & mask_]); }
    uint32_t find(std::string_view text, uint64_t hash) const { return slot_for(text, hash).number_plus_one - 1; }
    uint32_t find(std::string_view text) const { return find(text, hash_text(text)); }

private:
    struct Slot {
        uint32_t tag;
        uint32_t number_plus_one;
    };

    Slot& slot_for(std::string_view text, uint64_t hash) const {
        for (size_t at = hash & mask_;; at = (at + 1) & mask_) {
            Slot& slot = slots_[at];
            if (!slot.number_plus_one || (slot.tag == hash >> 32 && (*this)[slot.number_plus_one - 1] == text))
                return slot;
        }
    }

    void index_some() {
        uint64_t hashes[32];
        const uint32_t count = std::min<uint32_t>(std::size(hashes), size() - indexed_);
        for (uint32_t i = 0; i < count; ++i) prefetch(hashes[i] = hash_text((*this)[indexed_ + i]));
        for (const uint64_t hash : std::span(hashes, count)) {
            const std::string_view text = (*this)[indexed_++];
            if (!text.empty()) slot_for(text, hash) = {static_cast<uint32_t>(hash >> 32), indexed_};
        }
    }

    size_t mask_;
    uint32_t indexed_ = 0;
    Pages<Slot> slots_;
    std::string bytes_;
    std::vector<uint32_t> ends_{0};
};

}  // namespace tokenmill
