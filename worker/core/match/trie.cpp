#include "match/trie.h"

#include <algorithm>

namespace tokenmill {

Trie::Trie(std::vector<Key> keys) : nodes_(512) {
    std::ranges::stable_sort(keys, {}, &Key::text);

    // A node whose children are yet to be placed, and the keys that pass through it.
    struct Branch {
        uint32_t node;
        size_t depth, begin, end;
    };
    std::vector<Branch> pending{{0, 0, 0, keys.size()}};
    std::vector<uint8_t> labels;
    std::vector<size_t> bounds;
    while (!pending.empty()) {
        auto [node, depth, begin, end] = pending.back();
        pending.pop_back();
        for (; begin < end && keys[begin].text.size() == depth; ++begin) nodes_[node].token = keys[begin].token;
        if (begin == end) continue;

        labels.clear();
        bounds.clear();
        for (size_t i = begin; i < end; ++i) {
            const auto label = static_cast<uint8_t>(keys[i].text[depth]);
            if (!labels.empty() && label == labels.back()) continue;
            labels.push_back(label);
            bounds.push_back(i);
        }
        bounds.push_back(end);

        const uint32_t base = find_base(labels);
        nodes_[node].base = base;
        for (size_t i = 0; i < labels.size(); ++i) {
            nodes_[base + labels[i]].parent = node;
            pending.push_back({base + labels[i], depth + 1, bounds[i], bounds[i + 1]});
        }
    }
}

// Only children, which are most nodes, fill the holes. Others look near the end, which keeps building linear.
uint32_t Trie::find_base(std::span<const uint8_t> labels) {
    while (first_free_ < nodes_.size() && nodes_[first_free_].parent != kFree) ++first_free_;
    const size_t from = labels.size() == 1 ? first_free_ : std::max(first_free_, nodes_.size() - 384);
    for (size_t base = from - labels[0];; ++base) {
        if (nodes_.size() < base + 256) nodes_.resize(base + 256);
        const auto is_free = [&](uint8_t label) { return nodes_[base + label].parent == kFree; };
        if (std::ranges::all_of(labels, is_free)) return static_cast<uint32_t>(base);
    }
}

}  // namespace tokenmill
