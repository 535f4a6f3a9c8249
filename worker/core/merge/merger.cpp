#include "merge/merger.h"

#include "merge/long_word.h"
#include "utf8.h"

namespace tokenmill {

namespace {

// Powers of two.
constexpr size_t kFilterCells = 1 << 14, kUnreachedFilterCells = 1 << 11;
// Fewer words would leave most of each vector empty.
constexpr size_t kWordsForColumns = 12;

uint64_t filter_bits(uint64_t hash) { return uint64_t{1} << (hash >> 58) | uint64_t{1} << (hash >> 52 & 63); }

uint32_t end_of(const Buffer<Token>& ids) { return static_cast<uint32_t>(ids.size()); }

}  // namespace

WholeWords::WholeWords(const Vocabulary& vocabulary, const MergeRules& rules, Which which)
    : which(which), filter(kFilterCells), unreached_filter(kUnreachedFilterCells) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
        const uint64_t hash = hash_text(rules.symbols[token]);
        filter[hash % kFilterCells] |= filter_bits(hash);
        if (rules.index && !rules.is_reached[token])
            unreached_filter[hash % kUnreachedFilterCells] |= filter_bits(hash);
    }
}

Merger::Merger(const Vocabulary& vocabulary, const MergeRules& rules, const Kernels& kernels, const WholeWords* whole,
               Fallback fallback)
    : vocabulary_(vocabulary),
      rules_(rules),
      kernels_(kernels),
      whole_(whole),
      fallback_(fallback),
      byte_level_(rules.alphabet == MergeRules::Alphabet::Bytes),
      columns_(kernels.merge_columns) {
    for (int byte = 0; byte < 256; ++byte) {
        constexpr char digits[] = "0123456789ABCDEF";
        const Token spelled = vocabulary.find(std::string{'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'});
        const Token bare = vocabulary.find(std::string(1, static_cast<char>(byte)));
        const bool use_bare =
            fallback == Fallback::PrintableBytes || (fallback == Fallback::ByteTokensOrFail && spelled == kNoToken);
        byte_tokens_[byte] = use_bare ? bare : spelled;
    }
}

bool Merger::can_fail() const {
    if (fallback_ == Fallback::Unknown) return vocabulary_.unknown == kNoToken;
    return fallback_ == Fallback::ByteTokensOrFail && std::count(byte_tokens_.begin(), byte_tokens_.end(), kNoToken);
}

void Merger::merge(std::span<const Word> words, Buffer<Token>& ids, Span* ranges) {
    narrow_.used = wide_.used = narrow_.unruled_count = wide_.unruled_count = 0;
    if (rules_.index && words.size() >= kWordsForColumns) {
        merge_in_columns(words, ids, ranges);
    } else {
        if (whole_) find_whole(words, whole_->filter);
        for (uint32_t i = 0; i < words.size(); ++i) {
            if (!take_whole(i, ids, ranges)) add_to_lanes(words[i], i, ids, ranges);
        }
    }
    run(narrow_, ids, ranges);
    run(wide_, ids, ranges);
}

inline bool Merger::take_whole(uint32_t owner, Buffer<Token>& ids, Span* ranges) const {
    if (!whole_ || wholes_[owner] >= vocabulary_.size()) return false;
    ids.push_back(wholes_[owner]);
    ranges[owner] = {end_of(ids) - 1, end_of(ids)};
    return true;
}

