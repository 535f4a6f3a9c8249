// words.inc with four keys or values in each vector.

// Byte `j` of the result is `byte(j / 16, j % 16)`.
template <class Byte>
constexpr auto by_word(Byte byte) {
    std::array<uint8_t, 64> bytes{};
    for (int j = 0; j < 64; ++j) bytes[j] = static_cast<uint8_t>(byte(j / 16, j % 16));
    return bytes;
}

constexpr auto kPlaceInWord = by_word([](int, int place) { return place; });
constexpr auto kLowByteOfWord = by_word([](int word, int) { return 4 * word; });
constexpr uint64_t kLastByteOfWord = 0x8000800080008000;

inline __m512i vector_at(const void* from) { return _mm512_loadu_si512(from); }

size_t make_keys(const char* text, const uint32_t* edges, size_t count, WordCache::Key* keys) {
    const __m512i places = vector_at(&kPlaceInWord);
    for (size_t at = 0; at < count; at += 16) {
        const __m512i starts = vector_at(edges + at), sizes = _mm512_sub_epi32(vector_at(edges + at + 1), starts);
        const uint32_t shorts = _mm512_cmple_epu32_mask(sizes, _mm512_set1_epi32(WordCache::kShortWord));

        // Four short words lie within the 64 bytes from the first one's start.
        const __m512i offsets = _mm512_sub_epi32(starts, _mm512_shuffle_epi32(starts, _MM_PERM_AAAA));
#pragma GCC unroll 4
        for (int four = 0; four < 4; ++four) {
            const __m512i pick = _mm512_add_epi8(vector_at(&kLowByteOfWord), Block::all(16 * four));
            const __m512i size = _mm512_permutexvar_epi8(pick, sizes);
            const __m512i bytes = _mm512_maskz_permutexvar_epi8(
                _mm512_cmplt_epu8_mask(places, size), _mm512_add_epi8(_mm512_permutexvar_epi8(pick, offsets), places),
                vector_at(text + edges[at + 4 * four]));
            _mm512_storeu_si512(keys + at + 4 * four, _mm512_mask_mov_epi8(bytes, kLastByteOfWord, size));
        }
        if (shorts != 0xFFFF) return std::min(count, at + lowest(~shorts));
    }
    return count;
}

inline void place_eight(const WordCache::Key* keys, uint32_t* places) {
    const __m512i factors = _mm512_broadcast_i32x4(_mm_set_epi64x(WordCache::kHighFactor, WordCache::kLowFactor));
    const auto hash_four = [&](size_t at) {
        const __m512i products = _mm512_mullo_epi64(vector_at(keys + at), factors);
        return _mm512_add_epi64(products, _mm512_bsrli_epi128(products, 8));
    };
    // The upper half of each sum.
    const __m512i uppers = _mm512_setr_epi32(1, 5, 9, 13, 17, 21, 25, 29, 0, 0, 0, 0, 0, 0, 0, 0);
    const __m256i hashes = _mm512_castsi512_si256(_mm512_permutex2var_epi32(hash_four(0), uppers, hash_four(4)));
    static_assert(sizeof(WordCache::Entry) == 1 << 5);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(places),
                        _mm256_slli_epi32(_mm256_srli_epi32(hashes, 32 - WordCache::kFrontBits), 5));
}

inline uint64_t take_eight(const char* front, const uint32_t* places, const WordCache::Key* keys,
                           WordCache::Value* values) {
    const auto entry = [&](size_t at) { return _mm256_load_si256((const __m256i*)(front + places[at])); };
    const auto two = [&](size_t at) { return _mm512_inserti64x4(_mm512_castsi256_si512(entry(at)), entry(at + 1), 1); };
    // A bit for each half of a key.
    const auto same_halves = [&](size_t at) -> uint32_t {
        const __m512i a = two(at), b = two(at + 2);
        _mm512_storeu_si512(values + at, _mm512_shuffle_i64x2(a, b, 0xDD));
        return _mm512_cmpeq_epi64_mask(_mm512_shuffle_i64x2(a, b, 0x88), vector_at(keys + at));
    };
    const uint32_t halves = same_halves(0) | same_halves(4) << 8;
    return _pext_u32(halves & halves >> 1, 0x5555);
}

Token* write_values(const WordCache::Value* values, size_t count, Token* to) {
    const __m512i places = _mm512_broadcast_i32x4(_mm_setr_epi32(0, 1, 2, 3));
    const __m512i top_byte = _mm512_set1_epi32(0x8080800F);
    const auto write = [&](const WordCache::Value* first, size_t present) {
        const __m512i four = vector_at(first), counts = _mm512_shuffle_epi8(four, top_byte);
        const __mmask16 used = _mm512_cmplt_epu32_mask(places, counts);
        const __m512i ids = _mm512_and_si512(four, _mm512_set1_epi32(kNoToken));
        _mm512_storeu_si512(to, _mm512_mask_compress_epi32(ids, used, ids));
        to += __builtin_popcount(used & ((1u << 4 * present) - 1));
    };
    for (; count >= 4; count -= 4, values += 4) write(values, 4);
    write(values, count);
    return to;
}
