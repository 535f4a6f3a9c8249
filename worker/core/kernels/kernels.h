// The loops that are compiled once for each instruction set, and chosen when a tokenizer is built.
#pragma once

#include <string_view>
#include <vector>

#include "merge/columns.h"
#include "merge/lanes.h"
#include "round.h"
#include "split/splitter.h"

namespace tokenmill {

// Appends the end of each word. The text is valid UTF-8, followed by 128 spaces that can be read.
// `flags` are those of `CharacterClasses`.
using Scan = void (*)(std::string_view text, const uint8_t* flags, Buffer<uint32_t>& ends);

// A token's first byte, and a range for its second.
struct Opening {
    uint8_t first, second_low, second_high;
};

// The ids for a gap in a draft. `kReadable` can be read, however few they are.
struct Filling {
    static constexpr size_t kReadable = 8;

    const Token* ids;
    size_t count;
};

struct Kernels {
    const char* name;
    // Null if this scanner has no vector loop.
    Scan (*scan_for)(Scanner);
    // For vocabularies without a pattern: words end where the kind of character changes and no token can cross.
    void (*scan_junctions)(std::string_view text, const Junctions&, Buffer<uint32_t>& ends);
    void (*merge_narrow)(const PairTable&, Lanes<16>&);
    void (*merge_wide)(const PairTable&, Lanes<64>&);
    ColumnMerger::Kernel merge_columns;
    // Writes the text of a JSON string, given without its quotes, and returns its end; null for a bad escape or a lone
    // surrogate. It may read and write 128 bytes too far.
    char* (*unescape)(std::string_view escaped, char* to);
    // Writes code points of `width` bytes each, and returns the end; null for a surrogate. It may write 16 bytes too
    // far.
    char* (*to_utf8)(const void* units, size_t count, int width, char* to);
    // A place in the text before which no opening stands. The text is not empty.
    size_t (*find_opening)(std::string_view text, std::span<const Opening> openings);

    // These four may read and write `Round::kOverrun` words or ids too far.
    // Makes the key of each word, which lies from one edge to the next. Stops at a long word, and returns how many it
    // took.
    size_t (*make_keys)(const char* text, const uint32_t* edges, size_t count, WordCache::Key* keys);
    // Gives each word of the round its place in the front table, and the value there, right or wrong. Lists the words
    // whose value is wrong. Each instruction set may have its own way to choose the place.
    void (*check_front)(const WordCache::Entry* front, Round& round);
    // Returns the end of the ids, which all lie in the values.
    Token* (*write_values)(const WordCache::Value* values, size_t count, Token* to);
    // Appends the draft, with the filling of each gap's number in its place.
    void (*fill_gaps)(std::span<const Token> draft, const Filling* fillings, Buffer<Token>& ids);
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
