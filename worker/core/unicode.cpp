#include "unicode.h"

#include <algorithm>
#include <span>

namespace tokenmill::unicode {

uint8_t flag_table[kCodePoints];

namespace {

struct Run {
    char32_t first;
    char32_t last;
    int32_t value;
};

#include "unicode_tables.inc"

[[maybe_unused]] const bool filled = [] {
    for (const Run& run : flag_runs) std::fill(flag_table + run.first, flag_table + run.last + 1, run.value);
    return true;
}();

// Zero between the runs.
int32_t find(std::span<const Run> runs, char32_t point) {
    if (point < runs.front().first) return 0;
    const Run& run = std::ranges::upper_bound(runs, point, {}, &Run::first)[-1];
    return point <= run.last ? run.value : 0;
}

}  // namespace

char32_t lower(char32_t point) {
    if (point < 0x80) return point >= 'A' && point <= 'Z' ? point + ('a' - 'A') : point;
    return point + find(lower_offsets, point);
}

char32_t base(char32_t point) {
    const char32_t found = find(bases, point);
    return found ? found : point;
}

}  // namespace tokenmill::unicode
