// The text of a JSON string. simdjson looks for each escape afresh, which is slow on source code with its many tabs and
// newlines; this finds those of 64 bytes at once.

constexpr auto kEscaped = [] {
    std::array<char, 256> bytes{};
    constexpr std::string_view written = "\"\\/bfnrt", meant = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; i < written.size(); ++i) bytes[static_cast<uint8_t>(written[i])] = meant[i];
    return bytes;
}();

// Any other byte has a value that makes four digits exceed 0xFFFF.
constexpr auto kHexDigits = [] {
    std::array<uint32_t, 256> values{};
    values.fill(0x10000);
    for (uint32_t i = 0; i < 16; ++i) values["0123456789abcdef"[i]] = values["0123456789ABCDEF"[i]] = i;
    return values;
}();

inline char32_t four_hex_digits(const char* at) {
    const auto digit = [&](int i) { return kHexDigits[static_cast<uint8_t>(at[i])]; };
    return digit(0) << 12 | digit(1) << 8 | digit(2) << 4 | digit(3);
}

// Writes the character of the \u escape at `from`. Returns the size of the escape, or 0 if it is no whole character.
inline uint32_t unescape_code(const char* from, char*& to) {
    char32_t code = four_hex_digits(from + 2);
    if (from[1] != 'u' || code > 0xFFFF) return 0;
    const bool pair = code >> 11 == 0xD800 >> 11;
    if (pair) {
        const char32_t low = four_hex_digits(from + 8);
        if (code >= 0xDC00 || from[6] != '\\' || from[7] != 'u' || low >> 10 != 0xDC00 >> 10) return 0;
        code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    to = utf8::write(to, code);
    return pair ? 12 : 6;
}

#ifdef TOKENMILL_AVX512
// Takes blocks for as long as their escapes have two bytes, with no branch for each.
inline void unescape_short(const char*& from, const char* end, char*& to) {
    constexpr uint64_t kEven = 0x5555555555555555;
    const __m512i low = _mm512_loadu_si512(&kEscaped[0]), high = _mm512_loadu_si512(&kEscaped[64]);
    // Whether the last block ended in the middle of an escape.
    uint64_t open = 0;
    for (; from < end; from += 64) {
        const Block block(from);
        const uint64_t inside = _bzhi_u64(UINT64_MAX, std::min<size_t>(end - from, 64));
        const uint64_t slashes = block.equal('\\') & inside & ~open, runs = slashes & ~(slashes << 1);
        // In a run of backslashes, every other one begins an escape.
        const uint64_t in_even_runs = spread(runs & kEven, slashes);
        const uint64_t escapes = (in_even_runs & kEven) | (slashes & ~in_even_runs & ~kEven);
        const uint64_t letters = escapes << 1 | open;
        const __m512i meant = _mm512_maskz_permutex2var_epi8(~block.high(), low, block.bytes, high);
        if (_mm512_mask_testn_epi8_mask(letters, meant, meant)) [[unlikely]] {
            from -= open;
            return;
        }
        const __m512i text = _mm512_mask_mov_epi8(block.bytes, letters, meant);
        _mm512_storeu_si512(to, _mm512_mask_compress_epi8(text, inside & ~escapes, text));
        to += __builtin_popcountll(inside & ~escapes);
        open = escapes >> 63;
    }
}
#endif

char* unescape(std::string_view escaped, char* to) {
    const char* from = escaped.data();
    const char* const end = from + escaped.size();
    while (from < end) {
#ifdef TOKENMILL_AVX512
        unescape_short(from, end, to);
        if (from >= end) break;
#endif
        const char* const block = from;
        const size_t size = std::min<size_t>(end - block, 64);
        std::memcpy(to, from, 64);
        for (uint64_t escapes = Block(block).equal('\\') & UINT64_MAX >> (64 - size); escapes;) {
            const char* const escape = block + lowest(escapes);
            to += escape - from;
            uint32_t taken = 2;
            if (const char byte = kEscaped[static_cast<uint8_t>(escape[1])]) [[likely]] {
                *to++ = byte;
            } else if (!(taken = unescape_code(escape, to))) {
                return nullptr;
            }
            escapes &= ~((bit(taken) - 1) << lowest(escapes));
            std::memcpy(to, from = escape + taken, 64);
        }
        const char* const next = std::max(from, block + size);
        to += next - from;
        from = next;
    }
    return to;
}
