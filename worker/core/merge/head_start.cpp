#include "merge/head_start.h"

#include "merge/rules.h"
#include "utf8.h"

namespace tokenmill {

namespace {

bool continues_throughout(std::string_view bytes) { return std::ranges::all_of(bytes, utf8::is_continuation); }

void lower_to(uint32_t& order, uint32_t other) { order = std::min(order, other); }

}  // namespace

HeadStart::HeadStart(std::span<const Merge> merges, const StringTable& symbols, const PairTable& pairs,
                     const std::array<Symbol, 256>& of_byte)
    : of_byte_(of_byte) {
    std::vector<uint32_t> first_use(symbols.size(), kNever);
    for (const Merge& merge : merges) {
        const uint32_t order = Rule::order(merge.rule);
        lower_to(first_use[merge.left], order);
        lower_to(first_use[merge.right], order);
        const std::string_view left = symbols[merge.left], right = symbols[merge.right];
        if (utf8::is_continuation(right[0])) continue;
        if (right.size() < utf8::announced_size(right[0])) lower_to(takes_start_[place(left.back(), right[0])], order);
        if (continues_throughout(left)) lower_to(takes_end_[place(right[0], left.back())], order);
    }
    for (Symbol symbol = 0; symbol < symbols.size(); ++symbol) {
        const std::string_view text = symbols[symbol];
        if (text.size() < 2 || text.size() > 3 || utf8::decode(text, 0).size != text.size()) continue;
        const auto byte = [&](size_t at) { return of_byte[static_cast<uint8_t>(text[at])]; };
        uint64_t first = pairs.find(byte(0), byte(1)), last = first;
        if (text.size() == 3) {
            const uint64_t behind = pairs.find(byte(1), byte(2));
            const bool front_first = Rule::order(first) <= Rule::order(behind);
            last = front_first ? pairs.find(Rule::result(first), byte(2)) : pairs.find(byte(0), Rule::result(behind));
            if (!front_first) first = behind;
        }
        const uint32_t order = std::max(Rule::order(first), Rule::order(last));
        if (order != kNever && order < first_use[Rule::result(last)]) {
            characters_[utf8::decode(text, 0).code] = {Rule::result(last), order};
        }
    }
}

Symbol* HeadStart::write_symbols(std::string_view word, Symbol* to) const {
    // No text has this byte, so it stands for the word's ends.
    constexpr uint8_t kNoByte = 0xFF;
    const auto* at = reinterpret_cast<const uint8_t*>(word.data());
    const uint8_t* const end = at + word.size();
    uint8_t before = kNoByte;
    const auto add = [&](char32_t code, uint32_t size) {
        const Character whole = characters_[code];
        const uint8_t last = at[size - 1], behind = at + size < end ? at[size] : kNoByte;
        const uint32_t joins =
            whole.order < std::min(takes_start_[place(before, at[0])], takes_end_[place(behind, last)]);
        const Symbol first = of_byte_[at[0]], second = of_byte_[at[1]], third = of_byte_[last];
        to[0] = first ^ ((first ^ whole.symbol) & -joins);
        to[1] = second;
        to[2] = third;
        to += size - (size - 1) * joins;
        before = last;
        at += size;
    };
    while (at < end) {
        if ((*at & 0xE0) == 0xC0) {
            add((at[0] & 0x1Fu) << 6 | (at[1] & 0x3Fu), 2);
        } else if ((*at & 0xF0) == 0xE0) {
            add((at[0] & 0x0Fu) << 12 | (at[1] & 0x3Fu) << 6 | (at[2] & 0x3Fu), 3);
        } else {
            *to++ = of_byte_[before = *at++];
        }
    }
    return to;
}

}  // namespace tokenmill
