// Code points of one fixed width, as Python keeps a string, to UTF-8.

// Writes four bytes. Sizes alternate at every space in most scripts, so it chooses among three without a branch.
inline char* put_one(char* to, uint32_t code) {
    if (code >= 0x10000) return utf8::write(to, code);
    const uint32_t two = 0x80C0 | code >> 6 | (code & 0x3F) << 8;
    const uint32_t three = 0x8080E0 | code >> 12 | (code & 0xFC0) << 2 | (code & 0x3F) << 16;
    const uint32_t past_one = -static_cast<uint32_t>(code >= 0x80), past_two = -static_cast<uint32_t>(code >= 0x800);
    const uint32_t bytes = code ^ ((code ^ two) & past_one) ^ ((two ^ three) & past_two);
    std::memcpy(to, &bytes, sizeof bytes);
    return to + (1 - past_one - past_two);
}

// Null for a surrogate.
template <class Unit>
char* put_each(char* to, const Unit* from, size_t count) {
    bool has_surrogate = false;
    for (const uint32_t code : std::span(from, count)) {
        has_surrogate |= (code & ~0x7FFu) == 0xD800;
        to = put_one(to, code);
    }
    return has_surrogate ? nullptr : to;
}

#if defined(TOKENMILL_AVX2) || defined(TOKENMILL_AVX512)
// For four characters that each start a 32-bit lane, where their bytes lie. The index has a bit for each character of
// over one byte, and above those a bit for each of over two.
alignas(16) constexpr auto kPackings = [] {
    std::array<std::array<uint8_t, 16>, 256> table{};
    for (uint32_t sizes = 0; sizes < 256; ++sizes) {
        for (uint32_t lane = 0, count = 0; lane < 4; ++lane) {
            const uint32_t size = 1 + (sizes >> lane & 1) + (sizes >> (lane + 4) & 1);
            for (uint32_t byte = 0; byte < size; ++byte) table[sizes][count++] = static_cast<uint8_t>(4 * lane + byte);
        }
    }
    return table;
}();

// `put_each` for eight, with the sums of `put_one` side by side.
template <class Unit>
[[gnu::always_inline]] inline char* put_eight(char* to, const Unit* from) {
    using Eight [[gnu::vector_size(32)]] = int32_t;
    Eight code;
    if constexpr (sizeof(Unit) == 1) code = (Eight)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from));
    if constexpr (sizeof(Unit) == 2) code = (Eight)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from));
    if constexpr (sizeof(Unit) == 4) code = (Eight)_mm256_loadu_si256((const __m256i*)from);
    const Eight rare = (code > 0xFFFF) | ((code & ~0x7FF) == 0xD800), past_one = code > 0x7F, past_two = code > 0x7FF;
    if (_mm256_movemask_ps((__m256)rare)) [[unlikely]]
        return put_each(to, from, 8);
    const Eight two = 0x80C0 | code >> 6 | (code & 0x3F) << 8;
    const Eight three = 0x8080E0 | code >> 12 | (code & 0xFC0) << 2 | (code & 0x3F) << 16;
    const auto bytes = (__m256i)(code ^ ((code ^ two) & past_one) ^ ((two ^ three) & past_two));
    const uint32_t ones = _mm256_movemask_ps((__m256)past_one), twos = _mm256_movemask_ps((__m256)past_two);
    const uint32_t low = (ones & 0xF) | (twos & 0xF) << 4, high = ones >> 4 | (twos & 0xF0);
    _mm_storeu_si128((__m128i*)to, _mm_shuffle_epi8(_mm256_castsi256_si128(bytes), *(const __m128i*)&kPackings[low]));
    to += 4 + __builtin_popcount(low);
    _mm_storeu_si128((__m128i*)to,
                     _mm_shuffle_epi8(_mm256_extracti128_si256(bytes, 1), *(const __m128i*)&kPackings[high]));
    return to + 4 + __builtin_popcount(high);
}
constexpr size_t kAsciiRun = 32;
#else
template <class Unit>
inline char* put_eight(char* to, const Unit* from) {
    return put_each(to, from, 8);
}
constexpr size_t kAsciiRun = 8;
#endif

template <class Unit>
char* units_to_utf8(const Unit* from, size_t count, char* to) {
    for (; count >= kAsciiRun; from += kAsciiRun, count -= kAsciiRun) {
        Unit all = 0;
        for (size_t i = 0; i < kAsciiRun; ++i) all |= from[i];
        if (all < 0x80) {
            char narrow[kAsciiRun];
            for (size_t i = 0; i < kAsciiRun; ++i) narrow[i] = static_cast<char>(from[i]);
            std::memcpy(to, narrow, kAsciiRun);
            to += kAsciiRun;
            continue;
        }
        for (size_t i = 0; i < kAsciiRun; i += 8) {
            if (!(to = put_eight(to, from + i))) return nullptr;
        }
    }
    for (; count >= 8; from += 8, count -= 8) {
        if (!(to = put_eight(to, from))) return nullptr;
    }
    return put_each(to, from, count);
}

char* to_utf8(const void* units, size_t count, int width, char* to) {
    if (width == 1) return units_to_utf8(static_cast<const uint8_t*>(units), count, to);
    if (width == 2) return units_to_utf8(static_cast<const uint16_t*>(units), count, to);
    return units_to_utf8(static_cast<const uint32_t*>(units), count, to);
}
