#include "word_encoder.h"

namespace tokenmill {

namespace {

using Key = WordCache::Key;
using Value = WordCache::Value;
using FourIds [[gnu::vector_size(16)]] = uint32_t;

// Staged text is dropped once there is this much, so that it stays in the processor's cache.
constexpr size_t kStagedBytes = 32 << 10;

}  // namespace

void WordEncoder::add_token(Token token, Output&) { marks_.push_back({count_, token}); }

void WordEncoder::end_document(Output&) { marks_.push_back({count_, kDocumentEnd}); }

void WordEncoder::reset() {
    count_ = 0;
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
    WordCache::Bucket* const buckets = cache_.buckets();
    const uint32_t* next = ends.data();
    const uint32_t* const last = next + ends.size();
    uint32_t begin = 0;
    while (next != last) {
        if (count_ == kGroup) flush(out);
        size_t index = count_;
        const uint32_t* const stop = next + std::min<size_t>(last - next, kGroup - index);
        for (; next != stop; begin = *next++, ++index) {
            const uint32_t size = *next - begin;
            if (size > WordCache::kShortWord) [[unlikely]] break;
            const char* text = staged.data() + begin;
            const Key key = WordCache::short_key(text, size, false);
            WordCache::Bucket* bucket = WordCache::bucket_in(buckets, key);
            __builtin_prefetch(bucket);
            keys_[index] = key;
            buckets_[index] = bucket;
            texts_[index] = text;
        }
        count_ = static_cast<uint32_t>(index);
        if (next != stop) {
            add_long_word(staged.data() + begin, *next - begin, out);
            begin = *next++;
        }
    }
}

void WordEncoder::add_long_word(const char* text, uint32_t size, Output& out) {
    if (!junctions_ || !Junctions::worth_cutting({text, size})) return add_key(text, size, false, out);
    cuts_.clear();
    junctions_->cut({text, size}, cuts_);
    uint32_t begin = 0;
    for (const uint32_t end : cuts_) {
        add_key(text + begin, end - begin, cuts_.size() > 1, out);
        begin = end;
    }
}

inline void WordEncoder::add_key(const char* text, uint32_t size, bool fragment, Output& out) {
    if (count_ == kGroup) flush(out);
    const Key key = size <= WordCache::kShortWord ? WordCache::short_key(text, size, fragment)
                                                  : WordCache::long_key({text, size}, fragment);
    WordCache::Bucket* bucket = WordCache::bucket_in(cache_.buckets(), key);
    __builtin_prefetch(bucket);
    keys_[count_] = key;
    buckets_[count_] = bucket;
    texts_[count_++] = text;
}

void WordEncoder::flush(Output& out) {
    write(settle(look_up()), out);
    // Last, since an insertion may overwrite ids that `write` reads from the cache.
    for (uint32_t miss = 0; miss < missed_; ++miss) {
        const uint32_t index = misses_[miss];
        const Span range = ranges_[miss];
        cache_.insert(*buckets_[index], keys_[index], texts_[index], &fresh_[range.begin], range.end - range.begin);
    }
    count_ = 0;
    marks_.clear();
}

// Takes the first entry's value for every word, and lists the words for which that was wrong.
uint32_t WordEncoder::look_up() {
    size_t doubtful = 0;
    for (size_t index = 0, count = count_; index < count; ++index) {
        const WordCache::Entry& entry = buckets_[index]->first;
        const Key& key = keys_[index];
        values_[index] = entry.value;
        doubtful_[doubtful] = static_cast<uint32_t>(index);
        doubtful += ((entry.key.low ^ key.low) | (entry.key.high ^ key.high)) != 0;
    }
    return static_cast<uint32_t>(doubtful);
}

// Gives the doubtful words their right values. Returns how many ids lie outside the values.
size_t WordEncoder::settle(uint32_t doubtful) {
    const auto point_at = [](const Token* ids, uint32_t count) {
        return count <= WordCache::kInlineIds ? Value::inline_ids(ids, count)
                                              : Value::elsewhere(reinterpret_cast<uintptr_t>(ids), count);
    };
    uint32_t missed = 0, in_ring = 0;
    for (uint32_t i = 0; i < doubtful; ++i) {
        const uint32_t index = doubtful_[i];
        if (!cache_.find(*buckets_[index], keys_[index], values_[index])) {
            misses_[missed++] = index;
        } else if (values_[index].inline_count() == Value::kElsewhere) {
            doubtful_[in_ring++] = index;
        }
    }
    size_t extra_ids = 0;
    for (uint32_t i = 0; i < in_ring; ++i) {
        const uint32_t index = doubtful_[i];
        Value& value = values_[index];
        if (const Token* ids = cache_.recall(value, texts_[index], WordCache::word_size(keys_[index]))) {
            extra_ids += value.count();
            value = point_at(ids, value.count());
        } else {
            misses_[missed++] = index;
        }
    }
    missed_ = missed;
    if (!missed) return extra_ids;

    for (uint32_t miss = 0; miss < missed; ++miss) {
        const Key& key = keys_[misses_[miss]];
        missed_words_[miss] = {texts_[misses_[miss]], WordCache::word_size(key), WordCache::is_fragment(key)};
    }
    fresh_.clear();
    resolve({missed_words_, missed}, fresh_, ranges_);
    std::fill_n(fresh_.room(WordCache::kInlineIds), WordCache::kInlineIds, 0);
    for (uint32_t miss = 0; miss < missed; ++miss) {
        values_[misses_[miss]] = point_at(&fresh_[ranges_[miss].begin], ranges_[miss].end - ranges_[miss].begin);
    }
    return extra_ids + fresh_.size();
}

void WordEncoder::write(size_t extra_ids, Output& out) {
    Token* to = out.ids.room((count_ + 1) * WordCache::kInlineIds + extra_ids + marks_.size());
    size_t index = 0;
    const auto write_until = [&](size_t stop) {
        for (; index < stop; ++index) {
            const Value& value = values_[index];
            const uint32_t count = value.inline_count();
            if (count == Value::kElsewhere) [[unlikely]] {
                to = std::copy_n(reinterpret_cast<const Token*>(value.place()), value.count(), to);
            } else {
                const FourIds ids = load<FourIds>(&value) & kNoToken;
                std::memcpy(to, &ids, sizeof ids);
                to += count;
            }
        }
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
