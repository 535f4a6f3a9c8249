#include "merge/rules.h"

#include <cmath>

#include "utf8.h"

namespace tokenmill {

namespace {

constexpr size_t kMergesAtOnce = 32;

// GPT-2 writes a byte as the Latin-1 character of that number if it is visible, and numbers the rest from U+0100.
constexpr auto kStandIns = [] {
    std::array<char32_t, 256> codes{};
    char32_t next = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
        const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        codes[byte] = visible ? byte : next++;
    }
    return codes;
}();

constexpr auto kBytesOfStandIns = [] {
    std::array<int16_t, 0x200> bytes{};
    bytes.fill(-1);
    for (int16_t byte = 0; byte < 256; ++byte) bytes[kStandIns[byte]] = byte;
    return bytes;
}();

// Appends the bytes that `printable` stands for. False if it has another character, so that no text can give it.
bool append_bytes(std::string_view printable, Buffer<char>& bytes) {
    char* to = bytes.room(printable.size());
    for (size_t at = 0; at < printable.size();) {
        const auto [code, size] = utf8::decode(printable, at);
        if (code >= kBytesOfStandIns.size() || kBytesOfStandIns[code] < 0) return false;
        *to++ = static_cast<char>(kBytesOfStandIns[code]);
        at += size;
    }
    bytes.end_at(to);
    return true;
}

}  // namespace

std::string printable_bytes(std::string_view bytes) {
    std::string printable;
    for (const char byte : bytes) utf8::append(printable, kStandIns[static_cast<uint8_t>(byte)]);
    return printable;
}

MergeRules::MergeRules(const Vocabulary& vocabulary, Alphabet alphabet)
    : alphabet(alphabet), symbols(vocabulary.size()) {
    Buffer<char> bytes;
    for (Token token = 0; token < vocabulary.size(); ++token) {
        std::string_view text = vocabulary.text(token);
        if (alphabet == Alphabet::Bytes) {
            bytes.clear();
            append_bytes(text, bytes);
            text = {bytes.data(), bytes.size()};
        }
        symbols.append(text);
    }
    symbols.index_appended();
}

std::unique_ptr<MergeRules> MergeRules::from_merges(const Vocabulary& vocabulary, std::string_view stored,
                                                    Alphabet alphabet, ColumnMerger::Kernel kernel) {
    auto self = std::make_unique<MergeRules>(vocabulary, alphabet);
    const auto merges = read_strings(stored);
    if (merges.size() >= kNoToken) throw Unsupported("it has more than 16 million merges");
    std::vector<Merge>& rules = self->merges_;
    rules.reserve(merges.size());
    for (size_t first = 0; first < merges.size(); first += kMergesAtOnce) {
        const size_t count = std::min(kMergesAtOnce, merges.size() - first);
        self->add_merges(vocabulary, std::span(merges).subspan(first, count), static_cast<uint32_t>(first));
    }
    self->add_alphabet();
    if (kernel && !rules.empty() && rules.size() < RuleIndex::kNone) {
        self->prune(kernel);
        if (!rules.empty()) self->index.emplace(rules);
    }
    self->finish();
    return self;
}

// Most of a start goes into finding these texts, so all are asked for before the first is needed.
void MergeRules::add_merges(const Vocabulary& vocabulary, std::span<const std::string_view> merges, uint32_t rank) {
    struct Part {
        std::string_view text;
        uint64_t hash;
    } parts[kMergesAtOnce][3];
    size_t size = 0;
    for (const std::string_view merge : merges) size += merge.size();
    Buffer<char> joined;
    char* to = joined.room(size);
    for (size_t i = 0; i < merges.size(); ++i) {
        const std::string_view merge = merges[i];
        const size_t space = merge.find(' ', 1);
        if (space == merge.npos || space + 1 == merge.size()) continue;
        const std::string_view left = merge.substr(0, space), right = merge.substr(space + 1);
        const std::string_view texts[] = {left, right, {to, merge.size() - 1}};
        to = std::ranges::copy(right, std::ranges::copy(left, to).out).out;
        for (size_t part = 0; part < 3; ++part) {
            parts[i][part] = {texts[part], hash_text(texts[part])};
            vocabulary.prefetch(parts[i][part].hash);
        }
    }
    Buffer<char> bytes;
    // kAbsent if no text can give it.
    const auto symbol_of = [&](const Part& part) {
        const Token token = vocabulary.find(part.text, part.hash);
        if (token != kNoToken && !symbols[token].empty()) return token;
        if (alphabet != Alphabet::Bytes) return intern(part.text);
        bytes.clear();
        return append_bytes(part.text, bytes) ? intern({bytes.data(), bytes.size()}) : StringTable::kAbsent;
    };
    for (size_t i = 0; i < merges.size(); ++i, ++rank) {
        if (parts[i][0].text.empty()) continue;
        const Symbol left = symbol_of(parts[i][0]), right = symbol_of(parts[i][1]);
        if (left == StringTable::kAbsent || right == StringTable::kAbsent) continue;
        merges_.push_back({left, right, Rule::make(rank, symbol_of(parts[i][2]))});
    }
}

