// Included inside an instruction set's namespace, after its `kName`, `Block`, `smallest` and `equal_keys`.
namespace {

#include "kernels/classes.inc"
#include "kernels/merge.inc"
#include "kernels/scanners.inc"
#include "kernels/unescape.inc"
// These build on scanners.inc.
#include "kernels/deepseek3.inc"
#include "kernels/gpt4o.inc"

Scan scan_for(Scanner scanner) {
    switch (scanner) {
        case Scanner::Llama3: return scan_llama3<unicode::Letter, true>;
        case Scanner::Qwen2: return scan_llama3<unicode::Letter, false>;
        case Scanner::Qwen35: return scan_llama3<unicode::Letter | unicode::Mark, false>;
        case Scanner::Gpt2: return scan_gpt2<false>;
        case Scanner::DigitsGpt2: return scan_gpt2<true>;
        case Scanner::Gpt4o: return scan_gpt4o<true, true>;
        case Scanner::Tekken: return scan_gpt4o<false, false>;
        case Scanner::DeepSeek3: return scan_deepseek3;
        default: return nullptr;
    }
}

}  // namespace

const Kernels kernels{kName, scan_for, scan_junctions, merge_lanes<16>, merge_lanes<64>, unescape};
