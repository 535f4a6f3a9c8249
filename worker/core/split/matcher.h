// The general splitter: it applies any list of patterns, in time linear in the text.
#pragma once

#include <span>

#include "split/splitter.h"

namespace tokenmill {

std::unique_ptr<Splitter> make_matcher(std::span<const std::string> patterns);

}  // namespace tokenmill