void Merger::merge_in_columns(std::span<const Word> words, Buffer<Token>& ids, Span* ranges) {
    constexpr uint32_t kRows = Columns::kRows;
    if (whole_) find_whole(words, whole_->unreached_filter);
    columns_.clear();
    for (uint32_t i = 0; i < words.size(); ++i) {
        const Word& word = words[i];
        if (take_whole(i, ids, ranges)) continue;
        uint32_t count = word.size;
        if (byte_level_ && !HeadStart::pays(word.view())) {
            // A fixed number of bytes, since the end of a loop over the word's own would be a surprise.
            Symbol* const to = columns_.room(kRows);
            const auto* const bytes = reinterpret_cast<const uint8_t*>(word.text);
            const Symbol* const of_byte = rules_.of_byte.data();
#pragma GCC unroll 16
            for (uint32_t at = 0; at < kRows; ++at) to[at] = of_byte[bytes[at]];
        } else if (word.size <= 4 * kRows) {
            count = write_symbols(word.view(), columns_.room(word.size));
        }
        count <= kRows ? columns_.add(count, i) : add_to_lanes(word, i, ids, ranges);
    }
    const Symbol tokens = vocabulary_.size();
    columns_.run(*rules_.index, [&](const ColumnMerger::Result& merged) {
        if (merged.failed()) [[unlikely]]
            return add_to_lanes(words[merged.owner], merged.owner, ids, ranges);
        const uint32_t begin = end_of(ids);
        Token* const to = ids.room(kRows);
        // Symbols past the count were the word's or a neighbour's, so they too are nearly always tokens.
        Symbol largest = 0;
        for (uint32_t row = 0; row < merged.count; row += 4) {
            for (uint32_t i = row; i < row + 4; ++i) largest = std::max(largest, to[i] = merged[i]);
        }
        ids.end_at(to + merged.count);
        if (largest >= tokens) replace_non_tokens(ids, begin);
        ranges[merged.owner] = {begin, end_of(ids)};
    });
}

void Merger::add_to_lanes(const Word& word, uint32_t owner, Buffer<Token>& ids, Span* ranges) {
    if (byte_level_ && word.size <= 64 && !HeadStart::pays(word.view())) {
        return word.size <= 16 ? add_bytes(narrow_, word, owner, ids, ranges)
                               : add_bytes(wide_, word, owner, ids, ranges);
    }
    Symbol* const lane = narrow_.symbols + narrow_.used * 16;
    const uint32_t count = word.size <= narrow_.kLongestWord ? write_symbols(word.view(), lane) : word.size;
    if (count <= 16) {
        add_written(narrow_, count, owner, ids, ranges);
    } else if (count <= 64) {
        std::copy_n(lane, count, wide_.symbols + wide_.used * 64);
        add_written(wide_, count, owner, ids, ranges);
    } else {
        const uint32_t begin = end_of(ids);
        ids.truncate(begin + write_symbols(word.view(), ids.room(word.size + 2)));
        merge_long_word(rules_.pairs, ids, begin);
        replace_non_tokens(ids, begin);
        ranges[owner] = {begin, end_of(ids)};
    }
}

void Merger::find_whole(std::span<const Word> words, std::span<const uint64_t> filter) {
    const auto cell = [&](uint64_t hash) { return &filter[hash & (filter.size() - 1)]; };
    candidates_.resize(words.size());
    wholes_.assign(words.size(), StringTable::kAbsent);
    for (uint32_t i = 0; i < words.size(); ++i) {
        candidates_[i] = {i, hash_text(words[i].view())};
        __builtin_prefetch(cell(candidates_[i].second));
    }
    size_t count = 0;
    for (uint32_t i = 0; i < words.size(); ++i) {
        const uint64_t hash = candidates_[i].second;
        const bool allowed = whole_->which == WholeWords::Which::All ? !words[i].fragment : words[i].text[0] == '\n';
        candidates_[count] = {i, hash};
        count += allowed & !(filter_bits(hash) & ~*cell(hash));
    }
    const auto candidates = std::span(candidates_).first(count);
    for (const auto& [i, hash] : candidates) rules_.symbols.prefetch(hash);
    for (const auto& [i, hash] : candidates) wholes_[i] = rules_.symbols.find(words[i].view(), hash);
}

void Merger::merge_invalid(std::string_view text, Buffer<Token>& ids) {
    const size_t begin = ids.size();
    for (size_t at = 0; at < text.size(); at += utf8::announced_size(text[at])) {
        const std::string_view character = text.substr(at, utf8::announced_size(text[at]));
        if (const Symbol found = rules_.symbols.find(character); found != StringTable::kAbsent) {
            ids.push_back(found);
        } else {
            for (const char byte : character) ids.push_back(kLoneByte + static_cast<uint8_t>(byte));
        }
    }
    merge_long_word(rules_.pairs, ids, begin);
    replace_non_tokens(ids, begin);
}

