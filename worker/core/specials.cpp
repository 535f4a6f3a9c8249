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
void Specials::for_each_opening(Openings& openings, std::string_view text, Span within, Visit visit) const {
    constexpr size_t kFew = 8;
    auto& [list, pairs, clear_until] = openings;
    text = text.substr(0, within.end);
    for (size_t at = within.begin; at < text.size(); ++at) {
        if (const char* const here = &text[at]; list.size() <= kFew) {
            if (clear_until <= here) clear_until = here + kernels_.find_opening({here, batch_end_}, list);
            if ((at += static_cast<size_t>(clear_until - here)) >= text.size()) return;
        }
        const size_t second = at + 1 < text.size() ? static_cast<uint8_t>(text[at + 1]) : 0;
        if (pairs[static_cast<uint8_t>(text[at]) | second << 8]) visit(static_cast<uint32_t>(at));
    }
}

Specials::Specials(const Vocabulary& vocabulary, const Kernels& kernels) : kernels_(kernels) {
    std::vector<Token> tokens;
    size_t bytes = 0;
    for (Token token = 0; token < vocabulary.size(); ++token) {
        if (!(vocabulary.attributes[token] & (kControl | kUserDefined | kUnknown))) continue;
        tokens.push_back(token);
        bytes += vocabulary.text(token).size();
    }
    // Not a stable sort: the same call on the same list leaves equal lengths in the order that llama.cpp gets.
    std::sort(tokens.begin(), tokens.end(),
              [&](Token a, Token b) { return vocabulary.text(a).size() > vocabulary.text(b).size(); });

    children_ = PairTable(bytes);
    specials_.resize(tokens.size());
    // Shortest first, so that each token's prefixes are in the trie before it.
    for (auto index = static_cast<uint32_t>(tokens.size()); index-- > 0;) {
        const std::string_view text = vocabulary.text(tokens[index]);
        const uint32_t attributes = vocabulary.attributes[tokens[index]];
        specials_[index] = {tokens[index], static_cast<uint32_t>(text.size()), attributes, longest_at(text)};
        uint64_t node = 0;
        for (const char byte : text) {
            const uint64_t key = PairTable::key(static_cast<uint32_t>(node), static_cast<uint8_t>(byte));
            if ((node = children_.find(key, children_.home(key))) != PairTable::kAbsent) continue;
            children_.insert(key, node = special_of_node_.size());
            special_of_node_.push_back(kNone);
        }
        special_of_node_[node] = index;
        all_.add(text);
        if (!needs_trust(attributes)) user_defined_.add(text);
    }
}

void Specials::begin_batch(std::string_view data) {
    all_.clear_until = user_defined_.clear_until = data.data();
    batch_end_ = data.data() + data.size();
}

uint32_t Specials::longest_at(std::string_view text) const {
    uint32_t longest = kNone;
    uint64_t node = 0;
    for (const char byte : text) {
        if ((node = children_.find(static_cast<uint32_t>(node), static_cast<uint8_t>(byte))) == PairTable::kAbsent)
            break;
        longest = std::min(longest, special_of_node_[node]);
    }
    return longest;
}

// `special`, or the longest of its prefixes that counts at this place.
uint32_t Specials::allowed(uint32_t special, uint32_t at, const Trust& trust) const {
    for (; special != kNone && !trust.everywhere && needs_trust(specials_[special].attributes);
         special = specials_[special].shorter) {
        const auto range =
            std::partition_point(trust.ranges.begin(), trust.ranges.end(), [&](Span span) { return span.end <= at; });
        if (range != trust.ranges.end() && range->begin <= at && at + specials_[special].size <= range->end) break;
    }
    return special;
}

std::span<const Specials::Match> Specials::find(std::string_view text, Span within, const Trust& trust) {
    Openings& openings = trust.everywhere || !trust.ranges.empty() ? all_ : user_defined_;
    if (openings.list.empty()) return {};
    if (claims_.capacity() > 1 << 20) {
        claims_ = std::vector<uint64_t>();
        matches_ = std::vector<Match>();
    }
    claims_.clear();
    matches_.clear();
    for_each_opening(openings, text, within, [&](uint32_t at) {
        const uint32_t special = allowed(longest_at(text.substr(at, within.end - at)), at, trust);
        if (special != kNone) claims_.push_back(claim(special, at));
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
        const Special& special = specials_[current >> 32];
        // Whatever was granted is at least as long, so it cannot lie between the two ends.
        if (taken(at)) continue;
        if (taken(at + special.size - 1)) {
            if (const uint32_t shorter = allowed(special.shorter, at, trust); shorter != kNone)
                retries.push(claim(shorter, at));
            continue;
        }
        const Span span{at, at + special.size};
        auto [begin, end] = span;
        while (special.attributes & kStripsLeft && begin > within.begin && !taken(begin - 1) &&
               is_strippable(text[begin - 1]))
            --begin;
        while (special.attributes & kStripsRight && end < within.end && !taken(end) && is_strippable(text[end])) ++end;
        std::fill_n(&taken(begin), end - begin, 1);
        matches_.push_back({span, {begin, end}, special.token});
    }
    std::sort(matches_.begin(), matches_.end(),
              [](const Match& a, const Match& b) { return a.span.begin < b.span.begin; });
}

}  // namespace tokenmill
