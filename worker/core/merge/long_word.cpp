// A row of tokens is the merge of its text exactly when each two neighbours are the merge of theirs. So the word is
// merged a window at a time, each starting a few tokens back: if the first of those comes out the same, the seam holds.
#include "merge/long_word.h"

namespace tokenmill {

namespace {

constexpr size_t kWindow = 256;

struct Piece {
    Symbol symbol;
    uint32_t width;  // how many of the word's symbols it covers; 0 once it is merged into its left neighbour
};

// The textbook loop, with a tournament tree over the positions to find the best pair.
class Window {
public:
    explicit Window(const PairTable& pairs) : pairs_(pairs) {}

    const std::vector<Piece>& merge(std::span<const Symbol> symbols) {
        size_ = static_cast<uint32_t>(symbols.size());
        pieces_.resize(size_);
        before_.resize(size_);
        results_.resize(size_);
        tree_.resize(2 * size_t{size_});
        for (uint32_t at = 0; at < size_; ++at) {
            pieces_[at] = {symbols[at], 1};
            before_[at] = at - 1;
        }
        for (uint32_t at = 0; at < size_; ++at) tree_[size_ + at] = bid(at);
        for (size_t node = size_ - 1; node > 0; --node) tree_[node] = std::min(tree_[2 * node], tree_[2 * node + 1]);

        while (tree_[1] >> 32 != UINT32_MAX) {
            const auto at = static_cast<uint32_t>(tree_[1]);
            const uint32_t right = at + pieces_[at].width;
            pieces_[at] = {results_[at], pieces_[at].width + std::exchange(pieces_[right].width, 0)};
            if (const uint32_t next = at + pieces_[at].width; next < size_) before_[next] = at;
            update(right, UINT64_MAX);
            update(at, bid(at));
            if (at) update(before_[at], bid(before_[at]));
        }
        std::erase_if(pieces_, [](const Piece& piece) { return !piece.width; });
        return pieces_;
    }

private:
    // The rank, then the position: two pairs with the same rank merge left to right, as in llama.cpp.
    uint64_t bid(uint32_t at) {
        const uint32_t next = at + pieces_[at].width;
        const uint64_t rule = next < size_ ? pairs_.find(pieces_[at].symbol, pieces_[next].symbol) : PairTable::kAbsent;
        results_[at] = Rule::result(rule);
        return uint64_t{Rule::order(rule)} << 32 | at;
    }

    void update(uint32_t at, uint64_t best) {
        for (size_t node = size_t{size_} + at; node > 1; node /= 2) {
            tree_[node] = best;
            tree_[node / 2] = best = std::min(best, tree_[node ^ 1]);
        }
    }

    const PairTable& pairs_;
    uint32_t size_ = 0;
    std::vector<Piece> pieces_;
    std::vector<uint32_t> before_;
    std::vector<Symbol> results_;
    std::vector<uint64_t> tree_;
};

}  // namespace

void merge_long_word(const PairTable& pairs, Buffer<Symbol>& symbols, size_t begin) {
    const std::span<const Symbol> word(symbols.data() + begin, symbols.size() - begin);
    Window window(pairs);
    std::vector<Piece> pieces;
    for (size_t done = 0, back = 2; done < word.size();) {
        const size_t kept = pieces.size() - std::min(back, pieces.size());
        size_t start = done;
        for (size_t i = kept; i < pieces.size(); ++i) start -= pieces[i].width;
        // Going on as far as we went back keeps the total linear.
        const size_t stop = std::min(word.size(), done + std::max(kWindow, 4 * (done - start)));
        const auto& merged = window.merge(word.subspan(start, stop - start));
        if (kept && merged[0].width != pieces[kept].width) {
            back *= 4;
            continue;
        }
        pieces.resize(kept);
        pieces.insert(pieces.end(), merged.begin(), merged.end());
        done = stop;
        back = 2;
    }
    symbols.truncate(begin);
    for (const Piece& piece : pieces) symbols.push_back(piece.symbol);
}

}  // namespace tokenmill
