// A backtracking matcher is slow because it does not know which of its choices will work out. So each pattern takes
// two passes. The first runs backwards, and records at every character which nodes of the pattern can go on from there
// to a match; that settles every lookahead too. The second runs forwards, and takes the first choice that can. Both are
// finite automata, whose tables fill as the text asks for entries.
#include "split/matcher.h"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "memory.h"
#include "split/pattern.h"
#include "unicode.h"
#include "utf8.h"

namespace tokenmill {
namespace {

using State = int16_t;
constexpr State kUnlearned = -1;

// Runs an automaton, so that states[i] = step(the state before, i), from the first index or, backwards, the last.
// A step is a load that waits for the one before it, so several lanes run at once, each from the initial state.
// Then each lane's start is redone from the true state, until that meets the guess: usually within a word.
template <bool backwards, typename Step>
void run(State* states, size_t count, State initial, Step step) {
    constexpr size_t lanes = 4;
    const auto index = [count](size_t i) { return backwards ? count - 1 - i : i; };
    const size_t length = count < 16 * lanes ? 0 : count / lanes;
    int state[lanes] = {initial, initial, initial, initial};
    for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
        for (size_t lane = 0; lane < lanes; ++lane) {
            const size_t at = index(lane * length + i);
            states[at] = static_cast<State>(state[lane] = step(state[lane], at));
        }
    }
    int truth = state[0];
    for (size_t lane = 1; lane < lanes; ++lane) {
        for (size_t i = lane * length; i < (lane + 1) * length; ++i) {
            truth = step(truth, index(i));
            if (truth == states[index(i)]) {
                truth = state[lane];
                break;
            }
            states[index(i)] = static_cast<State>(truth);
        }
    }
    for (size_t i = lanes * length; i < count; ++i) states[index(i)] = static_cast<State>(truth = step(truth, index(i)));
}

// Characters that no pattern tells apart share a class. Classes are even, which leaves a bit for a cut.
constexpr size_t kClassLimit = 128;

// One pattern's two automata.
class Stage {
public:
    explicit Stage(std::string_view source) : pattern_(source), gap_(static_cast<int>(pattern_.nodes.size())) {
        intern({Live(pattern_.nodes.size()), false});
    }

    const std::vector<CharacterSet>& sets() const { return pattern_.sets; }

    // cursors[i] is odd where a piece starts at character i. This adds the pattern's cuts to those already there.
    void cut(const uint8_t* classes, const char32_t* examples, State* outlooks, State* cursors, size_t count) {
        run<true>(outlooks, count, 0, [=, this](int after, size_t i) -> int {
            const size_t symbol = classes[i] + (cursors[i + 1] & 1);
            const size_t entry = after * kClassLimit + symbol;
            if (backward_[entry] == kUnlearned) [[unlikely]] learn_backward(entry, after, examples[symbol / 2], symbol & 1);
            return backward_[entry];
        });
        run<false>(cursors, count, 2 * Pattern::kAccept, [=, this, width = cursor_count()](int cursor, size_t i) -> int {
            const size_t entry = outlooks[i] * width + cursor;
            if (forward_[entry] == kUnlearned) [[unlikely]] learn_forward(entry, cursor, outlooks[i]);
            return forward_[entry];
        });
    }

private:
    using Step = Pattern::Step;
    using Live = std::vector<bool>;

    // A state of the backward pass.
    struct Outlook {
        Live live;  // the Character nodes that take this character and lead to a match
        bool last;  // this character ends its piece

        bool operator<(const Outlook& other) const { return last != other.last ? other.last : live < other.live; }
    };

    // A cursor, the state of the forward pass, is twice the node to go on from, plus one if the character began a piece.
    size_t cursor_count() const { return 2 * (gap_ + 1); }

    bool succeeds(int index, const Live& live) const {
        const auto [step, next, other] = pattern_.nodes[index];
        switch (step) {
            case Step::Character: return live[index];
            case Step::Either: return succeeds(next, live) || succeeds(other, live);
            case Step::Ahead: return succeeds(other, live) && succeeds(next, live);
            case Step::NotAhead: return !succeeds(other, live) && succeeds(next, live);
            default: return true;
        }
    }

    // From a node that succeeds, to the Character or Accept node on its first successful path.
    int follow(int index, const Live& live) const {
        for (;;) {
            const auto [step, next, other] = pattern_.nodes[index];
            if (step == Step::Accept || step == Step::Character) return index;
            index = step == Step::Either && !succeeds(next, live) ? other : next;
        }
    }

    [[gnu::cold, gnu::noinline]] void learn_backward(size_t entry, int after, char32_t point, bool last) {
        const Live& ahead = outlooks_[last ? 0 : after].live;
        Live live(ahead.size());
        for (size_t i = 0; i < live.size(); ++i) {
            const auto [step, next, set] = pattern_.nodes[i];
            live[i] = step == Step::Character && pattern_.sets[set].contains(point) && succeeds(next, ahead);
        }
        const State state = intern({live, last});
        backward_[entry] = state;
    }

