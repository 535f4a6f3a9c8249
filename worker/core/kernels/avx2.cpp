#ifdef __x86_64__
#include <immintrin.h>

#include "kernels/prelude.h"

TOKENMILL_BEGIN_TARGET("avx2,bmi,bmi2,popcnt,lzcnt")
namespace tokenmill::avx2 {

constexpr const char* kName = "avx2";

struct Block {
    explicit Block(const char* text)
        : front(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(text))),
          back(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(text + 32))) {}

    uint64_t between(uint8_t low, uint8_t high, uint8_t bits = 0) const {
        const auto inside = [&](__m256i bytes) {
            const __m256i above = _mm256_sub_epi8(_mm256_or_si256(bytes, all(bits)), all(low));
            return _mm256_cmpeq_epi8(_mm256_min_epu8(above, all(high - low)), above);
        };
        return top_bits(inside(front), inside(back));
    }
    uint64_t equal(uint8_t byte) const {
        return top_bits(_mm256_cmpeq_epi8(front, all(byte)), _mm256_cmpeq_epi8(back, all(byte)));
    }
    uint64_t high() const { return top_bits(front, back); }

    static __m256i all(int byte) { return _mm256_set1_epi8(static_cast<char>(byte)); }
    static uint64_t top_bits(__m256i first, __m256i second) {
        return static_cast<uint32_t>(_mm256_movemask_epi8(first)) | static_cast<uint64_t>(_mm256_movemask_epi8(second))
                                                                        << 32;
    }

    __m256i front, back;
};

template <uint32_t kWidth>
uint32_t smallest(const uint32_t* values) {
    const auto* rows = reinterpret_cast<const __m256i*>(values);
    __m256i eight = rows[0];
    for (uint32_t i = 1; i < kWidth / 8; ++i) eight = _mm256_min_epu32(eight, rows[i]);
    __m128i four = _mm_min_epu32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    four = _mm_min_epu32(four, _mm_shuffle_epi32(four, 0x4E));
    return static_cast<uint32_t>(_mm_cvtsi128_si32(_mm_min_epu32(four, _mm_shuffle_epi32(four, 0xB1))));
}

inline uint64_t value_of(const PairTable::Bucket& bucket, uint64_t key) {
    const auto* rows = reinterpret_cast<const __m256i*>(&bucket);
    const __m256i four = _mm256_and_si256(rows[1], _mm256_cmpeq_epi64(rows[0], _mm256_set1_epi64x(key)));
    const __m128i two = _mm_or_si128(_mm256_castsi256_si128(four), _mm256_extracti128_si256(four, 1));
    return _mm_cvtsi128_si64(_mm_or_si128(two, _mm_unpackhi_epi64(two, two)));
}

#define TOKENMILL_AVX2
#include "kernels/body.inc"

}  // namespace tokenmill::avx2
TOKENMILL_END_TARGET
#endif
