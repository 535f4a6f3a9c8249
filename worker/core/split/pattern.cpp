#include "split/pattern.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <stdexcept>
#include <string>

#include "split/classes.h"
#include "utf8.h"

namespace tokenmill {

bool CharacterSet::contains(char32_t point, uint8_t its_flags) const {
    const auto holds = [&](const auto& range) { return range.first <= point && point <= range.second; };
    return negated != ((its_flags & flags) || std::ranges::any_of(ranges, holds));
}

namespace {

using Step = Pattern::Step;

// Adds the nodes of a part of the pattern, leading on to `next`, and returns the first. A repeat calls it many times.
using Part = std::function<int(int next)>;

class Parser {
public:
    Parser(std::string_view source, Pattern& pattern) : rest_(source), pattern_(pattern) {}

    int parse() {
        const Part whole = choice();
        if (!rest_.empty()) fail();
        return whole(Pattern::kAccept);
    }

private:
    Part choice() {
        const Part first = sequence();
        if (!take("|")) return first;
        return [this, first, second = choice()](int next) { return add(Step::Either, first(next), second(next)); };
    }

    Part sequence() {
        if (rest_.empty() || rest_[0] == '|' || rest_[0] == ')') return [](int next) { return next; };
        const Part head = repeat(atom());
        return [head, tail = sequence()](int next) { return head(tail(next)); };
    }

    Part repeat(const Part& part) {
        if (take("?")) return counted(part, 0, 1);
        if (take("*")) return loop(part);
        if (take("+")) return [part, more = loop(part)](int next) { return part(more(next)); };
        if (!take("{")) return part;
        const int least = number();
        const int most = take(",") ? number() : least;
        expect("}");
        return counted(part, least, most);
    }

    Part loop(const Part& part) {
        return [this, part](int next) {
            const int fork = add(Step::Either, 0, next);
            const int body = part(fork);
            pattern_.nodes[fork].next = body;
            return fork;
        };
    }

    Part counted(const Part& part, int least, int most) {
        return [this, part, least, most](int next) {
            int first = next;
            for (int i = least; i < most; ++i) first = add(Step::Either, part(first), next);
            for (int i = 0; i < least; ++i) first = part(first);
            return first;
        };
    }

    Part atom() {
        if (take("(?:")) return group();
        if (take("(?=")) return look(Step::Ahead, group());
        if (take("(?!")) return look(Step::NotAhead, group());
        if (take("$")) return look(Step::NotAhead, one_of({0, {}, true}));
        if (take("\\S")) return one_of({unicode::Whitespace, {}, true});
        CharacterSet set;
        if (take("[")) {
            set.negated = take("^");
            while (!take("]")) member(set);
        } else {
            member(set);
        }
        return one_of(set);
    }

    Part group() {
        const Part inner = choice();
        expect(")");
        return inner;
    }

    Part look(Step step, const Part& inner) {
        return [this, step, inner](int next) { return add(step, next, inner(Pattern::kAccept)); };
    }

    Part one_of(const CharacterSet& set) {
        const int index = static_cast<int>(pattern_.sets.size());
        pattern_.sets.push_back(set);
        return [this, index](int next) { return add(Step::Character, next, index); };
    }

    void member(CharacterSet& set) {
        using namespace unicode;
        constexpr std::pair<std::string_view, uint8_t> classes[] = {
            {"\\s", Whitespace},     {"\\p{L}", Letter}, {"\\p{N}", Number},      {"\\p{M}", Mark},
            {"\\p{P}", Punctuation}, {"\\p{S}", Symbol}, {"\\p{Lu}", kUppercase}, {"\\p{Ll}", kLowercase},
        };
        for (const auto& [spelling, flag] : classes) {
            if (take(spelling)) {
                set.flags |= flag;
                return;
            }
        }
        const char32_t first = literal();
        set.ranges.emplace_back(first, take("-") ? literal() : first);
    }

    char32_t literal() {
        take("\\");
        if (rest_.empty()) fail();
        const auto [point, length] = utf8::decode(rest_, 0);
        rest_.remove_prefix(length);
        return point;
    }

    int number() {
        int value = 0;
        rest_.remove_prefix(std::from_chars(rest_.data(), rest_.data() + rest_.size(), value).ptr - rest_.data());
        return value;
    }

    bool take(std::string_view spelling) {
        const bool found = rest_.starts_with(spelling);
        if (found) rest_.remove_prefix(spelling.size());
        return found;
    }

    void expect(std::string_view spelling) {
        if (!take(spelling)) fail();
    }

    [[noreturn]] void fail() const { throw std::logic_error("malformed split pattern at: " + std::string(rest_)); }

    int add(Step step, int next, int other) {
        pattern_.nodes.push_back({step, next, other});
        return static_cast<int>(pattern_.nodes.size()) - 1;
    }

    std::string_view rest_;
    Pattern& pattern_;
};

}  // namespace

Pattern::Pattern(std::string_view source) : start(Parser(source, *this).parse()) {}

}  // namespace tokenmill
