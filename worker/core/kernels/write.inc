// Writing ids; kernels.h describes these loops.

#ifndef TOKENMILL_AVX512
Token* write_values(const WordCache::Value* values, size_t count, Token* to) {
    using FourIds [[gnu::vector_size(16)]] = uint32_t;
    const auto ids_of = [](const WordCache::Value& value) { return load<FourIds>(&value) & kNoToken; };
    // The loads come first: where speculation is restricted, a load waits for each earlier store's address.
    for (; count >= 4; count -= 4, values += 4) {
        const uint32_t counts[] = {values[0].inline_count(), values[1].inline_count(), values[2].inline_count(),
                                   values[3].inline_count()};
        const FourIds ids[] = {ids_of(values[0]), ids_of(values[1]), ids_of(values[2]), ids_of(values[3])};
        for (int i = 0; i < 4; to += counts[i++]) std::memcpy(to, &ids[i], sizeof(FourIds));
    }
    for (; count; --count, to += values++->inline_count()) {
        const FourIds ids = ids_of(*values);
        std::memcpy(to, &ids, sizeof ids);
    }
    return to;
}
#endif

template <size_t kCount>
inline void copy_ids(const Token* from, Token* to) {
    using Eight [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = Token;
    for (size_t i = 0; i < kCount; i += 8) *(Eight*)(to + i) = *(const Eight*)(from + i);
}

Token* fill_gaps(std::span<const Token> draft, const Filling*& next, Token* to) {
    // No id but a gap's has all the bits of its third byte.
    static_assert(kNoToken >> 16 == 0xFF && kMostTokens >> 16 < 0xFF);
    constexpr uint64_t kThirdBytes = 0x4444444444444444;
    const Filling* filling = next;
    const Token* from = draft.data();
    for (const Token* const end = from + draft.size();;) {
        const uint64_t gaps = Block(reinterpret_cast<const char*>(from)).equal(0xFF) & kThirdBytes;
        copy_ids<16>(from, to);
        if (!gaps && end - from > 16) {
            from += 16, to += 16;
            continue;
        }
        const ptrdiff_t before = gaps ? lowest(gaps) / 4 : 16;
        if (before >= end - from) {
            next = filling;
            return to + (end - from);
        }
        from += before + 1, to += before;
        const auto [ids, count] = *filling++;
        copy_ids<Filling::kReadable>(ids, to);
        if (count > Filling::kReadable) [[unlikely]]
            std::copy_n(ids, count, to);
        to += count;
    }
}
