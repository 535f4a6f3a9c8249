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
// Writes the bytes that are `kept`, with each of `letters` as what it means. False for a letter that it does not know.
inline bool write_unescaped(const Block& block, uint64_t letters, uint64_t kept, char* to) {
    const __m512i low = _mm512_loadu_si512(&kEscaped[0]), high = _mm512_loadu_si512(&kEscaped[64]);
    const __m512i meant = _mm512_maskz_permutex2var_epi8(~block.high(), low, block.bytes, high);
    if (_mm512_mask_testn_epi8_mask(letters, meant, meant)) return false;
    const __m512i text = _mm512_mask_mov_epi8(block.bytes, letters, meant);
    _mm512_storeu_si512(to, _mm512_mask_compress_epi8(text, kept, text));
    return true;
}
#elif defined(TOKENMILL_AVX2)
// For each byte, the positions of its bits, a byte each.
constexpr auto kKept = [] {
    std::array<uint64_t, 256> table{};
    for (size_t byte = 0; byte < 256; ++byte) {
        for (size_t i = 0; i < 8; ++i) table[byte] |= uint64_t{kPositions[byte][i]} << 8 * i;
    }
    return table;
}();

// Letters and their meanings, by the exclusive or of a letter's two hex digits. The rare \f would share the quote's.
constexpr auto kByDigits = [] {
    struct {
        char written[16], meant[16];
    } table{};
    for (const char letter : std::string_view("\"\\/bnrt")) {
        const int place = (letter ^ letter >> 4) & 15;
        table.written[place] = letter, table.meant[place] = kEscaped[letter];
    }
    return table;
}();

inline bool write_unescaped(const Block& block, uint64_t letters, uint64_t kept, char* to) {
    const __m256i written = _mm256_broadcastsi128_si256(load<__m128i>(kByDigits.written));
    const __m256i meant = _mm256_broadcastsi128_si256(load<__m128i>(kByDigits.meant));
    const __m256i own_bit = _mm256_set1_epi64x(0x8040201008040201);
    constexpr int64_t kOnes = 0x0101010101010101;
    __m256i unknown{};
#pragma GCC unroll 2
    for (const __m256i bytes : {block.front, block.back}) {
        const __m256i spread_out = _mm256_shuffle_epi8(_mm256_set1_epi32(static_cast<int>(letters)),
                                                       _mm256_setr_epi64x(0, kOnes, 2 * kOnes, 3 * kOnes));
        const __m256i is_letter = _mm256_cmpeq_epi8(_mm256_and_si256(spread_out, own_bit), own_bit);
        const __m256i place = _mm256_and_si256(_mm256_xor_si256(bytes, _mm256_srli_epi16(bytes, 4)), Block::all(15));
        const __m256i is_known = _mm256_cmpeq_epi8(_mm256_shuffle_epi8(written, place), bytes);
        unknown = _mm256_or_si256(unknown, _mm256_andnot_si256(is_known, is_letter));
        const __m256i text = _mm256_blendv_epi8(bytes, _mm256_shuffle_epi8(meant, place), is_letter);
#pragma GCC unroll 2
        for (const __m128i sixteen : {_mm256_castsi256_si128(text), _mm256_extracti128_si256(text, 1)}) {
#pragma GCC unroll 2
            for (const __m128i eight : {sixteen, _mm_unpackhi_epi64(sixteen, sixteen)}) {
                const __m128i order = _mm_cvtsi64_si128(static_cast<int64_t>(kKept[kept & 0xFF]));
                _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_shuffle_epi8(eight, order));
                to += __builtin_popcount(kept & 0xFF);
                kept >>= 8;
            }
        }
        letters >>= 32;
    }
    return _mm256_testz_si256(unknown, unknown);
}
#endif

#if defined(TOKENMILL_AVX512) || defined(TOKENMILL_AVX2)
// Takes blocks for as long as their escapes have two bytes, with no branch for each.
inline void unescape_short(const char*& from, const char* end, char*& to) {
    constexpr uint64_t kEven = 0x5555555555555555;
    // Whether the last block ended in the middle of an escape.
    uint64_t open = 0;
    for (; from < end; from += 64) {
        const Block block(from);
        const uint64_t inside = _bzhi_u64(UINT64_MAX, std::min<size_t>(end - from, 64));
        const uint64_t slashes = block.equal('\\') & inside & ~open, runs = slashes & ~(slashes << 1);
        // In a run of backslashes, every other one begins an escape.
        const uint64_t in_even_runs = spread(runs & kEven, slashes);
        const uint64_t escapes = (in_even_runs & kEven) | (slashes & ~in_even_runs & ~kEven);
        if (!write_unescaped(block, escapes << 1 | open, inside & ~escapes, to)) [[unlikely]] {
            from -= open;
            return;
        }
        to += __builtin_popcountll(inside & ~escapes);
        open = escapes >> 63;
    }
}
#else
inline void unescape_short(const char*&, const char*, char*&) {}
#endif

char* unescape(std::string_view escaped, char* to) {
    const char* from = escaped.data();
    const char* const end = from + escaped.size();
    while (from < end) {
        unescape_short(from, end, to);
        if (from >= end) break;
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
