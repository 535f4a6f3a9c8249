// The BPE and SPM families.
#pragma once

#include <memory>

#include "encoder.h"
#include "kernels/kernels.h"

namespace tokenmill {

// `general` takes the plainest way to words: the general matcher, no cuts at junctions.
std::unique_ptr<Encoder> make_bpe(const Vocabulary& vocabulary, std::string_view merges, const Kernels& kernels,
                                  bool general);
std::unique_ptr<Encoder> make_spm(const Vocabulary& vocabulary, const Kernels& kernels, bool general);

}  // namespace tokenmill
