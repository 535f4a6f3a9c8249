#include "gaps.h"

namespace tokenmill {

const Filling* Gaps::fill(const WordCache& cache, Resolver& resolver) {
    size_t id_count = 0;
    for (const auto& [word, value, gap] : std::span(in_ring_, ring_count_)) {
        if (const Token* ids = cache.recall(value, word.text, word.key.size())) {
            fillings_[gap] = {ids, value.count()};
            id_count += value.count();
        } else {
            add_new(word, gap);
        }
    }
    if (new_count_) {
        for (size_t i = 0; i < new_count_; ++i) {
            const WordCache::Key& key = new_[i].key;
            const char* const texts[] = {reinterpret_cast<const char*>(&key), new_[i].text};
            new_words_[i] = {texts[key.is_long()], key.size(), key.is_fragment()};
        }
        new_ids_.clear();
        resolver.resolve({new_words_, new_count_}, new_ids_, ranges_);
        std::fill_n(new_ids_.room(Filling::kReadable), Filling::kReadable, 0);
    }
    for (const auto [gap, new_word] : std::span(waiting_, waiting_count_)) {
        const Span range = ranges_[new_word];
        fillings_[gap] = {&new_ids_[range.begin], range.end - range.begin};
        id_count += range.end - range.begin;
    }
    id_count_ = id_count;
    return fillings_;
}

void Gaps::remember(WordCache& cache) {
    for (size_t i = 0; i < new_count_; ++i) {
        const Span range = ranges_[i];
        cache.set(*new_[i].entry, new_[i].key, new_[i].text, &new_ids_[range.begin], range.end - range.begin);
    }
    cache.grow_if_crowded();
    clear();
}

void Gaps::reset() {
    // After an exception, nothing will come of the entries that are pending.
    for (const Sought& word : std::span(new_, new_count_)) *word.entry = {};
    clear();
    new_ids_.reset();
}

}  // namespace tokenmill
