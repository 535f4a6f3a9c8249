#ifdef __aarch64__
#include <arm_neon.h>

#include "kernels/prelude.h"

namespace tokenmill::neon {

constexpr const char* kName = "neon";

struct Block {
    explicit Block(const char* text) : rows(vld4q_u8(reinterpret_cast<const uint8_t*>(text))) {}

    uint64_t between(uint8_t low, uint8_t high, uint8_t bits = 0) const {
        const auto row = [&](int i) {
            return vcleq_u8(vsubq_u8(vorrq_u8(rows.val[i], vdupq_n_u8(bits)), vdupq_n_u8(low)), vdupq_n_u8(high - low));
        };
        // The load dealt the bytes out to four rows, so shifting the rows into one another gathers their bits in order.
        const uint8x16_t four = vsriq_n_u8(vsriq_n_u8(row(3), row(2), 1), vsriq_n_u8(row(1), row(0), 1), 2);
        const uint8x8_t eight = vshrn_n_u16(vreinterpretq_u16_u8(vsriq_n_u8(four, four, 4)), 4);
        return vget_lane_u64(vreinterpret_u64_u8(eight), 0);
    }
    uint64_t equal(uint8_t byte) const { return between(byte, byte); }
    uint64_t high() const { return between(0x80, 0xFF); }

    uint8x16x4_t rows;
};

template <uint32_t kWidth>
uint32_t smallest(const uint32_t* values) {
    uint32x4_t four = vld1q_u32(values);
    for (uint32_t i = 4; i < kWidth; i += 4) four = vminq_u32(four, vld1q_u32(values + i));
    return vminvq_u32(four);
}

inline uint64_t value_of(const PairTable::Bucket& bucket, uint64_t key) {
    const auto half = [&](int i) {
        return vandq_u64(vld1q_u64(bucket.inverted + i), vceqq_u64(vld1q_u64(bucket.keys + i), vdupq_n_u64(key)));
    };
    const uint64x2_t two = vorrq_u64(half(0), half(2));
    return vgetq_lane_u64(two, 0) | vgetq_lane_u64(two, 1);
}

#include "kernels/body.inc"

}  // namespace tokenmill::neon
#endif
