#include "split/splitter.h"

#include "split/matcher.h"

namespace tokenmill {

std::unique_ptr<Splitter> make_splitter(const PreTokenizer& pre, bool) { return make_matcher(pre.patterns); }

}  // namespace tokenmill