template <uint32_t kWidth>
void Merger::add_bytes(Lanes<kWidth>& lanes, const Word& word, uint32_t owner, Buffer<Token>& ids, Span* ranges) {
    const size_t base = lanes.used * kWidth;
    const uint32_t count = word.size;
    std::fill_n(lanes.orders + base, kWidth, UINT32_MAX);
    for (uint32_t at = 0; at + 1 < count; ++at) {
        lanes.symbols[base + at] = rules_.of_byte[static_cast<uint8_t>(word.text[at])];
        lanes.set_rule(base + at, rules_.byte_pairs[load<uint16_t>(word.text + at)]);
    }
    lanes.symbols[base + count - 1] = rules_.of_byte[static_cast<uint8_t>(word.text[count - 1])];
    occupy(lanes, count, owner, ids, ranges);
}

// The next lane has the word's symbols already.
template <uint32_t kWidth>
void Merger::add_written(Lanes<kWidth>& lanes, uint32_t count, uint32_t owner, Buffer<Token>& ids, Span* ranges) {
    std::fill_n(lanes.orders + lanes.used * kWidth, kWidth, UINT32_MAX);
    lanes.unruled[lanes.unruled_count++] = lanes.used;
    occupy(lanes, count, owner, ids, ranges);
}

template <uint32_t kWidth>
void Merger::occupy(Lanes<kWidth>& lanes, uint32_t count, uint32_t owner, Buffer<Token>& ids, Span* ranges) {
    lanes.alive[lanes.used] = UINT64_MAX >> (64 - count);
    lanes.owners[lanes.used] = owner;
    if (++lanes.used == lanes.kCount) run(lanes, ids, ranges);
}

template <uint32_t kWidth>
void Merger::run(Lanes<kWidth>& lanes, Buffer<Token>& ids, Span* ranges) {
    if (!lanes.used) return;
    if constexpr (kWidth == 16) {
        kernels_.merge_narrow(rules_.pairs, lanes);
    } else {
        kernels_.merge_wide(rules_.pairs, lanes);
    }
    const Symbol tokens = vocabulary_.size();
    for (uint32_t lane = 0; lane < lanes.used; ++lane) {
        const uint32_t begin = end_of(ids);
        Token* to = ids.room(kWidth);
        Symbol largest = 0;
        for (uint64_t alive = lanes.alive[lane]; alive; alive &= alive - 1) {
            largest = std::max(largest, *to++ = lanes.symbols[lane * kWidth + __builtin_ctzll(alive)]);
        }
        ids.end_at(to);
        if (largest >= tokens) replace_non_tokens(ids, begin);
        ranges[lanes.owners[lane]] = {begin, end_of(ids)};
    }
    lanes.used = 0;
}

uint32_t Merger::write_symbols(std::string_view text, Symbol* const first) const {
    const Symbol* const end =
        rules_.head_start ? rules_.head_start->write_symbols(text, first) : rules_.spell(text, first);
    return static_cast<uint32_t>(end - first);
}

void Merger::replace_non_tokens(Buffer<Token>& ids, size_t begin) {
    const auto is_token = [&](Symbol symbol) { return symbol < vocabulary_.size(); };
    Token* first = std::find_if_not(ids.begin() + begin, ids.end(), is_token);
    const std::vector<Symbol> rest(first, ids.end());
    ids.end_at(first);
    for (const Symbol symbol : rest) {
        if (is_token(symbol) || fallback_ == Fallback::Unknown) {
            ids.push_back(is_token(symbol) ? symbol : vocabulary_.unknown);
            continue;
        }
        for (const char byte : byte_level_ ? printable_bytes(rules_.text(symbol)) : rules_.text(symbol)) {
            if (byte_token(byte) != kNoToken || fallback_ == Fallback::ByteTokensOrFail)
                ids.push_back(byte_token(byte));
        }
    }
}

}  // namespace tokenmill
