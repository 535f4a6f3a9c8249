#include "merge/junctions.h"

#include "utf8.h"

namespace tokenmill {

namespace {

uint32_t packed(std::string_view character) {
    uint32_t value = 0;
    for (size_t i = 0; i < std::min<size_t>(character.size(), 4); ++i) {
        value |= uint32_t{static_cast<uint8_t>(character[i])} << 8 * i;
    }
    return value;
}

bool is_whole(std::string_view character) {
    return !utf8::is_continuation(character[0]) && utf8::announced_size(character[0]) == character.size();
}

// Calls `visit` with each two neighbouring characters; those at the ends may be incomplete.
template <class Visit>
void for_each_pair(std::string_view text, Visit visit) {
    std::string_view left;
    for (size_t begin = 0, end = 1; begin < text.size(); begin = end++) {
        while (end < text.size() && utf8::is_continuation(text[end])) ++end;
        const std::string_view right(text.data() + begin, end - begin);
        if (begin) visit(left, right);
        left = right;
    }
}

}  // namespace

void Junctions::add_pair(std::string_view left, std::string_view right) {
    set_joins(left.back(), right.front(), true);
    if (is_whole(left) && is_whole(right)) {
        characters_[character_pair(packed(left), packed(right))] = true;
        return;
    }
    partial_bytes_[byte_pair(left.back(), right.front())] = true;
    partial_[character_pair(packed(is_whole(left) ? left : left.substr(left.size() - 1)),
                            packed(is_whole(right) ? right : right.substr(0, 1)))] = true;
}

void Junctions::add_token(std::string_view text) {
    for_each_pair(text, [&](std::string_view left, std::string_view right) { add_pair(left, right); });
}

void Junctions::add_token_with_escaped_spaces(std::string_view text) {
    for_each_pair(text, [&](std::string_view left, std::string_view right) {
        const bool left_space = left == utf8::kEscapedSpace, right_space = right == utf8::kEscapedSpace;
        add_pair(left, right);
        if (left_space) add_pair(" ", right);
        if (right_space) add_pair(left, " ");
        if (left_space && right_space) add_pair(" ", " ");
    });
}

void Junctions::cut(std::string_view word, Buffer<uint32_t>& ends) const {
    const auto character_at = [&](uint32_t at, uint32_t size) {
        return load<uint32_t>(word.data() + at) & UINT32_MAX >> (32 - 8 * size);
    };
    uint32_t* to = ends.room(word.size() + 1);
    uint32_t at = utf8::announced_size(word[0]);
    uint32_t left = character_at(0, at);
    while (at < word.size()) {
        // A branch, not arithmetic: when it is predicted, the next character's load need not wait for this one.
        uint32_t size = 3;
        if ((word[at] & 0xF0) != 0xE0) [[unlikely]]
            size = utf8::announced_size(word[at]);
        const uint32_t right = character_at(at, size);
        bool joined = characters_[character_pair(left, right)];
        if (partial_bytes_[byte_pair(word[at - 1], word[at])]) {
            const uint32_t last = static_cast<uint8_t>(word[at - 1]), first = right & 0xFF;
            joined |= partial_[character_pair(left, first)];
            joined |= partial_[character_pair(last, right)];
            joined |= partial_[character_pair(last, first)];
        }
        *to = at;
        to += !joined;
        left = right;
        at += size;
    }
    *to++ = static_cast<uint32_t>(word.size());
    ends.end_at(to);
}

}  // namespace tokenmill