    [[gnu::cold, gnu::noinline]] void learn_forward(size_t entry, int cursor, int outlook) {
        const auto& [live, last] = outlooks_[outlook];
        int node = cursor / 2 == gap_ ? gap_ : follow(cursor / 2, live);
        bool cut = false;
        if (node == gap_ || node == Pattern::kAccept) {
            const bool matches = succeeds(pattern_.start, live);
            cut = matches || node == Pattern::kAccept;
            node = matches ? follow(pattern_.start, live) : Pattern::kAccept;
        }
        // After no match, or an empty one, the character is in a gap.
        const int next = last ? Pattern::kAccept : node == Pattern::kAccept ? gap_ : pattern_.nodes[node].next;
        forward_[entry] = static_cast<State>(2 * next + cut);
    }

    State intern(const Outlook& outlook) {
        const auto [found, added] = numbers_.try_emplace(outlook, outlooks_.size());
        if (added) {
            outlooks_.push_back(outlook);
            backward_.resize(outlooks_.size() * kClassLimit, kUnlearned);
            forward_.resize(outlooks_.size() * cursor_count(), kUnlearned);
        }
        return found->second;
    }

    Pattern pattern_;
    int gap_;  // stands for a node while the text is between matches
    std::vector<Outlook> outlooks_;
    std::map<Outlook, State> numbers_;
    std::vector<State> backward_;  // by outlook, then class and cut
    std::vector<State> forward_;   // by outlook, then cursor
};

bool is_ascii(const char* eight) { return !(load<uint64_t>(eight) & 0x8080808080808080); }

class Matcher final : public Splitter {
public:
    explicit Matcher(std::span<const std::string> patterns) : stages_(patterns.begin(), patterns.end()) {
        for (char32_t point = 0; point < 0x80; ++point) learn_class(point);
    }

    void split(std::string_view text, std::vector<uint32_t>& ends) override {
        if (classes_.size() < text.size()) {
            classes_.resize(text.size());
            widths_.resize(text.size());
            outlooks_.resize(text.size());
        }
        const size_t count = classify(text);
        cursors_.assign(count + 1, 0);
        cursors_[count] = 1;
        for (Stage& stage : stages_) stage.cut(classes_.data(), examples_.data(), outlooks_.data(), cursors_.data(), count);
        collect(count, ends);
    }

private:
    size_t classify(std::string_view text) {
        const uint8_t* const class_of = class_of_.data();
        uint8_t* const classes = classes_.data();
        uint8_t* const widths = widths_.data();
        std::fill_n(widths, text.size(), 1);
        size_t count = 0;
        for (size_t at = 0; at < text.size(); ++count) {
            for (; at + 8 <= text.size() && is_ascii(text.data() + at); at += 8, count += 8) {
#pragma GCC unroll 8
                for (size_t i = 0; i < 8; ++i) classes[count + i] = class_of[static_cast<uint8_t>(text[at + i])];
            }
            if (at == text.size()) break;
            const auto [point, width] = utf8::decode_valid(text.data() + at);
            if (!class_of[point]) [[unlikely]] learn_class(point);
            classes[count] = class_of[point];
            widths[count] = static_cast<uint8_t>(width);
            at += width;
        }
        return count;
    }

    void collect(size_t count, std::vector<uint32_t>& ends) const {
        constexpr size_t block = 1024;
        uint32_t found[block];
        uint32_t end = 0;
        for (size_t first = 0; first < count; first += block) {
            size_t size = 0;
#pragma GCC unroll 4
            for (size_t i = first, stop = std::min(count, first + block); i < stop; ++i) {
                found[size] = end += widths_[i];
                size += cursors_[i + 1] & 1;
            }
            ends.insert(ends.end(), found, found + size);
        }
    }

    [[gnu::cold, gnu::noinline]] void learn_class(char32_t point) {
        // llama.cpp shows its patterns a vertical tab for any whitespace beyond ASCII, so no range ever takes one.
        const char32_t seen = point >= 0x80 && unicode::flags(point) & unicode::Whitespace ? U'\v' : point;
        std::vector<bool> memberships;
        for (const Stage& stage : stages_) {
            for (const CharacterSet& set : stage.sets()) memberships.push_back(set.contains(seen));
        }
        const auto [found, added] = class_numbers_.try_emplace(memberships, 2 * examples_.size());
        if (added) examples_.push_back(seen);
        if (found->second >= kClassLimit) throw std::logic_error("split patterns tell too many characters apart");
        class_of_[point] = static_cast<uint8_t>(found->second);
    }

    std::vector<Stage> stages_;
    std::vector<uint8_t> class_of_ = std::vector<uint8_t>(unicode::kCodePoints);  // zero until first seen
    std::map<std::vector<bool>, size_t> class_numbers_;
    std::vector<char32_t> examples_{0};  // a character of each class

    // An entry for each character of the text.
    std::vector<uint8_t> classes_, widths_;
    std::vector<State> outlooks_, cursors_;
};

}  // namespace

std::unique_ptr<Splitter> make_matcher(std::span<const std::string> patterns) {
    return std::make_unique<Matcher>(patterns);
}

}  // namespace tokenmill
