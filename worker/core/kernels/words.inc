// Looking words up, one at a time; kernels.h describes these loops. Some instruction sets have their own.

size_t make_keys(const char* text, const uint32_t* edges, size_t count, WordCache::Key* keys) {
    size_t taken = 0;
#pragma GCC unroll 4
    for (; taken < count; ++taken) {
        const size_t begin = edges[taken], size = edges[taken + 1] - begin;
        if (size > WordCache::kShortWord) [[unlikely]]
            break;
        keys[taken] = WordCache::short_key(text + begin, size, false);
    }
    return taken;
}

inline void place_eight(const WordCache::Key* keys, uint32_t* places) {
    for (size_t i = 0; i < 8; ++i) {
        const uint64_t number = WordCache::hash(keys[i]) >> (64 - WordCache::kFrontBits);
        places[i] = static_cast<uint32_t>(number * sizeof(WordCache::Entry));
    }
}

// Returns a bit for each value that is right.
inline uint64_t take_eight(const char* front, const uint32_t* places, const WordCache::Key* keys,
                           WordCache::Value* values) {
    uint64_t right = 0;
    for (size_t i = 8; i--;) {
        const auto& entry = *reinterpret_cast<const WordCache::Entry*>(front + places[i]);
        right = 2 * right + WordCache::same(entry.key, keys[i]);
        values[i] = entry.value;
    }
    return right;
}
