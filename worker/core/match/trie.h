// Finds the tokens that a text starts with. It is a double array: the child of a node for a byte lies at the node's
// base plus that byte, so a step is one load.
#pragma once

#include <string_view>
#include <vector>

#include "vocabulary.h"

namespace tokenmill {

class Trie {
public:
    struct Key {
        std::string_view text;
        Token token;
    };

    struct Match {
        Token token = kNoToken;
        size_t size = 0;
    };

    // Of keys with equal text, the last counts. An empty key never matches.
    explicit Trie(std::vector<Key> keys = {});

    // Calls `visit(match)` for each start of `text` that starts a key, shortest first, and returns how many there are.
    // The token is kNoToken where no key ends.
    template <class Visit>
    size_t walk(std::string_view text, Visit visit) const {
        uint32_t at = 0;
        for (size_t size = 0; size < text.size(); ++size) {
            const uint32_t child = nodes_[at].base + static_cast<uint8_t>(text[size]);
            if (nodes_[child].parent != at) return size;
            at = child;
            visit(Match{nodes_[at].token, size + 1});
        }
        return text.size();
    }

    Match longest(std::string_view text) const {
        Match longest;
        walk(text, [&](Match match) { longest = match.token == kNoToken ? longest : match; });
        return longest;
    }

    size_t agreement(std::string_view text) const {
        return walk(text, [](Match) {});
    }

private:
    static constexpr uint32_t kFree = UINT32_MAX;

    struct Node {
        uint32_t base = 0;
        uint32_t parent = kFree;
        Token token = kNoToken;
    };

    uint32_t find_base(std::span<const uint8_t> labels);

    std::vector<Node> nodes_;
    size_t first_free_ = 256;
};

}  // namespace tokenmill
