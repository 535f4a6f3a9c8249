// The BPE and SPM families.
#pragma once

#include <memory>

#include "encoder.h"
#include "kernels/kernels.h"

namespace tokenmill {

// `general` takes the plainest way to words: the general matcher, no cuts at junctions, no head start.
std::unique_ptr<Encoder> make_bpe(const Vocabulary& vocabulary, const VocabularySource& source, const Kernels& kernels,
                                  bool general);
std::unique_ptr<Encoder> make_spm(const Vocabulary& vocabulary, const Kernels& kernels, bool general);

}  // namespace tokenmill
