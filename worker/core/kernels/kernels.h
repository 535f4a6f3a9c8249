// The loops that are compiled once for each instruction set, and chosen when a tokenizer is built.
#pragma once

#include <string_view>
#include <vector>

#include "merge/lanes.h"
#include "split/splitter.h"
#include "word_cache.h"

namespace tokenmill {

// Appends the end of each word. The text is valid UTF-8, followed by 128 spaces that can be read.
// `flags` are those of `CharacterClasses`.
using Scan = void (*)(std::string_view text, const uint8_t* flags, Buffer<uint32_t>& ends);

// A token's first byte, and a range for its second.
struct Opening {
    uint8_t first, second_low, second_high;
};

struct Kernels {
    const char* name;
    // Null if this scanner has no vector loop.
    Scan (*scan_for)(Scanner);
    // For vocabularies without a pattern: words end where the kind of character changes and no token can cross.
    void (*scan_junctions)(std::string_view text, const Junctions&, Buffer<uint32_t>& ends);
    void (*merge_narrow)(const PairTable&, Lanes<16>&);
    void (*merge_wide)(const PairTable&, Lanes<64>&);
    // Writes the text of a JSON string, given without its quotes, and returns its end; null for a bad escape or a lone
    // surrogate. It may read and write 128 bytes too far.
    char* (*unescape)(std::string_view escaped, char* to);
    // Writes code points of `width` bytes each, and returns the end; null for a surrogate. It may write 16 bytes too
    // far.
    char* (*to_utf8)(const void* units, size_t count, int width, char* to);
    // A place in the text before which no opening stands. The text is not empty.
    size_t (*find_opening)(std::string_view text, std::span<const Opening> openings);

    // These three may read and write `kOverrun` words too far.
    static constexpr size_t kOverrun = 16;
    // Makes each word's key and prefetches its entry in `front`. Stops at a long word, and returns how many it took.
    size_t (*make_keys)(const char* text, size_t begin, std::span<const uint32_t> ends, const WordCache::Entry* front,
                        WordCache::Key* keys, const WordCache::Entry** entries);
    // Takes the value of 1 to 64 entries, right or wrong. Returns a bit for each that is wrong.
    uint64_t (*take_values)(const WordCache::Key* keys, const WordCache::Entry* const* entries, size_t count,
                            WordCache::Value* values);
    // Returns the end of the ids. A value that lies elsewhere has their address as its place.
    Token* (*write_values)(const WordCache::Value* values, size_t count, Token* to);
};

// Those that this processor can run, best first.
std::vector<const Kernels*> usable_kernels();
// The best, if the name is empty.
const Kernels& choose_kernels(const std::string& name);

namespace scalar {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}
namespace neon {
extern const Kernels kernels;
}

}  // namespace tokenmill
