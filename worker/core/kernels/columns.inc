// The loop of merge/columns.h. Each step goes over all the words before the next starts, so that waits for memory
// overlap.

#if defined(TOKENMILL_AVX2) || defined(TOKENMILL_AVX512)
constexpr uint32_t kAbreast = 8;
#else
constexpr uint32_t kAbreast = 4;
#endif
// A number for each of several words. Comparing gives a mask.
using Each [[gnu::vector_size(4 * kAbreast), gnu::may_alias]] = uint32_t;
using EachSigned [[gnu::vector_size(4 * kAbreast)]] = int32_t;

inline Each& each_at(uint32_t* numbers) { return *reinterpret_cast<Each*>(numbers); }
inline Each least(Each a, Each b) { return a < b ? a : b; }
// Of numbers below 2^31, since AVX2 compares only signed ones.
inline EachSigned is_below(Each a, Each b) { return (EachSigned)a < (EachSigned)b; }

// Four numbers for each word, from its offset in bytes.
struct Fours {
    Each numbers[4];

    Fours(const void* table, const uint32_t* offsets) {
        const auto* const bytes = static_cast<const char*>(table);
#if defined(TOKENMILL_AVX2) || defined(TOKENMILL_AVX512)
        const auto two = [&](int word) {
            const __m256i low = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i*)(bytes + offsets[word])));
            return _mm256_inserti128_si256(low, _mm_loadu_si128((const __m128i*)(bytes + offsets[word + 4])), 1);
        };
        const __m256i a = two(0), b = two(1), c = two(2), d = two(3);
        const __m256i ab_low = _mm256_unpacklo_epi32(a, b), ab_high = _mm256_unpackhi_epi32(a, b);
        const __m256i cd_low = _mm256_unpacklo_epi32(c, d), cd_high = _mm256_unpackhi_epi32(c, d);
        numbers[0] = (Each)_mm256_unpacklo_epi64(ab_low, cd_low);
        numbers[1] = (Each)_mm256_unpackhi_epi64(ab_low, cd_low);
        numbers[2] = (Each)_mm256_unpacklo_epi64(ab_high, cd_high);
        numbers[3] = (Each)_mm256_unpackhi_epi64(ab_high, cd_high);
#else
        for (size_t i = 0; i < 4; ++i) {
            const auto of = [&](int word) { return load<uint32_t>(bytes + offsets[word] + 4 * i); };
            numbers[i] = Each{of(0), of(1), of(2), of(3)};
        }
#endif
    }
};

