#include "gaps.h"

namespace tokenmill {

const Filling* Gaps::fill(const WordCache& cache, Resolver& resolver) {
    id_count_ = 0;
    recall(cache);
    gather_new_words();
    if (!new_count_) return fillings_;

    new_ids_.clear();
    resolver.resolve({new_words_, new_count_}, new_ids_, ranges_);
    std::fill_n(new_ids_.room(Filling::kReadable), Filling::kReadable, 0);
    size_t id_count = id_count_;
    for (size_t miss = 0; miss < miss_count_; ++miss) {
        const Span range = ranges_[place_of_miss_[miss]];
        fillings_[missed_[miss]] = {&new_ids_[range.begin], range.end - range.begin};
        id_count += range.end - range.begin;
    }
    id_count_ = id_count;
    return fillings_;
}

void Gaps::recall(const WordCache& cache) {
    const std::span in_ring(in_ring_, ring_count_);
    for (const uint16_t number : in_ring) cache.prefetch(gaps_[number].value);
    for (const uint16_t number : in_ring) {
        const Gap& gap = gaps_[number];
        if (const Token* ids = cache.recall(gap.value, gap.text, gap.key.size())) {
            fillings_[number] = {ids, gap.value.count()};
            id_count_ += gap.value.count();
        } else {
            missed_[miss_count_++] = number;
        }
    }
}

// A new word, such as a name, often comes again soon. It needs to be resolved only once.
void Gaps::gather_new_words() {
    uint16_t count = 0;
    for (size_t miss = 0; miss < miss_count_; ++miss) {
        const Gap& gap = gaps_[missed_[miss]];
        uint16_t& place = places_[WordCache::index(gap.key, kPlaceBits)];
        // Nothing foretells a repeat, so the word is written either way, and counted only if it is new.
        const Gap& earlier = gaps_[new_[place]];
        bool again = (place < count) & WordCache::same(earlier.key, gap.key);
        if (again & gap.key.is_long()) again = earlier.word().view() == gap.word().view();
        new_[count] = missed_[miss];
        place_of_miss_[miss] = place = static_cast<uint16_t>(count + (place - count) * again);
        count += !again;
    }
    new_count_ = count;
    for (size_t i = 0; i < count; ++i) new_words_[i] = gaps_[new_[i]].word();
}

void Gaps::remember(WordCache& cache) {
    for (size_t i = 0; i < new_count_; ++i) __builtin_prefetch(gaps_[new_[i]].bucket);
    for (size_t i = 0; i < new_count_; ++i) {
        const Gap& gap = gaps_[new_[i]];
        const Span range = ranges_[i];
        cache.insert(*gap.bucket, gap.key, gap.text, new_words_[i].size, &new_ids_[range.begin],
                     range.end - range.begin);
    }
    cache.grow_if_crowded();
    count_ = ring_count_ = miss_count_ = new_count_ = 0;
}

void Gaps::reset() {
    count_ = ring_count_ = miss_count_ = new_count_ = 0;
    new_ids_.reset();
}

}  // namespace tokenmill
