// Skips the text in which no special token can start.

inline uint64_t openings_at(const char* text, std::span<const Opening> openings) {
    const Block first(text), second(text + 1);
    uint64_t found = 0;
    for (const Opening& opening : openings) {
        found |= first.equal(opening.first) & second.between(opening.second_low, opening.second_high);
    }
    return found;
}

size_t find_opening(std::string_view text, std::span<const Opening> openings) {
    const size_t size = text.size();
    size_t at = 0;
    for (; at + 65 <= size; at += 64) {
        if (const uint64_t found = openings_at(&text[at], openings)) return at + lowest(found);
    }
    // Nothing past the text can be read, so the last block goes back over the one before it, or is a copy.
    if (at) {
        const uint64_t found = openings_at(&text[size - 65], openings);
        return found ? size - 65 + lowest(found) : size - 1;
    }
    char copy[65] = {};
    text.copy(copy, 64, at);
    const uint64_t found = openings_at(copy, openings);
    return found ? std::min(at + lowest(found), size - 1) : size - 1;
}
