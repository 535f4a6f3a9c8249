#include "word_encoder.h"

namespace tokenmill {

namespace {

using Key = WordCache::Key;

// Staged text is dropped once there is this much, so that it stays in the processor's cache.
constexpr size_t kStagedBytes = 128 << 10;
// The same goes for the draft of one long text.
constexpr size_t kDraftIds = 32 << 10;

}  // namespace

void WordEncoder::add_token(Token token, Output&) { open_->marks.push_back({open_->count, token}); }

void WordEncoder::end_document(Output&) { open_->marks.push_back({open_->count, kDocumentEnd}); }

void WordEncoder::reset() {
    for (MarkedRound& round : rounds_) {
        round.count = round.doubt_count = 0;
        round.marks.reset();
    }
    staged_.reset();
    cuts_.reset();
    draft_.reset();
    draft_ends_.reset();
    gaps_.reset(cache_);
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

void WordEncoder::add_words(std::string_view staged, Buffer<uint32_t>& edges, Output& out) {
    if (staged.empty()) return;
    // Keys may be made for words past the last, so these too must lie in the text.
    std::fill_n(edges.room(Round::kOverrun), Round::kOverrun, 0);
    for (const uint32_t *edge = edges.begin(), *const last = edges.end() - 1; edge < last;) {
        Round& round = *open_;
        const size_t most = std::min(static_cast<size_t>(last - edge), Round::kWords - round.count);
        const size_t taken = kernels_.make_keys(staged.data(), edge, most, round.keys + round.count);
        round.count += taken;
        edge += taken;
        if (taken < most) {
            add_long_word({staged.data() + edge[0], edge[1] - edge[0], false}, out);
            ++edge;
        } else if (round.count == Round::kWords) {
            end_full_round(out);
        }
    }
}

inline void WordEncoder::add_key(const Key& key, const char* text, Output& out) {
    MarkedRound& round = *open_;
    round.keys[round.count] = key;
    round.texts[round.count] = text;
    if (++round.count == Round::kWords) end_full_round(out);
}

void WordEncoder::add_long_word(Word word, Output& out) {
    if (!junctions_ || !Junctions::worth_cutting(word.view())) {
        return add_key(WordCache::long_key(word.view(), false), word.text, out);
    }
    cuts_.clear();
    junctions_->cut(word.view(), cuts_);
    uint32_t begin = 0;
    for (const uint32_t end : cuts_) {
        const Word part{word.text + begin, end - begin, cuts_.size() > 1};
        const bool is_short = part.size <= WordCache::kShortWord;
        add_key(is_short ? WordCache::short_key(part.text, part.size, true)
                         : WordCache::long_key(part.view(), part.fragment),
                part.text, out);
        begin = end;
    }
}

void WordEncoder::end_full_round(Output& out) {
    end_round();
    // The next flush may find two more rounds of gaps.
    if (gaps_.size() + 2 * Round::kWords > Gaps::kMost || draft_.size() > kDraftIds) flush(out);
}

void WordEncoder::end_round() {
    kernels_.check_front(cache_.front(), *open_);
    check_log(*checked_, *open_);
    if (checked_->count || checked_->marks.size()) write_draft(*checked_);
    find_candidates(*open_);
    std::swap(open_, checked_);
}

void WordEncoder::flush(Output& out) {
    end_round();
    check_log(*checked_, *open_);
    write_draft(*checked_);
    // Short calls then keep to one round's memory.
    std::swap(open_, checked_);
    copy_draft(out);
    // Last, since an insertion may overwrite ids that were read from the cache.
    gaps_.remember(cache_);
}

// Gives each doubted word its right value, or a gap. Meanwhile it prefetches the next round's part of the index.
void WordEncoder::check_log(MarkedRound& round, MarkedRound& next) {
    const size_t count = std::exchange(round.doubt_count, 0), next_count = next.doubt_count;
    const auto prefetch = [&](size_t doubt) {
        cache_.prefetch(next.hashes[doubt] = WordCache::hash(next.keys[next.doubts[doubt]]));
    };
    uint32_t lates[Round::kWords], *last = lates;
    for (uint32_t doubt = 0; doubt < count; ++doubt) {
        if (doubt < next_count) prefetch(doubt);
        const size_t index = round.doubts[doubt];
        const bool is_right =
            cache_.take(*round.candidates[doubt], round.keys[index], round.places[index], round.values[index]);
        *last = doubt;
        last += !is_right;
    }
    for (size_t doubt = count; doubt < next_count; ++doubt) prefetch(doubt);
    for (const uint32_t doubt : std::span(lates, last)) {
        const size_t index = round.doubts[doubt];
        round.values[index] =
            gaps_.add(cache_, round.keys[index], round.hashes[doubt], round.places[index], round.texts[index]);
    }
}

void WordEncoder::find_candidates(MarkedRound& round) {
    for (size_t doubt = 0; doubt < round.doubt_count; ++doubt) {
        __builtin_prefetch(round.candidates[doubt] = &cache_.candidate(round.hashes[doubt]));
    }
}

void WordEncoder::write_draft(MarkedRound& round) {
    Token* to = draft_.room((round.count + Round::kOverrun) * WordCache::kInlineIds + round.marks.size());
    size_t index = 0;
    const auto write_until = [&](size_t stop) {
        if (index < stop) to = kernels_.write_values(round.values + index, stop - index, to);
        index = stop;
    };
    for (const Mark& mark : round.marks) {
        write_until(mark.index);
        if (mark.token == kDocumentEnd) {
            draft_ends_.push_back(static_cast<size_t>(to - draft_.data()));
        } else {
            *to++ = mark.token;
        }
    }
    write_until(round.count);
    draft_.end_at(to);
    round.count = 0;
    round.marks.clear();
}

void WordEncoder::copy_draft(Output& out) {
    const Filling* const fillings = gaps_.fill(cache_, *this);
    size_t copied = 0;
    const auto copy_until = [&](size_t stop) {
        if (copied < stop) kernels_.fill_gaps({draft_.data() + copied, stop - copied}, fillings, out.ids);
        copied = stop;
    };
    for (const size_t end : draft_ends_) {
        copy_until(end);
        out.ends.push_back(out.ids.size());
    }
    copy_until(draft_.size());
    draft_.clear();
    draft_ends_.clear();
}

}  // namespace tokenmill
