#ifdef __x86_64__
#include <immintrin.h>

#include "kernels/prelude.h"

TOKENMILL_BEGIN_TARGET("avx512f,avx512bw,avx512vl,avx2,bmi,bmi2,popcnt,lzcnt")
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

inline uint32_t equal_keys(const uint64_t* keys, uint64_t key) {
    return _mm256_cmpeq_epi64_mask(*reinterpret_cast<const __m256i*>(keys), _mm256_set1_epi64x(key));
}

#include "kernels/body.inc"

}  // namespace tokenmill::avx512
TOKENMILL_END_TARGET
#endif
