// The plain twin of the vector kernels: for other processors, and for tests to compare with.
#include "kernels/prelude.h"

namespace tokenmill::scalar {

constexpr const char* kName = "scalar";

// 64 bytes of text. Each question is answered with a bit for each byte.
struct Block {
    explicit Block(const char* text) : bytes(reinterpret_cast<const uint8_t*>(text)) {}

    // Bytes that lie from `low` to `high` once `bits` are set in them.
    uint64_t between(uint8_t low, uint8_t high, uint8_t bits = 0) const {
        uint64_t found = 0;
        for (int i = 0; i < 64; ++i)
            found |= uint64_t{static_cast<uint8_t>((bytes[i] | bits) - low) <= high - low} << i;
        return found;
    }
    uint64_t equal(uint8_t byte) const { return between(byte, byte); }
    uint64_t high() const { return between(0x80, 0xFF); }

    const uint8_t* bytes;
};

template <uint32_t kWidth>
uint32_t smallest(const uint32_t* values) {
    uint32_t best = values[0];
    for (uint32_t i = 1; i < kWidth; ++i) best = std::min(best, values[i]);
    return best;
}

inline uint64_t value_of(const PairTable::Bucket& bucket, uint64_t key) { return bucket.value_of(key); }

#include "kernels/body.inc"

}  // namespace tokenmill::scalar
