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

size_t make_keys(const char* text, size_t begin, std::span<const uint32_t> ends, const WordCache::Entry* front,
                 WordCache::Key* keys, const WordCache::Entry** entries) {
    const __m512i places = vector_at(&kPlaceInWord), evens = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14);
    const __m512i factors = _mm512_broadcast_i32x4(_mm_set_epi64x(WordCache::kHighFactor, WordCache::kLowFactor));
    size_t taken = 0;
    while (taken < ends.size()) {
        const auto present = static_cast<__mmask16>(_bzhi_u32(0xFFFF, std::min<size_t>(ends.size() - taken, 16)));
        const __m512i stops = _mm512_maskz_loadu_epi32(present, &ends[taken]);
        const __m512i starts = _mm512_alignr_epi32(stops, _mm512_set1_epi32(taken ? ends[taken - 1] : begin), 15);
        const __m512i sizes = _mm512_sub_epi32(stops, starts);
        const uint32_t shorts = _mm512_mask_cmple_epu32_mask(present, sizes, _mm512_set1_epi32(WordCache::kShortWord));

        // Four short words lie within the 64 bytes from the first one's start.
        const __m512i offsets = _mm512_sub_epi32(starts, _mm512_shuffle_epi32(starts, _MM_PERM_AAAA));
        __m512i hashes[4];
#pragma GCC unroll 4
        for (int four = 0; four < 4; ++four) {
            const size_t first = std::min(taken + 4 * four, ends.size());
            const __m512i pick = _mm512_add_epi8(vector_at(&kLowByteOfWord), Block::all(16 * four));
            const __m512i size = _mm512_permutexvar_epi8(pick, sizes);
            const __m512i bytes = _mm512_maskz_permutexvar_epi8(
                _mm512_cmplt_epu8_mask(places, size), _mm512_add_epi8(_mm512_permutexvar_epi8(pick, offsets), places),
                vector_at(text + (first ? ends[first - 1] : begin)));
            const __m512i key = _mm512_mask_mov_epi8(bytes, kLastByteOfWord, size);
            _mm512_storeu_si512(keys + taken + 4 * four, key);
            const __m512i products = _mm512_mullo_epi64(key, factors);
            hashes[four] = _mm512_add_epi64(products, _mm512_bsrli_epi128(products, 8));
        }
        for (int eight = 0; eight < 2; ++eight) {
            const __m512i hash = _mm512_permutex2var_epi64(hashes[2 * eight], evens, hashes[2 * eight + 1]);
            static_assert(sizeof *front == 1 << 5);
            const __m512i offset = _mm512_slli_epi64(_mm512_srli_epi64(hash, 64 - WordCache::kFrontBits), 5);
            _mm512_storeu_si512(entries + taken + 8 * eight,
                                _mm512_add_epi64(offset, _mm512_set1_epi64(reinterpret_cast<intptr_t>(front))));
        }
        // A branch, so that the next words need not wait for these words' sizes.
        if (shorts != 0xFFFF) {
            taken += lowest(~shorts);
            break;
        }
        taken += 16;
    }
    for (size_t eight = 0; eight < taken; eight += 8) {
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; ++i) __builtin_prefetch(entries[eight + i]);
    }
    return taken;
}

uint64_t take_values(const WordCache::Key* keys, const WordCache::Entry* const* entries, size_t count,
                     WordCache::Value* values) {
    const auto two = [&](size_t index) {
        return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_load_si256((const __m256i*)entries[index])),
                                  _mm256_load_si256((const __m256i*)entries[index + 1]), 1);
    };
    // A bit for each half of the keys of 32 words.
    const auto wrong_from = [&](size_t first) {
        uint64_t halves = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < 32; i += 4) {
            const size_t index = first + i;
            if (index >= count) break;
            const __m512i a = two(index), b = two(index + 2);
            halves |= uint64_t{_mm512_cmpneq_epi64_mask(_mm512_shuffle_i64x2(a, b, 0x88), vector_at(keys + index))}
                      << 2 * i;
            _mm512_storeu_si512(values + index, _mm512_shuffle_i64x2(a, b, 0xDD));
        }
        return _pext_u64(halves | halves >> 1, 0x5555555555555555);
    };
    const uint64_t low = wrong_from(0);
    return _bzhi_u64(low | wrong_from(32) << 32, count);
}

Token* write_values(const WordCache::Value* values, size_t count, Token* to) {
    const __m512i places = _mm512_broadcast_i32x4(_mm_setr_epi32(0, 1, 2, 3));
    const __m512i top_byte = _mm512_set1_epi32(0x8080800F);
    const auto write = [&](const WordCache::Value* first, size_t present) {
        const __m512i four = vector_at(first), counts = _mm512_shuffle_epi8(four, top_byte);
        if (_mm512_cmpeq_epi32_mask(counts, _mm512_set1_epi32(WordCache::Value::kElsewhere))) [[unlikely]] {
            for (size_t i = 0; i < present; ++i) to = first[i].write(to);
            return;
        }
        const __mmask16 used = _mm512_cmplt_epu32_mask(places, counts);
        const __m512i ids = _mm512_and_si512(four, _mm512_set1_epi32(kNoToken));
        _mm512_storeu_si512(to, _mm512_mask_compress_epi32(ids, used, ids));
        to += __builtin_popcount(used & ((1u << 4 * present) - 1));
    };
    for (; count >= 4; count -= 4, values += 4) write(values, 4);
    write(values, count);
    return to;
}
