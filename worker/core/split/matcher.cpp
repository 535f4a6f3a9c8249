// A backtracking matcher is slow because it does not know which of its choices will work out. So each pattern takes
// two passes. The first runs backwards, and records at every character which nodes of the pattern can go on from there
// to a match; that settles every lookahead too. The second runs forwards, and takes the first choice that can. Both are
// finite automata, whose tables fill as the text asks for entries.
#include <algorithm>
#include <map>
#include <stdexcept>

#include "memory.h"
#include "split/pattern.h"
#include "split/splitter.h"
#include "utf8.h"

namespace tokenmill {
namespace {

using State = uint16_t;
constexpr State kUnlearned = UINT16_MAX;

// Runs an automaton from state 0: states[i] = step(the state before, inputs[i]), in the order that `kStride` gives.
// A step is a load that waits for the one before it, so several lanes run at once, each as if the text began there.
// Then each lane's start is redone from the true state, until that meets the guess: usually within a word.
template <ptrdiff_t kStride, class Input, class Step>
[[gnu::noinline]] void run(const Input* inputs, State* states, ptrdiff_t count, Step step) {
    constexpr int kLanes = 4;
    const ptrdiff_t length = count < 16 * kLanes ? 0 : count / kLanes * kStride;
    size_t state[kLanes] = {};
    for (ptrdiff_t i = 0; i != length; i += kStride) {
#pragma GCC unroll 4
        for (int lane = 0; lane < kLanes; ++lane) {
            states[lane * length + i] = static_cast<State>(state[lane] = step(state[lane], inputs[lane * length + i]));
        }
    }
    size_t truth = state[0];
#pragma GCC unroll 4
    for (int lane = 1; lane < kLanes; ++lane) {
        for (ptrdiff_t i = lane * length; i != (lane + 1) * length; i += kStride) {
            truth = step(truth, inputs[i]);
            if (std::exchange(states[i], static_cast<State>(truth)) == truth) {
                truth = state[lane];
                break;
            }
        }
    }
    for (ptrdiff_t i = kLanes * length; i != count * kStride; i += kStride) {
        states[i] = static_cast<State>(truth = step(truth, inputs[i]));
    }
}

// Characters that no pattern tells apart share a class. A symbol is twice a class, plus one at the end of a piece.
constexpr size_t kSymbols = 128;

struct Example {
    char32_t point;
    uint8_t flags;
};

// One pattern's two automata.
class Stage {
public:
    explicit Stage(std::string_view source) : pattern_(source), gap_(static_cast<int>(pattern_.nodes.size())) {
        intern({Live(pattern_.nodes.size()), false});
    }

    const std::vector<CharacterSet>& sets() const { return pattern_.sets; }

    // Marks in `symbols` the ends of the pieces that this pattern cuts. `examples` has a character of each class.
    void cut(std::span<uint8_t> symbols, const std::vector<Example>& examples, State* outlooks, State* cursors) {
        const size_t last = symbols.size() - 1;
        run<-1>(&symbols[last], outlooks + last, last + 1,
                [&, table = backward_.data()](size_t after, size_t symbol) mutable {
                    const size_t next = table[after * kSymbols + symbol];
                    if (next != kUnlearned) [[likely]]
                        return next;
                    table = learn_backward(after, symbol, examples[symbol / 2]);
                    return size_t{table[after * kSymbols + symbol]};
                });
        run<1>(outlooks, cursors, last + 1,
               [this, table = forward_.data(), width = cursor_count()](size_t cursor, size_t outlook) {
                   const size_t next = table[outlook * width + cursor];
                   return next != kUnlearned ? next : learn_forward(cursor, outlook);
               });
        uint8_t* const marked = symbols.data();
        for (size_t i = 0; i < last; ++i) marked[i] |= cursors[i + 1] & 1;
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

    // A cursor, the state of the forward pass, is twice the node to go on from, plus one if the character began a
    // piece.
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

    [[gnu::cold, gnu::noinline]] State* learn_backward(size_t after, size_t symbol, Example example) {
        const bool last = symbol & 1;
        const Live& ahead = outlooks_[last ? 0 : after].live;
        Live live(ahead.size());
        for (size_t i = 0; i < live.size(); ++i) {
            const auto [step, next, set] = pattern_.nodes[i];
            live[i] = step == Step::Character && pattern_.sets[set].contains(example.point, example.flags) &&
                      succeeds(next, ahead);
        }
        const State state = intern({live, last});
        backward_[after * kSymbols + symbol] = state;
        return backward_.data();
    }

    [[gnu::cold, gnu::noinline]] size_t learn_forward(size_t cursor, size_t outlook) {
        const auto& [live, last] = outlooks_[outlook];
        int node = static_cast<int>(cursor / 2);
        if (node != gap_) node = follow(node, live);
        bool cut = false;
        if (node == gap_ || node == Pattern::kAccept) {
            const bool matches = succeeds(pattern_.start, live);
            cut = matches || node == Pattern::kAccept;
            node = matches ? follow(pattern_.start, live) : Pattern::kAccept;
        }
        // After no match, or an empty one, the character is in a gap.
        const int next = last ? Pattern::kAccept : node == Pattern::kAccept ? gap_ : pattern_.nodes[node].next;
        return forward_[outlook * cursor_count() + cursor] = static_cast<State>(2 * next + cut);
    }

    State intern(const Outlook& outlook) {
        const auto [found, added] = numbers_.try_emplace(outlook, outlooks_.size());
        if (added) {
            outlooks_.push_back(outlook);
            backward_.resize(outlooks_.size() * kSymbols, kUnlearned);
            forward_.resize(outlooks_.size() * cursor_count(), kUnlearned);
        }
        return found->second;
    }

    Pattern pattern_;
    int gap_;  // stands for a node while the text is between matches
    std::vector<Outlook> outlooks_;
    std::map<Outlook, State> numbers_;
    std::vector<State> backward_;  // by outlook, then symbol
    std::vector<State> forward_;   // by outlook, then cursor
};

bool is_ascii(const char* eight) { return !(load<uint64_t>(eight) & 0x8080808080808080); }

class Matcher final : public Splitter {
public:
    Matcher(std::span<const std::string> patterns, const uint8_t* flags)
        : flags_(flags), stages_(patterns.begin(), patterns.end()) {
        for (char32_t point = 0; point < 0x80; ++point) learn_class(point);
    }

