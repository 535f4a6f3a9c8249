// The text as llama.cpp's merge loop would see it, for the rare cases where that is not the text itself, and for spans.
#pragma once

#include <string>
#include <vector>

#include "encoder.h"
#include "split/splitter.h"

namespace tokenmill {

struct Rewriting {
    Rewrite rewrite = Rewrite::None;
    bool escape_spaces = false;
    // SPM leaves invalid bytes as they are; BPE makes each a U+FFFD.
    bool keep_invalid = false;
};

// `prefix` goes in front. If `origins` is given, it gets the bytes of `text` that each byte of the result came from.
std::string rewrite_text(std::string_view prefix, std::string_view text, const Rewriting& how,
                         std::vector<Span>* origins);

}  // namespace tokenmill
