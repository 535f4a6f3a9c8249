// The words that go through the cache's loops together. All of it stays in the processor's first cache.
#pragma once

#include "word_cache.h"

namespace tokenmill {

struct Round {
    static constexpr size_t kWords = 192;
    static constexpr size_t kOverrun = 16;
    // A word's entry is prefetched this many words before it is read.
    static constexpr size_t kAhead = 32;

    alignas(64) WordCache::Key keys[kWords + kOverrun]{};
    alignas(64) WordCache::Value values[kWords + kOverrun]{};
    // In bytes from the start of the front table.
    alignas(64) uint32_t places[kWords + kOverrun + kAhead]{};
    // The numbers of the words that the front table lacks.
    uint32_t doubts[kWords + 64]{};
    size_t count = 0, doubt_count = 0;
};

}  // namespace tokenmill
