// Merges all lanes in rounds: look up the pairs asked for, find each lane's best, join it and ask for its neighbours.

template <uint32_t kWidth>
void merge_lanes(const PairTable& pairs, Lanes<kWidth>& lanes, bool ruled) {
    constexpr uint32_t kCount = Lanes<kWidth>::kCount;
    uint64_t asked_keys[kCount * kWidth];
    const PairTable::Bucket* asked_buckets[kCount * kWidth];
    uint32_t asked_cells[kCount * kWidth];
    size_t asked = 0;
    // Written whether `wanted` or not: counting is cheaper than a branch that cannot be predicted.
    const auto ask = [&](size_t cell, Symbol left, Symbol right, bool wanted) {
        const uint64_t key = PairTable::key(left, right) & -uint64_t{wanted};
        __builtin_prefetch(asked_buckets[asked] = pairs.home(key));
        asked_keys[asked] = key;
        asked_cells[asked] = static_cast<uint32_t>(cell);
        asked += wanted;
    };

    // For each lane that still merges, a cell in it: after the search, that of its best pair.
    uint32_t cells[kCount];
    size_t active = lanes.used;
    for (uint32_t lane = 0; lane < active; ++lane) {
        cells[lane] = lane * kWidth;
        if (ruled) continue;
        const size_t last = lane * kWidth + __builtin_popcountll(lanes.alive[lane]) - 1;
        for (size_t cell = lane * kWidth; cell < last; ++cell) ask(cell, lanes.symbols[cell], lanes.symbols[cell + 1], true);
    }

    while (active) {
        for (size_t i = 0; i < asked; ++i) lanes.set_rule(asked_cells[i], pairs.find(asked_keys[i], asked_buckets[i]));
        asked = 0;

        size_t still = 0;
        for (size_t i = 0; i < active; ++i) {
            const uint32_t base = cells[i] / kWidth * kWidth;
            const uint32_t best = smallest<kWidth>(lanes.orders + base);
            cells[still] = base + best % kWidth;
            still += best != UINT32_MAX;
        }
        active = still;

        for (size_t i = 0; i < active; ++i) {
            const size_t cell = cells[i], at = cell % kWidth, base = cell - at;
            uint64_t& alive = lanes.alive[cell / kWidth];
            const uint64_t before = alive & ((uint64_t{1} << at) - 1);
            const uint64_t later = alive & ~uint64_t{1} << at;
            const uint64_t after = later & (later - 1);
            alive ^= later ^ after;
            const Symbol merged = lanes.symbols[cell] = lanes.results[cell];
            lanes.orders[cell] = lanes.orders[base + __builtin_ctzll(later)] = UINT32_MAX;
            const size_t left = base + 63 - __builtin_clzll(before | 1);
            const size_t right = base + __builtin_ctzll(after | uint64_t{1} << (kWidth - 1));
            ask(left, lanes.symbols[left], merged, before != 0);
            ask(cell, merged, lanes.symbols[right], after != 0);
        }
    }
}
