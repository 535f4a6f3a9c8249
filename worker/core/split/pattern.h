// A split pattern, compiled to a graph whose first successful path is what a backtracking matcher would match.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace tokenmill {

struct CharacterSet {
    uint8_t flags = 0;  // any of these, as `CharacterClasses` has them
    std::vector<std::pair<char32_t, char32_t>> ranges;
    bool negated = false;

    bool contains(char32_t point, uint8_t its_flags) const;
};

struct Pattern {
    enum class Step { Accept, Character, Either, Ahead, NotAhead };

    struct Node {
        Step step;
        int next;
        int other;  // Character: index of its set. Either: the second choice. Ahead, NotAhead: where the look starts.
    };

    static constexpr int kAccept = 0;

    // Takes | (?:) (?=) (?!) ? * + {n} {n,m} $ [] [^] \s \S and \p{L} with Lu, Ll, N, M, P or S. What repeats must not
    // match the empty text. A backslash makes any other character literal.
    explicit Pattern(std::string_view source);

    std::vector<Node> nodes{{Step::Accept, 0, 0}};
    std::vector<CharacterSet> sets;
    int start;
};

}  // namespace tokenmill
