#ifdef __x86_64__
// GCC 12 warns about the undefined vectors in its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "kernels/prelude.h"

TOKENMILL_BEGIN_TARGET("avx512f,avx512bw,avx512vl,avx512dq,avx512vbmi,avx512vbmi2,avx2,bmi,bmi2,popcnt,lzcnt")
namespace tokenmill::avx512 {

constexpr const char* kName = "avx512";

struct Block {
    explicit Block(const char* text) : bytes(_mm512_loadu_si512(text)) {}

    uint64_t between(uint8_t low, uint8_t high, uint8_t bits = 0) const {
        return _mm512_cmple_epu8_mask(_mm512_sub_epi8(_mm512_or_si512(bytes, all(bits)), all(low)), all(high - low));
    }
    uint64_t equal(uint8_t byte) const { return _mm512_cmpeq_epi8_mask(bytes, all(byte)); }
    uint64_t high() const { return _mm512_movepi8_mask(bytes); }

    static __m512i all(int byte) { return _mm512_set1_epi8(static_cast<char>(byte)); }
    static __m512i places() {
        static constexpr auto kPlaces = [] {
            std::array<uint8_t, 64> places{};
            for (uint8_t place = 0; place < 64; ++place) places[place] = place;
            return places;
        }();
        return _mm512_loadu_si512(&kPlaces);
    }

    __m512i bytes;
};

// Compilers turn this into vector minimums.
template <uint32_t kWidth>
uint32_t smallest(const uint32_t* values) {
    uint32_t best = UINT32_MAX;
#pragma GCC unroll 1
    for (uint32_t i = 0; i < kWidth; ++i) best = values[i] < best ? values[i] : best;
    return best;
}

inline uint64_t value_of(const PairTable::Bucket& bucket, uint64_t key) {
    const auto* rows = reinterpret_cast<const __m256i*>(&bucket);
    const __mmask8 equal = _mm256_cmpeq_epi64_mask(rows[0], _mm256_set1_epi64x(key));
    return _mm_cvtsi128_si64(_mm256_castsi256_si128(_mm256_maskz_compress_epi64(equal, rows[1])));
}

#define TOKENMILL_AVX512
#include "kernels/body.inc"

}  // namespace tokenmill::avx512
TOKENMILL_END_TARGET
#endif
