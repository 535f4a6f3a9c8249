// Merges all lanes in rounds: find each lane's best pair, ask for the rules of its neighbours, then join it.

inline uint64_t find_rule(const PairTable& pairs, uint64_t key, const PairTable::Bucket* bucket) {
    const uint32_t matches = equal_keys(bucket->keys, key);
    uint64_t hit = -uint64_t{matches != 0};
    // Hides from the compiler that this is a condition, or it would branch on it.
    asm("" : "+r"(hit));
    if (bucket->inverted[3] & ~hit) [[unlikely]]
        return pairs.find(key, bucket);
    return ~(bucket->inverted[std::countr_zero(matches | 8)] & hit);
}

template <uint32_t kWidth>
void set_first_rules(const PairTable& pairs, Lanes<kWidth>& lanes) {
    uint64_t keys[Lanes<kWidth>::kCount * kWidth];
    uint32_t cells[Lanes<kWidth>::kCount * kWidth];
    size_t count = 0;
    for (uint32_t lane = 0; lane < lanes.used; ++lane) {
        const uint32_t last = lane * kWidth + highest(lanes.alive[lane]);
        for (uint32_t cell = lane * kWidth; cell < last; cells[count++] = cell++) {
            __builtin_prefetch(pairs.home(keys[count] = PairTable::key(lanes.symbols[cell], lanes.symbols[cell + 1])));
        }
    }
    for (size_t i = 0; i < count; ++i) lanes.set_rule(cells[i], find_rule(pairs, keys[i], pairs.home(keys[i])));
}

template <uint32_t kWidth>
void merge_lanes(const PairTable& pairs, Lanes<kWidth>& lanes, bool ruled) {
    struct Join {
        uint64_t left_key, right_key;
        const PairTable::Bucket *left_bucket, *right_bucket;
        // The cells of the symbol before the pair, and of its two halves.
        uint32_t left, first, second;
        Symbol result;
    };
    Join joins[Lanes<kWidth>::kCount];
    uint32_t best[Lanes<kWidth>::kCount];
    if (!ruled) set_first_rules(pairs, lanes);

    for (uint64_t active = lanes.used ? UINT64_MAX >> (64 - lanes.used) : 0; active;) {
        for (uint64_t rest = active; rest; rest &= rest - 1) {
            const uint32_t lane = lowest(rest);
            best[lane] = smallest<kWidth>(lanes.orders + lane * kWidth);
            active ^= uint64_t{best[lane] == UINT32_MAX} << lane;
        }

        Join* end = joins;
        for (uint64_t rest = active; rest; rest &= rest - 1) {
            const uint32_t lane = lowest(rest), base = lane * kWidth, at = best[lane] % kWidth;
            const uint64_t alive = lanes.alive[lane];
            const uint64_t before = alive & (bit(at) - 1), later = alive & ~uint64_t{1} << at,
                           after = later & (later - 1);
            const uint32_t left = base + highest(before | 1), right = base + lowest(after | bit(kWidth - 1));
            const Symbol result = lanes.results[base + at];
            // At a word's end the key is one that no rule has, which is cheaper than a branch.
            const uint64_t left_key = PairTable::key(lanes.symbols[left], result) | -uint64_t{!before};
            const uint64_t right_key = PairTable::key(result, lanes.symbols[right]) | -uint64_t{!after};
            *end = {left_key, right_key, pairs.home(left_key), pairs.home(right_key),
                    left,     base + at, base + lowest(later), result};
            __builtin_prefetch(end->left_bucket);
            __builtin_prefetch(end++->right_bucket);
            lanes.alive[lane] = alive ^ later ^ after;
        }

        for (const Join* next = joins; next != end; ++next) {
            const Join join = *next;
            const uint64_t left_rule = find_rule(pairs, join.left_key, join.left_bucket);
            const uint64_t right_rule = find_rule(pairs, join.right_key, join.right_bucket);
            lanes.symbols[join.first] = join.result;
            lanes.orders[join.second] = UINT32_MAX;
            // In this order: at a word's start, `left` is `first`.
            lanes.set_rule(join.left, left_rule);
            lanes.set_rule(join.first, right_rule);
        }
    }
}
