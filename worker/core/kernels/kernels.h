// The loops that are compiled once for each instruction set, and chosen when a tokenizer is built.
#pragma once

#include <string_view>
#include <vector>

#include "merge/lanes.h"
#include "split/splitter.h"

namespace tokenmill {

// Appends the end of each word. The text is valid UTF-8, followed by 128 spaces that can be read.
using Scan = void (*)(std::string_view text, Buffer<uint32_t>& ends);

struct Kernels {
    const char* name;
    // Null if this scanner has no vector loop.
    Scan (*scan_for)(Scanner);
    // For vocabularies without a pattern: words end where the kind of character changes and no token can cross.
    void (*scan_junctions)(std::string_view text, const Junctions&, Buffer<uint32_t>& ends);
    // With `ruled`, the lanes hold their first rules already.
    void (*merge_narrow)(const PairTable&, Lanes<16>&, bool ruled);
    void (*merge_wide)(const PairTable&, Lanes<64>&, bool ruled);
    // Writes the text of a JSON string, given without its quotes, and returns its end; null for a bad escape or a lone
    // surrogate. It may read and write 128 bytes too far.
    char* (*unescape)(std::string_view escaped, char* to);
};

// Those that this processor can run, best first.
std::vector<const Kernels*> usable_kernels();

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
