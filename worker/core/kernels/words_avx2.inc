// words.inc with two keys or values in each vector.

inline __m256i two_at(const void* first, const void* second) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(first))),
                                   _mm_loadu_si128(static_cast<const __m128i*>(second)), 1);
}

// In each half, the sum of the four numbers of `a`, then that of `b`, `c` and `d`.
inline __m256i sums(__m256i a, __m256i b, __m256i c, __m256i d) {
    const __m256i ab = _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    const __m256i cd = _mm256_add_epi32(_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
    return _mm256_add_epi32(_mm256_unpacklo_epi64(ab, cd), _mm256_unpackhi_epi64(ab, cd));
}

inline __m256i eight_at(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }

// From the even words in one half and the odd ones in the other.
inline __m256i in_order(__m256i eight) {
    return _mm256_permutevar8x32_epi32(eight, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

size_t make_keys(const char* text, const uint32_t* edges, size_t count, WordCache::Key* keys) {
    const __m256i places = _mm256_broadcastsi128_si256(_mm_set_epi64x(0x0F0E0D0C0B0A0908, 0x0706050403020100));
    const __m256i last_bytes = _mm256_cmpeq_epi8(places, Block::all(15));
    const __m256i too_long = _mm256_set1_epi32(~WordCache::kShortWord);
    for (size_t at = 0; at < count; at += 8) {
        const __m256i sizes = _mm256_sub_epi32(eight_at(edges + at + 1), eight_at(edges + at));
        const __m256i paired = _mm256_permutevar8x32_epi32(sizes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
#pragma GCC unroll 4
        for (int pair = 0; pair < 4; ++pair) {
            const size_t first = at + 2 * pair;
            const __m256i size = _mm256_shuffle_epi8(paired, Block::all(4 * pair));
            const __m256i bytes = two_at(text + edges[first], text + edges[first + 1]);
            const __m256i key = _mm256_or_si256(_mm256_and_si256(bytes, _mm256_cmpgt_epi8(size, places)),
                                                _mm256_and_si256(size, last_bytes));
            _mm256_storeu_si256(reinterpret_cast<__m256i*>(keys + first), key);
        }
        if (!_mm256_testz_si256(sizes, too_long)) [[unlikely]] {
            const __m256i shorts = _mm256_cmpeq_epi32(_mm256_and_si256(sizes, too_long), _mm256_setzero_si256());
            return std::min(count, at + lowest(~_mm256_movemask_ps(_mm256_castsi256_ps(shorts))));
        }
    }
    return count;
}

// AVX2 cannot multiply 64-bit numbers, so this hash takes a key's quarters.
inline void place_eight(const WordCache::Key* keys, uint32_t* places) {
    const __m256i factors = _mm256_broadcastsi128_si256(_mm_set_epi64x(0x27D4EB2FC2B2AE3D, 0x05EBCA779E3779B1));
    const auto products = [&](int pair) { return _mm256_mullo_epi32(eight_at(keys + 2 * pair), factors); };
    const __m256i hashes = sums(products(0), products(1), products(2), products(3));
    static_assert(sizeof(WordCache::Entry) == 1 << 5);
    const __m256i offsets = _mm256_slli_epi32(_mm256_srli_epi32(hashes, 32 - WordCache::kFrontBits), 5);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(places), in_order(offsets));
}

inline uint64_t take_eight(const char* front, const uint32_t* places, const WordCache::Key* keys,
                           WordCache::Value* values) {
    const auto same_quarters = [&](size_t at) {
        const __m256i first = eight_at(front + places[at]), second = eight_at(front + places[at + 1]);
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(values + at), _mm256_permute2x128_si256(first, second, 0x31));
        return _mm256_cmpeq_epi32(_mm256_permute2x128_si256(first, second, 0x20), eight_at(keys + at));
    };
    const __m256i low = _mm256_packs_epi32(same_quarters(0), same_quarters(2));
    const __m256i high = _mm256_packs_epi32(same_quarters(4), same_quarters(6));
    const __m256i same = _mm256_cmpeq_epi32(_mm256_packs_epi16(low, high), Block::all(0xFF));
    return static_cast<uint64_t>(_mm256_movemask_ps(_mm256_castsi256_ps(in_order(same))));
}
