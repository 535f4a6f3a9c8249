#include "gaps.h"

namespace tokenmill {

const Filling* Gaps::fill(const WordCache& cache, Resolver& resolver) {
    for (const auto& [word, value] : std::span(in_ring_, std::exchange(ring_count_, 0))) {
        if (const Token* ids = cache.recall(value, word.text, word.key.size())) {
            fillings_[word.gap] = {ids, value.count()};
        } else {
            new_[new_count_++] = word;
        }
    }
    if (!new_count_) return fillings_;

    for (size_t i = 0; i < new_count_; ++i) {
        const WordCache::Key& key = new_[i].key;
        const char* const texts[] = {reinterpret_cast<const char*>(&key), new_[i].text};
        new_words_[i] = {texts[key.is_long()], key.size(), key.is_fragment()};
    }
    new_ids_.clear();
    resolver.resolve({new_words_, new_count_}, new_ids_, ranges_);
    std::fill_n(new_ids_.room(Filling::kReadable), Filling::kReadable, 0);
    for (size_t i = 0; i < new_count_; ++i) {
        fillings_[new_[i].gap] = {&new_ids_[ranges_[i].begin], ranges_[i].end - ranges_[i].begin};
    }
    return fillings_;
}

void Gaps::remember(WordCache& cache) {
    for (const Sought& word : std::span(new_, std::exchange(new_count_, 0))) {
        const auto [ids, count] = fillings_[word.gap];
        cache.set(*word.entry, word.place_in_front, word.key, word.text, {ids, count});
    }
    cache.grow_if_crowded();
}

void Gaps::reset(WordCache& cache) {
    for (const Sought& word : std::span(new_, new_count_)) cache.erase(*word.entry, word.place_in_front);
    ring_count_ = new_count_ = 0;
    new_ids_.reset();
}

}  // namespace tokenmill
