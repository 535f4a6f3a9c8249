#include "word_encoder.h"

namespace tokenmill {

namespace {

using Key = WordCache::Key;
using Entry = WordCache::Entry;
using Value = WordCache::Value;
using FourIds [[gnu::vector_size(16)]] = uint32_t;

FourIds ids_of(const Value& value) { return load<FourIds>(&value) & kNoToken; }

// Staged text is dropped once there is this much, so that it stays in the processor's cache.
constexpr size_t kStagedBytes = 64 << 10;

// As many words as a mask has bits. Their entries stay in the first-level cache between the two loops below.
constexpr size_t kRun = 64;

// Makes each word's key and prefetches its front entry. Stops at a long word, and returns how many it took.
// Neither loop is inlined, so that each has all registers to itself.
[[gnu::noinline]] size_t make_keys(const char* text, size_t begin, std::span<const uint32_t> ends, const Entry* front,
                                   Key* keys, const Entry** entries) {
    size_t taken = 0;
#pragma GCC unroll 4
    for (; taken < ends.size(); ++taken) {
        const size_t end = ends[taken], size = end - begin;
        if (size > WordCache::kShortWord) [[unlikely]]
            break;
        keys[taken] = WordCache::short_key(text + begin, size, false);
        begin = end;
    }
    // A loop of its own: reading the halves of a vector just stored would wait for the store.
#pragma GCC unroll 4
    for (size_t i = 0; i < taken; ++i) __builtin_prefetch(entries[i] = front + WordCache::front_index(keys[i]));
    return taken;
}

// Takes each entry's value, right or wrong. Returns a bit for each that is wrong; the last word has the lowest.
[[gnu::noinline]] uint64_t take_values(const Key* keys, const Entry* const* entries, size_t count, Value* values) {
    uint64_t right = 0;
#pragma GCC unroll 4
    for (size_t index = 0; index < count; ++index) {
        const Entry& entry = *entries[index];
        right = 2 * right + WordCache::holds(entry, keys[index]);
        values[index] = entry.value;
    }
    return count ? ~right & UINT64_MAX >> (64 - count) : 0;
}

}  // namespace

void WordEncoder::add_token(Token token, Output&) { marks_.push_back({count_, token}); }

void WordEncoder::end_document(Output&) { marks_.push_back({count_, kDocumentEnd}); }

void WordEncoder::reset() {
    count_ = doubted_ = 0;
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

inline void WordEncoder::add_doubt(const Key& key, size_t index, Word word) {
    WordCache::Bucket* bucket = cache_.bucket(key);
    __builtin_prefetch(bucket);
    doubts_[doubted_++] = {key, bucket, values_ + index, word};
}

void WordEncoder::add_words(std::string_view staged, std::span<const uint32_t> ends, Output& out) {
    const char* const text = staged.data();
    Key keys[kRun];
    const Entry* entries[kRun];
    for (size_t next = 0; next < ends.size();) {
        if (count_ + kRun > kGroup) flush(out);
        const auto word = [&](size_t index) {
            const uint32_t begin = index ? ends[index - 1] : 0;
            return Word{text + begin, ends[index] - begin, false};
        };
        const size_t most = std::min(ends.size() - next, kRun);
        const size_t taken =
            make_keys(text, next ? ends[next - 1] : 0, {&ends[next], most}, cache_.front(), keys, entries);
        for (uint64_t wrong = take_values(keys, entries, taken, values_ + count_); wrong; wrong &= wrong - 1) {
            const size_t index = taken - 1 - static_cast<size_t>(__builtin_ctzll(wrong));
            add_doubt(keys[index], count_ + index, word(next + index));
        }
        count_ += taken;
        next += taken;
        if (taken < most) add_long_word(word(next++), out);
    }
}

void WordEncoder::add_long_word(Word word, Output& out) {
    if (!junctions_ || !Junctions::worth_cutting(word.view())) {
        return add_doubt(WordCache::long_key(word.view(), false), count_++, word);
    }
    cuts_.clear();
    junctions_->cut(word.view(), cuts_);
    uint32_t begin = 0;
    for (const uint32_t end : cuts_) {
        if (count_ == kGroup) flush(out);
        const Word part{word.text + begin, end - begin, cuts_.size() > 1};
        const bool is_short = part.size <= WordCache::kShortWord;
        add_doubt(is_short ? WordCache::short_key(part.text, part.size, true)
                           : WordCache::long_key(part.view(), part.fragment),
                  count_++, part);
        begin = end;
    }
}

void WordEncoder::flush(Output& out) {
    write(settle(), out);
    // Last, since an insertion may overwrite ids that `write` reads from the cache.
    for (size_t miss = 0; miss < missed_; ++miss) {
        const Doubt& doubt = *misses_[miss];
        const Span range = ranges_[miss];
        cache_.insert(*doubt.bucket, doubt.key, doubt.word.text, doubt.word.size, &fresh_[range.begin],
                      range.end - range.begin);
    }
    count_ = doubted_ = 0;
    marks_.clear();
}

// Gives the doubted words their right values. Returns how many ids lie outside the values.
size_t WordEncoder::settle() {
    const auto point_at = [](const Token* ids, uint32_t count) {
        return count <= WordCache::kInlineIds ? Value::inline_ids(ids, count)
                                              : Value::elsewhere(reinterpret_cast<uintptr_t>(ids), count);
    };
    size_t missed = 0, in_ring = 0;
    for (size_t i = 0, doubted = doubted_; i < doubted; ++i) {
        const Doubt& doubt = doubts_[i];
        if (!cache_.find(*doubt.bucket, doubt.key, *doubt.value)) {
            misses_[missed++] = &doubt;
        } else if (doubt.value->inline_count() == Value::kElsewhere) {
            in_ring_[in_ring++] = &doubt;
        }
    }
    size_t extra_ids = 0;
    for (const Doubt* doubt : std::span(in_ring_, in_ring)) {
        Value& value = *doubt->value;
        if (const Token* ids = cache_.recall(value, doubt->word.text, doubt->word.size)) {
            extra_ids += value.count();
            value = point_at(ids, value.count());
        } else {
            misses_[missed++] = doubt;
        }
    }
    missed_ = missed;
    if (!missed) return extra_ids;

    for (size_t miss = 0; miss < missed; ++miss) missed_words_[miss] = misses_[miss]->word;
    fresh_.clear();
    resolve({missed_words_, missed}, fresh_, ranges_);
    std::fill_n(fresh_.room(WordCache::kInlineIds), WordCache::kInlineIds, 0);
    for (size_t miss = 0; miss < missed; ++miss) {
        *misses_[miss]->value = point_at(&fresh_[ranges_[miss].begin], ranges_[miss].end - ranges_[miss].begin);
    }
    return extra_ids + fresh_.size();
}

void WordEncoder::write(size_t extra_ids, Output& out) {
    Token* to = out.ids.room((count_ + 1) * WordCache::kInlineIds + extra_ids + marks_.size());
    size_t index = 0;
    const auto write_until = [&](size_t stop) {
        while (index < stop) {
            // Four at a time share one test.
            for (; index + 4 <= stop; index += 4) {
                const Value* four = values_ + index;
                const uint32_t counts[] = {four[0].inline_count(), four[1].inline_count(), four[2].inline_count(),
                                           four[3].inline_count()};
                if ((counts[0] | counts[1] | counts[2] | counts[3]) == Value::kElsewhere) [[unlikely]]
                    break;
                const FourIds ids[] = {ids_of(four[0]), ids_of(four[1]), ids_of(four[2]), ids_of(four[3])};
                for (int i = 0; i < 4; to += counts[i++]) std::memcpy(to, &ids[i], sizeof(FourIds));
            }
            if (index == stop) return;
            const Value& value = values_[index++];
            const uint32_t count = value.inline_count();
            if (count == Value::kElsewhere) [[unlikely]] {
                to = std::copy_n(reinterpret_cast<const Token*>(value.place()), value.count(), to);
            } else {
                const FourIds ids = ids_of(value);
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
