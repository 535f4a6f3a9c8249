// A round's way through the cache's front table, on its instruction set's `place_eight` and `take_eight`.

void check_front(const WordCache::Entry* entries, Round& round) {
    const auto* const front = reinterpret_cast<const char*>(entries);
    const size_t count = round.count;
    const auto prefetch_eight = [&](size_t at) {
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; ++i) __builtin_prefetch(front + round.places[at + i]);
    };
    // A loop of its own: with fewer steps that wait for each other, the processor runs several turns at once.
    for (size_t at = 0; at < count; at += 8) place_eight(round.keys + at, round.places + at);
    for (size_t at = 0; at < std::min(count, Round::kAhead); at += 8) prefetch_eight(at);
    uint64_t rights[Round::kWords / 64];
    for (size_t first = 0; first < count; first += 64) {
        uint64_t right = 0;
        for (size_t at = first; at < std::min(count, first + 64); at += 8) {
            if (at + Round::kAhead < count) prefetch_eight(at + Round::kAhead);
            right |= take_eight(front, round.places + at, round.keys + at, round.values + at) << at % 64;
        }
        rights[first / 64] = count - first < 64 ? right | -bit(count - first) : right;
    }
    uint32_t* doubt = round.doubts;
    for (uint32_t first = 0; first < count; first += 64) doubt = append_positions(doubt, first, ~rights[first / 64]);
    round.doubt_count = static_cast<size_t>(doubt - round.doubts);
}
