#include "specials.h"

#include <queue>

namespace tokenmill {

namespace {

bool needs_trust(uint32_t attributes) { return attributes & (kControl | kUnknown); }
uint64_t claim(uint32_t special, uint32_t at) { return uint64_t{special} << 32 | at; }

}  // namespace

void Specials::Openings::add(std::string_view text) {
    const auto first = static_cast<uint8_t>(text[0]);
    const uint8_t low = text.size() > 1 ? text[1] : 0, high = text.size() > 1 ? text[1] : 0xFF;
    for (size_t second = low; second <= high; ++second) pairs[first | second << 8] = true;
    for (Opening& known : list) {
        if (known.first != first) continue;
        known = {first, std::min(low, known.second_low), std::max(high, known.second_high)};
        return;
    }
    list.push_back({first, low, high});
}

template <class Visit>
void Specials::for_each_opening(bool of_all, std::string_view text, Span within, Visit visit) {
    constexpr size_t kFew = 8;
    const auto& [list, pairs] = tables_->openings[of_all];
    const char*& clear_until = clear_until_[of_all];
    text = text.substr(0, within.end);
    for (size_t at = within.begin; at < text.size();) {
        if (const char* const here = &text[at]; list.size() <= kFew) {
            if (clear_until <= here) clear_until = here + kernels_.find_opening({here, batch_end_}, list);
            if ((at += static_cast<size_t>(clear_until - here)) >= text.size()) return;
        }
        const size_t second = at + 1 < text.size() ? static_cast<uint8_t>(text[at + 1]) : 0;
        at = pairs[static_cast<uint8_t>(text[at]) | second << 8] ? visit(static_cast<uint32_t>(at)) : at + 1;
    }
}

std::vector<Specials::Spelling> Specials::spellings_in(const Vocabulary& vocabulary) {
    std::vector<Spelling> spellings;
    for (Token token = 0; token < vocabulary.size(); ++token) {
        const uint32_t attributes = vocabulary.attributes[token];
        if (attributes & (kControl | kUserDefined | kUnknown))
            spellings.push_back({vocabulary.text(token), token, attributes});
    }
    return spellings;
}

Specials::Specials(std::vector<Spelling> spellings, Precedence precedence, const Kernels& kernels)
    : kernels_(kernels), precedence_(precedence), tables_(std::make_shared<const Tables>(std::move(spellings))) {}

Specials::Tables::Tables(std::vector<Spelling> spellings) : specials(spellings.size()) {
    // Not a stable sort: the same call on a list in the same order leaves equal lengths as llama.cpp gets them.
    std::sort(spellings.begin(), spellings.end(),
              [](const Spelling& a, const Spelling& b) { return a.text.size() > b.text.size(); });
    size_t bytes = 0;
    for (const Spelling& spelling : spellings) bytes += spelling.text.size();
    children = PairTable(bytes);
    // Shortest first, so that each token's prefixes are in the trie before it.
    for (auto index = static_cast<uint32_t>(spellings.size()); index-- > 0;) {
        const auto [text, token, attributes] = spellings[index];
        specials[index] = {token, static_cast<uint32_t>(text.size()), attributes, longest_at(text)};
        uint64_t node = 0;
        for (const char byte : text) {
            const uint64_t key = PairTable::key(static_cast<uint32_t>(node), static_cast<uint8_t>(byte));
            if ((node = children.find(key, children.home(key))) != PairTable::kAbsent) continue;
            children.insert(key, node = special_of_node.size());
            special_of_node.push_back(kNone);
        }
        special_of_node[node] = index;
        openings[true].add(text);
        if (!needs_trust(attributes)) openings[false].add(text);
    }
}

void Specials::begin_batch(std::string_view data) {
    clear_until_[false] = clear_until_[true] = data.data();
    batch_end_ = data.data() + data.size();
}

uint32_t Specials::Tables::longest_at(std::string_view text) const {
    uint32_t longest = kNone;
    uint64_t node = 0;
    for (const char byte : text) {
        if ((node = children.find(static_cast<uint32_t>(node), static_cast<uint8_t>(byte))) == PairTable::kAbsent)
            break;
        longest = std::min(longest, special_of_node[node]);
    }
    return longest;
}

// `special`, or the longest of its prefixes that counts at this place.
uint32_t Specials::allowed(uint32_t special, uint32_t at, const Trust& trust) const {
    for (; special != kNone && !trust.everywhere && needs_trust(tables_->specials[special].attributes);
         special = tables_->specials[special].shorter) {
        const auto range =
            std::partition_point(trust.ranges.begin(), trust.ranges.end(), [&](Span span) { return span.end <= at; });
        if (range != trust.ranges.end() && range->begin <= at && at + tables_->specials[special].size <= range->end)
            break;
    }
    return special;
}

// Adds a match, which takes the whitespace that it strips as far as that is free.
template <class IsFree>
Specials::Match Specials::grant(const Special& special, uint32_t at, std::string_view text, Span within,
                                IsFree is_free) {
    const auto can_strip = [&](uint32_t place) { return is_free(place) && is_strippable(text[place]); };
    const Span span{at, at + special.size};
    auto [begin, end] = span;
    while (special.attributes & kStripsLeft && begin > within.begin && can_strip(begin - 1)) --begin;
    while (special.attributes & kStripsRight && end < within.end && can_strip(end)) ++end;
    matches_.push_back({span, {begin, end}, special.token});
    return matches_.back();
}

std::span<const Specials::Match> Specials::find(std::string_view text, Span within, const Trust& trust) {
    const bool of_all = trust.everywhere || !trust.ranges.empty();
    if (tables_->openings[of_all].list.empty()) return {};
    if (claims_.capacity() + matches_.capacity() > 1 << 20) {
        claims_ = std::vector<uint64_t>();
        matches_ = std::vector<Match>();
    }
    claims_.clear();
    matches_.clear();
    for_each_opening(of_all, text, within, [&](uint32_t at) {
        const uint32_t special = allowed(tables_->longest_at(text.substr(at, within.end - at)), at, trust);
        if (special == kNone) return at + 1;
        if (precedence_ == Precedence::Longest) {
            claims_.push_back(claim(special, at));
            return at + 1;
        }
        const uint32_t reached = matches_.empty() ? 0 : matches_.back().taken.end;
        return grant(tables_->specials[special], at, text, within, [=](uint32_t place) { return place >= reached; })
            .taken.end;
    });
    if (!claims_.empty()) settle(text, within, trust);
    return matches_;
}

// Grants the claims in order of precedence. One that runs into a granted token tries again with a shorter token.
void Specials::settle(std::string_view text, Span within, const Trust& trust) {
    std::sort(claims_.begin(), claims_.end());
    std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> retries;
    std::vector<uint8_t> taken_bytes(within.end - within.begin);
    const auto taken = [&](uint32_t at) -> uint8_t& { return taken_bytes[at - within.begin]; };
    for (auto next = claims_.begin(); next != claims_.end() || !retries.empty();) {
        const bool retry = !retries.empty() && (next == claims_.end() || retries.top() < *next);
        const uint64_t current = retry ? retries.top() : *next++;
        if (retry) retries.pop();
        const auto at = static_cast<uint32_t>(current);
        const Special& special = tables_->specials[current >> 32];
        // Whatever was granted is at least as long, so it cannot lie between the two ends.
        if (taken(at)) continue;
        if (taken(at + special.size - 1)) {
            if (const uint32_t shorter = allowed(special.shorter, at, trust); shorter != kNone)
                retries.push(claim(shorter, at));
            continue;
        }
        const auto [begin, end] = grant(special, at, text, within, [&](uint32_t place) { return !taken(place); }).taken;
        std::fill_n(&taken(begin), end - begin, 1);
    }
    std::sort(matches_.begin(), matches_.end(),
              [](const Match& a, const Match& b) { return a.span.begin < b.span.begin; });
}

}  // namespace tokenmill
