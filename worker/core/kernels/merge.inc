// Merges all lanes in rounds: find each lane's best pair, ask for the rules of its neighbours, then join it.

inline uint64_t find_rule(const PairTable& pairs, uint64_t key) {
    const PairTable::Bucket* bucket = pairs.home(key);
    if (key < bucket->keys[3]) [[unlikely]]
        return pairs.find(key, bucket);
    return ~value_of(*bucket, key);
}

template <uint32_t kWidth>
void set_first_rules(const PairTable& pairs, Lanes<kWidth>& lanes) {
    uint64_t keys[Lanes<kWidth>::kCount * kWidth];
    uint32_t cells[Lanes<kWidth>::kCount * kWidth];
    size_t count = 0;
    for (const uint32_t lane : std::span(lanes.unruled, std::exchange(lanes.unruled_count, 0))) {
        const uint32_t last = lane * kWidth + highest(lanes.alive[lane]);
        for (uint32_t cell = lane * kWidth; cell < last; cells[count++] = cell++) {
            __builtin_prefetch(pairs.home(keys[count] = PairTable::key(lanes.symbols[cell], lanes.symbols[cell + 1])));
        }
    }
    for (size_t i = 0; i < count; ++i) lanes.set_rule(cells[i], find_rule(pairs, keys[i]));
}

template <uint32_t kWidth>
void merge_lanes(const PairTable& pairs, Lanes<kWidth>& lanes) {
    struct Join {
        uint64_t left_key, right_key;
        // The cells of the symbol before the pair, and of its first half.
        uint32_t left, first;
    };
    Join joins[Lanes<kWidth>::kCount];
    // For each lane that is not done, the cell of its best pair.
    uint32_t best[Lanes<kWidth>::kCount];
    // A short text has too few new words to hide the waits for memory, so it pays to avoid some.
    const bool few = lanes.used <= 8;
    set_first_rules(pairs, lanes);
    for (uint32_t lane = 0; lane < lanes.used; ++lane) best[lane] = lane * kWidth;

    for (size_t active = lanes.used; active;) {
        for (const uint32_t cell : std::span(best, std::exchange(active, 0))) {
            const uint32_t base = cell / kWidth * kWidth, order = smallest<kWidth>(lanes.orders + base);
            best[active] = base + order % kWidth;
            active += order != UINT32_MAX;
        }

        Join* end = joins;
        for (const uint32_t cell : std::span(best, active)) {
            const uint32_t lane = cell / kWidth, base = lane * kWidth, at = cell % kWidth;
            const uint64_t alive = lanes.alive[lane];
            const uint64_t before = alive & (bit(at) - 1), later = alive & ~uint64_t{1} << at,
                           after = later & (later - 1);
            const uint32_t left = base + highest(before | 1), right = base + lowest(after | bit(kWidth - 1));
            const Symbol result = lanes.results[base + at];
            // At a word's end the key is that of symbols too large to exist, which is cheaper than a branch.
            uint64_t left_key = PairTable::key(lanes.symbols[left], result) | -uint64_t{!before};
            uint64_t right_key = PairTable::key(result, lanes.symbols[right]) | -uint64_t{!after};
            if (few) left_key = pairs.sifted(left_key), right_key = pairs.sifted(right_key);
            __builtin_prefetch(pairs.home(left_key));
            __builtin_prefetch(pairs.home(right_key));
            *end++ = {left_key, right_key, left, cell};
            lanes.symbols[cell] = result;
            lanes.orders[base + lowest(later)] = UINT32_MAX;
            lanes.alive[lane] = alive ^ later ^ after;
        }

        for (const Join* next = joins; next != end; ++next) {
            const Join join = *next;
            const uint64_t left_rule = find_rule(pairs, join.left_key), right_rule = find_rule(pairs, join.right_key);
            // In this order: at a word's start, `left` is `first`.
            lanes.set_rule(join.left, left_rule);
            lanes.set_rule(join.first, right_rule);
        }
    }
}
