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

void fill_gaps(std::span<const Token> draft, const Filling* fillings, Buffer<Token>& ids) {
    constexpr uint8_t kThirdByte = WordCache::kFirstGap >> 16;
    constexpr uint64_t kThirdBytes = 0x4444444444444444;
    static_assert(kMostTokens >> 16 < kThirdByte && kThirdByte < kNoToken >> 16);
    const Token *from = draft.data(), *const end = from + draft.size();
    Token* to = ids.room(draft.size() + Round::kOverrun);
    // The room that is not needed for the rest of the draft.
    const auto spare_room = [&] { return ids.capacity() - ids.size() - (end - from) - Round::kOverrun; };
    for (size_t spare = spare_room();;) {
        const uint64_t gaps = Block(reinterpret_cast<const char*>(from)).equal(kThirdByte) & kThirdBytes;
        copy_ids<16>(from, to);
        if (!gaps && end - from > 16) {
            from += 16, to += 16;
            continue;
        }
        const ptrdiff_t before = gaps ? lowest(gaps) / 4 : 16;
        if (before >= end - from) return ids.end_at(to + (end - from));
        const Filling filling = fillings[from[before] - WordCache::kFirstGap];
        from += before + 1, to += before;
        if (filling.count > spare) [[unlikely]] {
            ids.end_at(to);
            to = ids.room(filling.count + (end - from) + Round::kOverrun);
            spare = spare_room();
        }
        spare -= filling.count;
        copy_ids<Filling::kReadable>(filling.ids, to);
        if (filling.count > Filling::kReadable) [[unlikely]]
            std::copy_n(filling.ids, filling.count, to);
        to += filling.count;
    }
}