std::unique_ptr<MergeRules> MergeRules::from_scores(const Vocabulary& vocabulary) {
    auto self = std::make_unique<MergeRules>(vocabulary, Alphabet::CharactersWithEscapedSpaces);
    std::vector<float> best_first = vocabulary.scores;
    if (std::any_of(best_first.begin(), best_first.end(), [](float score) { return std::isnan(score); })) {
        throw Unsupported("a token's score is not a number");
    }
    std::sort(best_first.begin(), best_first.end(), std::greater());
    const auto can_be_symbol = [&](std::string_view text) {
        return text.size() <= utf8::announced_size(text[0]) || vocabulary.find(text) != kNoToken;
    };
    std::vector<Merge>& rules = self->merges_;
    for (Token token = 0; token < vocabulary.size(); ++token) {
        const std::string_view text = vocabulary.text(token);
        // Equal scores get one rank, so that the leftmost pair wins, as in llama.cpp.
        const auto place =
            std::lower_bound(best_first.begin(), best_first.end(), vocabulary.scores[token], std::greater());
        const uint64_t rule = Rule::make(static_cast<uint32_t>(place - best_first.begin()), token);
        for (size_t at = utf8::announced_size(text[0]); at < text.size(); at += utf8::announced_size(text[at])) {
            const std::string_view left = text.substr(0, at), right = text.substr(at);
            if (can_be_symbol(left) && can_be_symbol(right)) {
                rules.push_back({self->intern(left), self->intern(right), rule});
            }
        }
    }
    self->add_alphabet();
    self->finish();
    return self;
}

Symbol MergeRules::intern(std::string_view text) {
    const Symbol found = symbols.find(text);
    return found != StringTable::kAbsent ? found : symbols.add(text);
}

Symbol MergeRules::spelled(char32_t code) const {
    std::string text;
    utf8::append(text, code);
    const Symbol found = symbols.find(text);
    return found != StringTable::kAbsent ? found : kLoneCharacter + code;
}

std::string MergeRules::text(Symbol symbol) const {
    if (symbol < kLoneCharacter) return std::string(symbols[symbol]);
    if (symbol >= kLoneByte) return std::string(1, static_cast<char>(symbol - kLoneByte));
    std::string character;
    utf8::append(character, symbol - kLoneCharacter);
    return character;
}

Symbol* MergeRules::spell(std::string_view text, Symbol* to) const {
    if (alphabet == Alphabet::Bytes) {
        for (const char byte : text) *to++ = of_byte[static_cast<uint8_t>(byte)];
        return to;
    }
    for (size_t at = 0; at < text.size();) {
        const auto [code, size] = utf8::decode_valid(text.data() + at);
        *to++ = of_character(code);
        at += size;
    }
    return to;
}

void MergeRules::add_alphabet() {
    if (alphabet == Alphabet::Bytes) {
        for (int byte = 0; byte < 256; ++byte) of_byte[byte] = intern(std::string(1, static_cast<char>(byte)));
        return;
    }
    for (char32_t code = 0; code < 0x10000; ++code) characters_.push_back(spelled(code));
    if (alphabet == Alphabet::CharactersWithEscapedSpaces) characters_[' '] = characters_[0x2581];
}

// Many vocabularies list every way to cut a token in two. But wherever a token forms, nothing has crossed its edges, so
// its text has merged just as it would alone. Only the last of those merges ever makes it, and the others can go.
void MergeRules::prune(ColumnMerger::Kernel kernel) {
    constexpr uint32_t kAny = UINT32_MAX, kNone = UINT32_MAX - 1, kAtOnce = 1024;
    const RuleIndex all(merges_);
    const auto merger = std::make_unique<ColumnMerger>(kernel);
    std::vector<uint32_t> makers(symbols.size(), kAny);
    is_reached.resize(symbols.size());
    for (Symbol first = 0; first < symbols.size(); first += kAtOnce) {
        merger->clear();
        for (Symbol symbol = first; symbol < std::min(first + kAtOnce, symbols.size()); ++symbol) {
            const std::string_view text = symbols[symbol];
            if (text.empty() || (alphabet != Alphabet::Bytes && !utf8::is_valid(text))) continue;
            Symbol* const start = merger->room(text.size());
            const auto count = static_cast<size_t>(spell(text, start) - start);
            if (count <= Columns::kRows) merger->add(static_cast<uint32_t>(count), symbol);
        }
        merger->run(all, [&](const ColumnMerger::Result& merged) {
            if (merged.failed()) return;
            const bool reached = merged.count == 1 && merged[0] == merged.owner;
            is_reached[merged.owner] = reached;
            makers[merged.owner] = reached ? merged.last_merge : kNone;
        });
    }
    size_t kept = 0;
    for (uint32_t number = 0; number < merges_.size(); ++number) {
        const uint32_t maker = makers[Rule::result(merges_[number].rule)];
        merges_[kept] = merges_[number];
        kept += (maker == kAny) | (maker == number);
    }
    merges_.resize(kept);
    merges_.shrink_to_fit();
}

void MergeRules::finish() {
    pairs = PairTable(merges_.size());
    const auto key = [&](size_t i) { return PairTable::key(merges_[i].left, merges_[i].right); };
    for (size_t i = 0; i < merges_.size(); ++i) {
        __builtin_prefetch(pairs.home(key(std::min(i + 16, merges_.size() - 1))));
        pairs.insert(key(i), merges_[i].rule);
    }
    const bool escaped = alphabet == Alphabet::CharactersWithEscapedSpaces;
    for (Symbol symbol = 0; symbol < symbols.size(); ++symbol) {
        escaped ? junctions.add_token_with_escaped_spaces(symbols[symbol]) : junctions.add_token(symbols[symbol]);
    }
    if (alphabet == Alphabet::Bytes) {
        for (uint32_t pair = 0; pair < 1 << 16; ++pair)
            byte_pairs[pair] = pairs.find(of_byte[pair & 0xFF], of_byte[pair >> 8]);
        head_start.emplace(merges_, symbols, pairs, of_byte);
    }
    if (!index) merges_ = std::vector<Merge>();
}

}  // namespace tokenmill
