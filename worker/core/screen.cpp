#include "screen.h"

#include <algorithm>
#include <stdexcept>

#include "memory.h"
#include "utf8.h"

namespace tokenmill {

namespace {

constexpr uint8_t kEveryMark = 0xFF;
constexpr size_t kBlock = 64;
constexpr uint64_t kTopBits = 0x8080808080808080;
// A product with this has the eight top bits side by side in its highest byte.
constexpr uint64_t kGatherTopBits = 0x0002040810204081;

// Without branches, so that a loop over a block is vectorized.
uint8_t is_control(uint8_t byte) {
    return ((byte < ' ') | (byte == 0x7F)) & (byte != '\n') & (byte != '\t') & (byte != '\r');
}

uint8_t marks_of_controls(const char* block, std::string_view marks) {
    uint8_t any = 0, found = 0;
    for (size_t at = 0; at < kBlock; ++at) any |= is_control(block[at]);
    for (size_t at = 0; any && at < kBlock; ++at) found |= is_control(block[at]) ? marks[block[at]] : 0;
    return found;
}

bool is_ascii(const char* block) {
    uint64_t all = 0;
    for (size_t at = 0; at < kBlock; at += 8) all |= load<uint64_t>(block + at);
    return !(all & kTopBits);
}

struct Marks {
    std::string_view marks, orders;

    uint8_t mark(char32_t point) const { return marks[std::min<size_t>(point, marks.size() - 1)]; }
    uint8_t order(char32_t point) const { return point < orders.size() ? orders[point] : 0; }
};

// The mark of the character at `at`, once the one before it has had its say.
uint8_t mark_in_place(std::string_view text, size_t at, const Marks& tables) {
    const char32_t point = utf8::decode_valid(&text[at]).code;
    const uint8_t mark = tables.mark(point), plain = mark & ~(kOrdered | kJoins);
    if (tables.orders.empty()) return mark;
    if (!at) return plain;
    while (utf8::is_continuation(text[--at])) {
    }
    const uint8_t own = tables.order(point), before = tables.order(utf8::decode_valid(&text[at]).code);
    // A starter joins only its neighbour, but a combining mark may reach across others.
    const bool is_starter = !own || own == kTakesMark;
    const bool joins = mark & kJoins && (is_starter ? before == kTakesMark : before != 0);
    const bool moves = mark & kOrdered && before != kTakesMark && before > own;
    return plain | (joins || moves ? kChanges : 0);
}

// Where in the block marked characters beyond ASCII start. They are valid UTF-8.
uint64_t marked_others(const char* block, const Marks& tables) {
    uint64_t starts = 0, marked = 0;
    for (size_t at = 0; at < kBlock; at += 8) {
        const auto eight = load<uint64_t>(block + at);
        starts |= (eight & eight << 1 & kTopBits) * kGatherTopBits >> 56 << at;
    }
    for (; starts; starts &= starts - 1) {
        const char32_t point = utf8::decode_wide(block + __builtin_ctzll(starts));
        marked |= starts & -starts & -uint64_t{tables.mark(point) != 0};
    }
    return marked;
}

// `text` is valid UTF-8.
uint8_t marks_of(std::string_view text, const Marks& tables, bool marks_ascii) {
    uint8_t found = 0;
    // A block's last character may reach three bytes past it.
    char copy[kBlock + 3];
    for (size_t at = 0; at < text.size(); at += kBlock) {
        const char* block = &text[at];
        if (text.size() - at < sizeof copy) {
            std::memset(copy, ' ', sizeof copy);
            text.copy(copy, sizeof copy, at);
            block = copy;
        }
        if (marks_ascii) found |= marks_of_controls(block, tables.marks);
        if (is_ascii(block)) continue;
        for (uint64_t marked = marked_others(block, tables); marked; marked &= marked - 1) {
            found |= mark_in_place(text, at + __builtin_ctzll(marked), tables);
        }
    }
    return found;
}

bool has_marks(std::string_view marks) { return marks.find_first_not_of('\0') != marks.npos; }

bool marks_ascii(std::string_view marks) {
    if (marks.size() < 0x80) throw std::invalid_argument("the marks must cover ASCII");
    return has_marks(marks.substr(0, 0x80));
}

std::vector<Specials::Spelling> doubted_spellings(const ScreenSource& source) {
    std::vector<Specials::Spelling> spellings;
    for (const std::string& text : source.with_controls) spellings.push_back({text, 0, kControl});
    for (const std::string& text : source.always) spellings.push_back({text, 0, kUserDefined});
    for (const Specials::Spelling& spelling : spellings) {
        if (spelling.text.empty()) throw std::invalid_argument("a spelling is empty");
    }
    return spellings;
}

}  // namespace

std::vector<std::pair<size_t, uint8_t>> screen(std::string_view data, std::span<const uint64_t> offsets,
                                               std::string_view marks) {
    if (!std::is_sorted(offsets.begin(), offsets.end()) || (!offsets.empty() && offsets.back() > data.size())) {
        throw std::invalid_argument("offsets must rise, and lie inside the data");
    }
    const bool with_ascii = marks_ascii(marks);
    std::vector<std::pair<size_t, uint8_t>> marked;
    for (size_t document = 0; document + 1 < offsets.size(); ++document) {
        const std::string_view text = data.substr(offsets[document], offsets[document + 1] - offsets[document]);
        const uint8_t found = utf8::is_valid(text) ? marks_of(text, {marks, {}}, with_ascii) : kEveryMark;
        if (found) marked.emplace_back(document, found);
    }
    return marked;
}

Screen::Screen(const ScreenSource& source, const Kernels& kernels)
    : tables_(new Tables{std::string(source.marks), std::string(source.orders), marks_ascii(source.marks),
                         has_marks(source.marks)}),
      spellings_(doubted_spellings(source), Specials::Precedence::Leftmost, kernels),
      doubts_ids_(!source.always.empty() || !source.with_controls.empty()) {}

const char* Screen::objection(std::string_view text, bool is_ascii, bool controls_count, bool is_normal) {
    if (!spellings_.find(text, {0, static_cast<uint32_t>(text.size())}, {controls_count, {}}).empty()) return kDoubted;
    if (!(is_ascii ? tables_->marks_ascii : tables_->marks_any)) return nullptr;
    const uint8_t found = marks_of(text, {tables_->marks, tables_->orders}, tables_->marks_ascii);
    return found & kDoubtful ? kDoubted : found && !is_normal ? kNotNormal : nullptr;
}

}  // namespace tokenmill
