// Merges many short words at once. Each word is a column of a table, so that one vector has the same place of several
// words, and they all take their next merge in the same few instructions:
//
//     l  s  t          l   s   t          low  s   the
//     o  l  h    ->    ow  l   he   ->    er   low
//     w  o  e          e   ow
//     e  w             r
//     r
//
// Rules come from a `RuleIndex`. The few words for which that errs are marked as failed, to be merged another way.
#pragma once

#include "merge/rule_index.h"

namespace tokenmill {

struct Columns {
    static constexpr uint32_t kRows = 16, kMost = 128;
    // Rows are a little longer than they need be, so that they do not share places in the processor's cache.
    static constexpr uint32_t kStride = kMost + 8;
    static constexpr uint32_t kFailed = RuleIndex::kNone;

    // Where each word's symbols start, in bytes from `source`. `kRows` can be read there.
    const uint32_t* source;
    alignas(32) uint32_t starts[kMost];
    // How many symbols each word has, before merging and after. Longer words come last, and unused columns have 0.
    alignas(32) uint32_t counts[kMost];
    uint32_t used;

    alignas(32) uint32_t symbols[kRows + 1][kStride];
    // The number of each word's last merge, or kFailed.
    alignas(32) uint32_t last_merges[kMost];
};

class ColumnMerger {
public:
    using Kernel = void (*)(const RuleIndex&, Columns&);

    struct Result {
        uint32_t owner, count, last_merge;
        const uint32_t* first;

        bool failed() const { return last_merge == Columns::kFailed; }
        // `kRows` can be read.
        uint32_t operator[](size_t row) const { return first[row * Columns::kStride]; }
    };

    explicit ColumnMerger(Kernel kernel) : kernel_(kernel) {}

    // Where to write the next word's symbols.
    uint32_t* room(size_t count) { return symbols_.room(count + Columns::kRows); }
    // Takes 1 to `kRows` of them.
    void add(uint32_t count, uint32_t owner) {
        words_.push_back({static_cast<uint32_t>(symbols_.size() * sizeof(uint32_t)), count, owner});
        symbols_.end_at(symbols_.end() + count);
    }
    void clear() {
        words_.clear();
        symbols_.clear();
    }

    // Calls `take` with the result of each word, in any order.
    template <class Take>
    void run(const RuleIndex& index, Take take) {
        sort_by_count();
        columns_.source = symbols_.data();
        for (size_t first = 0; first < sorted_.size(); first += Columns::kMost) {
            const Waiting* const words = &sorted_[first];
            const auto used = static_cast<uint32_t>(std::min<size_t>(sorted_.size() - first, Columns::kMost));
            for (uint32_t i = 0; i < used; ++i) {
                columns_.starts[i] = words[i].start;
                columns_.counts[i] = words[i].count;
            }
            for (uint32_t i = used; i % 8; ++i) columns_.starts[i] = columns_.counts[i] = 0;
            columns_.used = used;
            kernel_(index, columns_);
            for (uint32_t i = 0; i < used; ++i) {
                take(Result{words[i].owner, columns_.counts[i], columns_.last_merges[i], &columns_.symbols[0][i]});
            }
        }
    }

private:
    struct Waiting {
        uint32_t start, count, owner;
    };

    // Words in one vector take as long as the longest.
    void sort_by_count() {
        uint32_t places[Columns::kRows + 2] = {};
        for (const Waiting& word : words_) ++places[word.count + 1];
        for (uint32_t count = 1; count <= Columns::kRows; ++count) places[count] += places[count - 1];
        sorted_.clear();
        Waiting* const sorted = sorted_.room(words_.size());
        for (const Waiting& word : words_) sorted[places[word.count]++] = word;
        sorted_.end_at(sorted + words_.size());
    }

    const Kernel kernel_;
    Buffer<uint32_t> symbols_;
    Buffer<Waiting> words_, sorted_;
    Columns columns_{};
};

}  // namespace tokenmill
