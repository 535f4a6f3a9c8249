#include "merge/merger.h"

#include "merge/long_word.h"
#include "utf8.h"

namespace tokenmill {

namespace {

constexpr size_t kFilterCells = 1 << 14;

uint64_t filter_bits(uint64_t hash) { return uint64_t{1} << (hash >> 58) | uint64_t{1} << (hash >> 52 & 63); }

uint32_t end_of(const Buffer<Token>& ids) { return static_cast<uint32_t>(ids.size()); }

}  // namespace

WholeWords::WholeWords(const Vocabulary& vocabulary, const MergeRules& rules, Which which)
    : which(which), filter(kFilterCells) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
        const uint64_t hash = hash_text(rules.symbols[token]);
        filter[hash % kFilterCells] |= filter_bits(hash);
    }
}

Merger::Merger(const Vocabulary& vocabulary, const MergeRules& rules, const Kernels& kernels, const WholeWords* whole,
               Fallback fallback)
    : vocabulary_(vocabulary),
      rules_(rules),
      kernels_(kernels),
      whole_(whole),
      fallback_(fallback),
      byte_level_(rules.alphabet == MergeRules::Alphabet::Bytes) {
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
    if (whole_) find_whole(words);
    for (uint32_t i = 0; i < words.size(); ++i) {
        const Word& word = words[i];
        const uint32_t begin = end_of(ids);
        if (whole_ && wholes_[i] < vocabulary_.size()) {
            ids.push_back(wholes_[i]);
            ranges[i] = {begin, begin + 1};
            continue;
        }
        if (byte_level_ && word.size <= 64 && !HeadStart::pays(word.view())) {
            word.size <= 16 ? add_bytes(narrow_, word, i, ids, ranges) : add_bytes(wide_, word, i, ids, ranges);
            continue;
        }
        Symbol* const lane = narrow_.symbols + narrow_.used * 16;
        const uint32_t count = word.size <= narrow_.kLongestWord ? write_symbols(word.view(), lane) : word.size;
        if (count <= 16) {
            add_written(narrow_, count, i, ids, ranges);
        } else if (count <= 64) {
            std::copy_n(lane, count, wide_.symbols + wide_.used * 64);
            add_written(wide_, count, i, ids, ranges);
        } else {
            ids.truncate(begin + write_symbols(word.view(), ids.room(word.size + 2)));
            merge_long_word(rules_.pairs, ids, begin);
            replace_non_tokens(ids, begin);
            ranges[i] = {begin, end_of(ids)};
        }
    }
    run(narrow_, ids, ranges);
    run(wide_, ids, ranges);
}

void Merger::find_whole(std::span<const Word> words) {
    const uint64_t* const filter = whole_->filter.data();
    candidates_.resize(words.size());
    wholes_.assign(words.size(), StringTable::kAbsent);
    for (uint32_t i = 0; i < words.size(); ++i) {
        candidates_[i] = {i, hash_text(words[i].view())};
        __builtin_prefetch(&filter[candidates_[i].second % kFilterCells]);
    }
    size_t count = 0;
    for (uint32_t i = 0; i < words.size(); ++i) {
        const uint64_t hash = candidates_[i].second;
        const bool allowed = whole_->which == WholeWords::Which::All ? !words[i].fragment : words[i].text[0] == '\n';
        candidates_[count] = {i, hash};
        count += allowed & !(filter_bits(hash) & ~filter[hash % kFilterCells]);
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
    Symbol* to = first;
    if (rules_.head_start) {
        to = rules_.head_start->write_symbols(text, to);
    } else if (byte_level_) {
        for (const char byte : text) *to++ = rules_.of_byte[static_cast<uint8_t>(byte)];
    } else {
        for (size_t at = 0; at < text.size();) {
            const auto [code, size] = utf8::decode_valid(text.data() + at);
            *to++ = rules_.of_character(code);
            at += size;
        }
    }
    return static_cast<uint32_t>(to - first);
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
