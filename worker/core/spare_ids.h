// The memory of large results that Python has let go of, kept for the next ones. The allocator would give it back to
// the system, and touching new pages can take a quarter of a batch's time.
#pragma once

#include <array>

#include "memory.h"
#include "vocabulary.h"

namespace tokenmill {

// Only a holder of the GIL uses it.
class SpareIds {
public:
    // Takes the memory of `ids`, if it is worth keeping.
    void keep(Buffer<Token>& ids) {
        if (ids.capacity() < kLeast || ids.capacity() > kMost) return;
        ids.clear();
        ids.swap(kept_[next_++ % kept_.size()]);
        // The oldest go first.
        for (size_t i = 0; total() > kMost; ++i) std::free(kept_[(next_ + i) % kept_.size()].release());
    }

    // Gives `ids` room for `count`, in a kept buffer if one fits. A new one has room for a larger result too.
    void lend(size_t count, Buffer<Token>& ids) {
        for (Buffer<Token>& kept : kept_) {
            if (kept.data() && kept.capacity() >= count && kept.capacity() <= 8 * count) return ids.swap(kept);
        }
        ids.room(count < kLeast ? count : std::max(count, std::min(2 * count, kMost / 2)));
    }

private:
    // In ids. Pages that a result never reached take no memory, and those are usually most.
    static constexpr size_t kLeast = 32 << 10, kMost = 32 << 20;

    size_t total() const {
        size_t sum = 0;
        for (const Buffer<Token>& kept : kept_) sum += kept.capacity();
        return sum;
    }

    std::array<Buffer<Token>, 16> kept_;
    size_t next_ = 0;
};

}  // namespace tokenmill