    void split(std::string_view text, std::vector<uint32_t>& ends) override {
        if (text.empty()) return;
        const std::span symbols = classify(text);
        symbols.back() |= 1;
        for (Stage& stage : stages_) {
            stage.cut(symbols, examples_, outlooks_.room(symbols.size()), cursors_.room(symbols.size()));
        }
        outlooks_.reset();
        cursors_.reset();
        collect(symbols, widths_.data(), ends);
        symbols_.reset();
        widths_.reset();
    }

private:
    std::span<uint8_t> classify(std::string_view text) {
        const uint8_t* const symbol_of = symbol_of_.data();
        uint8_t* const symbols = symbols_.room(text.size() + 8);
        uint8_t* const widths = widths_.room(text.size() + 8);
        std::fill_n(widths, text.size() + 8, 1);
        size_t count = 0;
        for (size_t at = 0; at < text.size(); ++count) {
            for (; at + 8 <= text.size() && is_ascii(text.data() + at); at += 8, count += 8) {
#pragma GCC unroll 8
                for (size_t i = 0; i < 8; ++i) symbols[count + i] = symbol_of[static_cast<uint8_t>(text[at + i])];
            }
            if (at == text.size()) break;
            const auto [point, width] = utf8::decode_valid(text.data() + at);
            if (!symbol_of[point]) [[unlikely]]
                learn_class(point);
            symbols[count] = symbol_of[point];
            widths[count] = static_cast<uint8_t>(width);
            at += width;
        }
        std::fill_n(symbols + count, 8, 0);
        return {symbols, count};
    }

    static void collect(std::span<const uint8_t> symbols, const uint8_t* widths, std::vector<uint32_t>& ends) {
        constexpr size_t kBlock = 1024;
        uint32_t found[kBlock];
        uint32_t end = 0;
        for (size_t first = 0; first < symbols.size(); first += kBlock) {
            const size_t stop = std::min(symbols.size(), first + kBlock);
            size_t size = 0;
            for (size_t i = first; i < stop; i += 8) {
                // Eight at once: where speculation is restricted, a load waits for each earlier store's address.
                const uint64_t cuts = load<uint64_t>(symbols.data() + i), steps = load<uint64_t>(widths + i);
#pragma GCC unroll 8
                for (int shift = 0; shift < 64; shift += 8) {
                    found[size] = end += steps >> shift & 0xFF;
                    size += cuts >> shift & 1;
                }
            }
            ends.insert(ends.end(), found, found + size);
        }
    }

    [[gnu::cold, gnu::noinline]] void learn_class(char32_t point) {
        // llama.cpp shows its patterns a vertical tab for any whitespace beyond ASCII, so no range ever takes one.
        const char32_t seen = point >= 0x80 && flags_[point] & unicode::Whitespace ? U'\v' : point;
        std::vector<bool> memberships;
        for (const Stage& stage : stages_) {
            for (const CharacterSet& set : stage.sets()) memberships.push_back(set.contains(seen, flags_[seen]));
        }
        const auto [found, added] = class_numbers_.try_emplace(memberships, 2 * examples_.size());
        if (added) examples_.push_back({seen, flags_[seen]});
        if (found->second >= kSymbols) throw std::logic_error("split patterns tell too many characters apart");
        symbol_of_[point] = static_cast<uint8_t>(found->second);
    }

    const uint8_t* const flags_;
    std::vector<Stage> stages_;
    std::vector<uint8_t> symbol_of_ = std::vector<uint8_t>(unicode::kCodePoints);  // zero until first seen
    std::map<std::vector<bool>, size_t> class_numbers_;
    std::vector<Example> examples_{{0, 0}};  // a character of each class

    // An entry for each character of the text.
    Buffer<uint8_t> symbols_, widths_;
    Buffer<State> outlooks_, cursors_;
};

}  // namespace

std::unique_ptr<Splitter> make_splitter(const PreTokenizer& pre, const CharacterClasses& classes) {
    return std::make_unique<Matcher>(pre.patterns, classes.flags());
}

}  // namespace tokenmill
