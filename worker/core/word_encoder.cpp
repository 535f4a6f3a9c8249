#include "word_encoder.h"

namespace tokenmill {

namespace {

using Key = WordCache::Key;
using Value = WordCache::Value;

// Staged text is dropped once there is this much, so that it stays in the processor's cache.
constexpr size_t kStagedBytes = 64 << 10;

// As many words as a mask has bits.
constexpr size_t kRun = 64;
// A word's entry is read this many words after it was prefetched, which is time enough for it to come from memory.
constexpr size_t kLag = 128;

}  // namespace

WordEncoder::WordEncoder(const Kernels& kernels) : kernels_(kernels) {
    std::fill(std::begin(entries_), std::end(entries_), cache_.front());
}

void WordEncoder::add_token(Token token, Output&) { marks_.push_back({count_, token}); }

void WordEncoder::end_document(Output&) { marks_.push_back({count_, kDocumentEnd}); }

void WordEncoder::reset() {
    count_ = checked_ = doubted_ = 0;
    staged_.reset();
    marks_.reset();
    cuts_.reset();
    fresh_.reset();
}

std::string_view WordEncoder::stage(std::string_view prefix, std::string_view text, Output& out) {
    const size_t size = prefix.size() + text.size();
    if (!staged_.size() || staged_.size() + size > kStagedBytes) {
        flush(out);
        staged_.clear();
        // Waiting words point into the buffer, so it grows only here.
        staged_.room(std::max(size, kStagedBytes) + kPadding);
    }
    char* begin = staged_.end();
    char* end = std::copy(text.begin(), text.end(), std::copy(prefix.begin(), prefix.end(), begin));
    std::memset(end, ' ', kPadding);
    staged_.end_at(end);
    return {begin, size};
}

void WordEncoder::add_words(std::string_view staged, std::span<const uint32_t> ends, Output& out) {
    for (uint32_t begin = 0; !ends.empty();) {
        if (count_ + kRun > kGroup) flush(out);
        const size_t most = std::min(ends.size(), kRun);
        size_t taken = kernels_.make_keys(staged.data(), begin, ends.first(most), cache_.front(), keys_ + count_,
                                          entries_ + count_);
        count_ += taken;
        if (taken < most) {
            if (taken) begin = ends[taken - 1];
            add_long_word({staged.data() + begin, ends[taken++] - begin, false}, out);
        }
        begin = ends[taken - 1];
        ends = ends.subspan(taken);
        while (checked_ + kRun + kLag <= count_) check_front(checked_ + kRun);
    }
}

inline void WordEncoder::add_key(const Key& key, const char* text) {
    keys_[count_] = key;
    texts_[count_] = text;
    __builtin_prefetch(entries_[count_++] = cache_.front() + WordCache::index(key, WordCache::kFrontBits));
}

void WordEncoder::add_long_word(Word word, Output& out) {
    if (!junctions_ || !Junctions::worth_cutting(word.view())) {
        return add_key(WordCache::long_key(word.view(), false), word.text);
    }
    cuts_.clear();
    junctions_->cut(word.view(), cuts_);
    uint32_t begin = 0;
    for (const uint32_t end : cuts_) {
        if (count_ == kGroup) flush(out);
        const Word part{word.text + begin, end - begin, cuts_.size() > 1};
        const bool is_short = part.size <= WordCache::kShortWord;
        add_key(is_short ? WordCache::short_key(part.text, part.size, true)
                         : WordCache::long_key(part.view(), part.fragment),
                part.text);
        begin = end;
    }
}

void WordEncoder::check_front(size_t until) {
    const size_t first = std::exchange(checked_, until);
    Doubt* doubt = doubts_ + doubted_;
    uint64_t wrong = kernels_.take_values(keys_ + first, entries_ + first, until - first, values_ + first);
    for (; wrong; wrong &= wrong - 1) {
        const size_t index = first + static_cast<size_t>(__builtin_ctzll(wrong));
        *doubt = {index, cache_.bucket(keys_[index])};
        __builtin_prefetch(doubt++->bucket);
    }
    doubted_ = static_cast<size_t>(doubt - doubts_);
}

inline Word WordEncoder::word_at(size_t index) const {
    const Key& key = keys_[index];
    return {key.is_long() ? texts_[index] : reinterpret_cast<const char*>(&key), key.size(), key.is_fragment()};
}

void WordEncoder::flush(Output& out) {
    while (checked_ < count_) check_front(std::min(checked_ + kRun, count_));
    write(settle(), out);
    // Last, since an insertion may overwrite ids that `write` reads from the cache.
    for (size_t i = 0; i < new_count_; ++i) __builtin_prefetch(new_doubts_[i]->bucket);
    for (size_t i = 0; i < new_count_; ++i) {
        const Span range = ranges_[i];
        cache_.insert(*new_doubts_[i]->bucket, new_keys_[i], new_words_[i].text, new_words_[i].size,
                      &fresh_[range.begin], range.end - range.begin);
    }
    cache_.grow_if_crowded();
    count_ = checked_ = doubted_ = 0;
    marks_.clear();
}

// Gives the doubted words their right values. Returns how many ids lie outside the values.
size_t WordEncoder::settle() {
    const auto point_at = [](const Token* ids, uint32_t count) {
        return count <= WordCache::kInlineIds ? Value::inline_ids(ids, count)
                                              : Value::elsewhere(reinterpret_cast<uintptr_t>(ids), count);
    };
    size_t missed = 0, in_ring = 0;
    for (const Doubt& doubt : std::span(doubts_, doubted_)) {
        const bool found = cache_.find(*doubt.bucket, keys_[doubt.index], values_[doubt.index]);
        misses_[missed] = in_ring_[in_ring] = &doubt;
        missed += !found;
        in_ring += found & (values_[doubt.index].inline_count() == Value::kElsewhere);
    }
    for (const Doubt* doubt : std::span(in_ring_, in_ring)) cache_.prefetch(values_[doubt->index]);
    size_t extra_ids = 0;
    for (const Doubt* doubt : std::span(in_ring_, in_ring)) {
        Value& value = values_[doubt->index];
        const Word word = word_at(doubt->index);
        if (const Token* ids = cache_.recall(value, word.text, word.size)) {
            extra_ids += value.count();
            value = point_at(ids, value.count());
        } else {
            misses_[missed++] = doubt;
        }
    }
    gather_new_words(missed);
    if (!missed) return extra_ids;

    fresh_.clear();
    resolve({new_words_, new_count_}, fresh_, ranges_);
    std::fill_n(fresh_.room(WordCache::kInlineIds), WordCache::kInlineIds, 0);
    for (size_t miss = 0; miss < missed; ++miss) {
        const Span range = ranges_[place_of_miss_[miss]];
        values_[misses_[miss]->index] = point_at(&fresh_[range.begin], range.end - range.begin);
        extra_ids += range.end - range.begin;
    }
    return extra_ids;
}

// A new word, such as a name, often comes again within its group. It needs to be resolved only once.
void WordEncoder::gather_new_words(size_t missed) {
    uint16_t count = 0;
    for (size_t miss = 0; miss < missed; ++miss) {
        const size_t index = misses_[miss]->index;
        const Key& key = keys_[index];
        uint16_t& place = places_[WordCache::index(key, kPlaceBits)];
        // Nothing foretells a repeat, so the word is written either way, and counted only if it is new.
        bool again = (place < count) & WordCache::same(new_keys_[place], key);
        if (again & key.is_long()) again = new_words_[place].view() == word_at(index).view();
        new_doubts_[count] = misses_[miss];
        new_keys_[count] = key;
        new_words_[count] = word_at(index);
        place_of_miss_[miss] = place = static_cast<uint16_t>(count + (place - count) * again);
        count += !again;
    }
    new_count_ = count;
}

void WordEncoder::write(size_t extra_ids, Output& out) {
    Token* to = out.ids.room((count_ + Kernels::kOverrun) * WordCache::kInlineIds + extra_ids + marks_.size());
    size_t index = 0;
    const auto write_until = [&](size_t stop) {
        to = kernels_.write_values(values_ + index, stop - index, to);
        index = stop;
    };
    for (const Mark& mark : marks_) {
        write_until(mark.index);
        if (mark.token == kDocumentEnd) {
            out.ends.push_back(static_cast<uint64_t>(to - out.ids.data()));
        } else {
            *to++ = mark.token;
        }
    }
    write_until(count_);
    out.ids.end_at(to);
}

}  // namespace tokenmill