inline bool any(EachSigned mask) {
#if defined(TOKENMILL_AVX2) || defined(TOKENMILL_AVX512)
    return _mm256_movemask_ps((__m256)mask);
#else
    return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

// A merge's number with a row in its low bits, so that the least is the best merge, and of those the leftmost.
constexpr uint32_t kRowBits = 4, kNoOrder = RuleIndex::kNone << kRowBits;
static_assert(Columns::kRows == 1 << kRowBits);

// A pair of each word on its way through the index.
struct Question {
    alignas(32) uint32_t offsets[kAbreast];
    Each tags;
    // kNone for the words that have no such pair, and otherwise 0.
    Each absent;

    void ask(const RuleIndex& index, Each left, Each right, EachSigned present) {
        const auto [bucket, tag] = RuleIndex::locate(left, right, index.size);
        each_at(offsets) = bucket * uint32_t{sizeof(RuleIndex::Bucket)} & (Each)present;
        tags = tag;
        absent = ~(Each)present & RuleIndex::kNone;
    }

    void prefetch(const RuleIndex& index) const {
        for (const uint32_t offset : offsets)
            __builtin_prefetch(reinterpret_cast<char*>(index.buckets.data()) + offset);
    }

    Each order(const RuleIndex& index) const {
        const auto [slots] = Fours(index.buckets.data(), offsets);
        // A slot with the right tag leaves only its number, which is less than any slot with another.
        const Each found = least(least(slots[0] ^ tags, slots[1] ^ tags), least(slots[2] ^ tags, slots[3] ^ tags));
        return (least(found, least(slots[3], Each{} + RuleIndex::kNone)) | absent) << kRowBits;
    }
};

// The words of one vector.
struct Band {
    uint32_t column, rows;
    // For each row, the order of the merge with the next.
    Each orders[Columns::kRows + 1];
    Each best;
    alignas(32) uint32_t merge_offsets[kAbreast];
    // The row that is being merged with the next, or one past all rows.
    Each at;
    Question before, after;

    Each& symbols(Columns& columns, uint32_t row) const { return each_at(&columns.symbols[row][column]); }

    void start(const RuleIndex& index, Columns& columns, Question* questions) {
        const Each counts = each_at(columns.counts + column);
        rows = columns.counts[std::min(column + kAbreast, columns.used) - 1];
        for (uint32_t row = 0; row < rows; row += 4) {
            const auto [four] = Fours(columns.source + row, columns.starts + column);
            for (uint32_t i = 0; i < 4; ++i) symbols(columns, row + i) = four[i];
        }
        for (uint32_t row = 0; row + 1 < rows; ++row) {
            const EachSigned present = is_below(Each{} + (row + 1), counts);
            questions[row].ask(index, symbols(columns, row), symbols(columns, row + 1), present);
        }
        best = Each{} + kNoOrder;
        for (uint32_t row = 0; row + 1 < rows; ++row) {
            orders[row] = questions[row].order(index);
            best = least(best, orders[row] | row);
        }
        orders[rows - 1] = Each{} + kNoOrder;
        each_at(columns.last_merges + column) = Each{};
    }

    // False if every word is done.
    bool choose(Columns& columns) {
        const EachSigned merges =
            is_below(best, Each{} + kNoOrder) & (each_at(columns.last_merges + column) != Columns::kFailed);
        each_at(merge_offsets) = (best >> kRowBits) * uint32_t{sizeof(Merge)} & (Each)merges;
        at = merges ? best % Columns::kRows : Each{} + 2 * Columns::kRows;
        return any(merges);
    }

    void prefetch_merges(const RuleIndex& index) const {
        const auto* const merges = reinterpret_cast<const char*>(index.merges.data());
        for (const uint32_t offset : merge_offsets) __builtin_prefetch(merges + offset);
    }

    void prefetch_rules(const RuleIndex& index) const {
        before.prefetch(index);
        after.prefetch(index);
    }

    // Joins each word's pair, moves its later symbols up, and asks for the rules of the new neighbours.
    void join(const RuleIndex& index, Columns& columns) {
        static_assert(std::endian::native == std::endian::little, "a rule's result is its first half");
        const auto [merge] = Fours(index.merges.data(), merge_offsets);
        const Each result = merge[2], place = at;
        Each* cell = &symbols(columns, 0);
        constexpr size_t kDown = Columns::kStride / kAbreast;
        Each previous{}, first{}, second{}, next{}, above{}, here = *cell, row{};
        EachSigned was_here{}, is_past{};
#pragma GCC unroll 1
        for (const Each* const end = cell + --rows * kDown; cell != end; cell += kDown, row += 1) {
            const Each below = cell[kDown];
            const EachSigned is_here = row == place;
            previous |= above & (Each)is_here;
            first |= here & (Each)is_here;
            second |= below & (Each)is_here;
            next |= below & (Each)was_here;
            is_past |= was_here;
            *cell = is_past < 0 ? below : is_here ? result : here;
            above = here, here = below, was_here = is_here;
        }
        const EachSigned merges = is_below(place, Each{} + Columns::kRows);
        const EachSigned is_right = (first == merge[0]) & (second == merge[1]);
        Each &counts = each_at(columns.counts + column), &last_merges = each_at(columns.last_merges + column);
        counts += (Each)merges;
        last_merges = merges ? (is_right ? best >> kRowBits : Each{} + Columns::kFailed) : last_merges;
        before.ask(index, previous, result, merges & (place != 0));
        after.ask(index, result, next, is_below(place + 1, counts));
    }

    void reorder(const RuleIndex& index) {
        const Each left = before.order(index), right = after.order(index), place = at;
        Each row{}, least_order = Each{} + kNoOrder;
        EachSigned is_here = place == 0, is_past{};
#pragma GCC unroll 1
        for (uint32_t i = 0; i < rows; ++i) {
            const EachSigned is_next = row + 1 == place;
            const Each order = is_past < 0 ? orders[i + 1] : is_here < 0 ? right : is_next ? left : orders[i];
            orders[i] = order;
            least_order = least(least_order, order | row);
            is_past |= is_here;
            is_here = is_next;
            row += 1;
        }
        best = least_order;
    }
};

void merge_columns(const RuleIndex& index, Columns& columns) {
    Band bands[Columns::kMost / kAbreast];
    Band* active[Columns::kMost / kAbreast];
    Question questions[Columns::kRows];
    size_t count = 0;
    // A processor drops prefetches that come in a burst, so each band's go between the steps of the next.
    const auto choose = [&](Band* band, const Band* earlier) {
        active[count] = band;
        count += band->choose(columns);
        if (earlier) earlier->prefetch_merges(index);
        return band;
    };
    const Band* earlier = nullptr;
    for (uint32_t column = 0; column < columns.used; column += kAbreast) {
        Band& band = bands[column / kAbreast];
        band.column = column;
        band.start(index, columns, questions);
        earlier = choose(&band, earlier);
    }
    while (count) {
        earlier->prefetch_merges(index);
        for (size_t i = 0; i < count; ++i) {
            active[i]->join(index, columns);
            if (i) active[i - 1]->prefetch_rules(index);
        }
        active[count - 1]->prefetch_rules(index);
        earlier = nullptr;
        for (Band* const band : std::span(active, std::exchange(count, 0))) {
            band->reorder(index);
            earlier = choose(band, earlier);
        }
    }
}
