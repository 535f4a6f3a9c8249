// The loops that every word goes through; kernels.h describes them. words_avx512.inc takes several words at a time.

size_t make_keys(const char* text, size_t begin, std::span<const uint32_t> ends, const WordCache::Entry* front,
                 WordCache::Key* keys, const WordCache::Entry** entries) {
    size_t taken = 0;
#pragma GCC unroll 4
    for (; taken < ends.size(); ++taken) {
        const size_t end = ends[taken], size = end - begin;
        if (size > WordCache::kShortWord) [[unlikely]]
            break;
        keys[taken] = WordCache::short_key(text + begin, size, false);
        begin = end;
    }
    // A loop of its own: reading the halves of a vector just stored would wait for the store.
#pragma GCC unroll 4
    for (size_t i = 0; i < taken; ++i)
        __builtin_prefetch(entries[i] = front + WordCache::index(keys[i], WordCache::kFrontBits));
    return taken;
}

uint64_t take_values(const WordCache::Key* keys, const WordCache::Entry* const* entries, size_t count,
                     WordCache::Value* values) {
    uint64_t right = 0;
#pragma GCC unroll 4
    for (size_t index = count; index--;) {
        const WordCache::Entry& entry = *entries[index];
        right = 2 * right + WordCache::same(entry.key, keys[index]);
        values[index] = entry.value;
    }
    return ~right & UINT64_MAX >> (64 - count);
}

Token* write_values(const WordCache::Value* values, size_t count, Token* to) {
    using FourIds [[gnu::vector_size(16)]] = uint32_t;
    const auto ids_of = [](const WordCache::Value& value) { return load<FourIds>(&value) & kNoToken; };
    for (const WordCache::Value* const end = values + count; values != end; to = values++->write(to)) {
        // Four at a time share one test.
        for (; end - values >= 4; values += 4) {
            const uint32_t counts[] = {values[0].inline_count(), values[1].inline_count(), values[2].inline_count(),
                                       values[3].inline_count()};
            if ((counts[0] | counts[1] | counts[2] | counts[3]) == WordCache::Value::kElsewhere) [[unlikely]]
                break;
            const FourIds ids[] = {ids_of(values[0]), ids_of(values[1]), ids_of(values[2]), ids_of(values[3])};
            for (int i = 0; i < 4; to += counts[i++]) std::memcpy(to, &ids[i], sizeof(FourIds));
        }
        if (values == end) break;
    }
    return to;
}
