// Included inside an instruction set's namespace, after its `kName`, `Block`, `smallest` and `value_of`.
namespace {

#include "kernels/masks.inc"
// The others build on that.
#include "kernels/classes.inc"
#include "kernels/columns.inc"
#include "kernels/merge.inc"
#include "kernels/openings.inc"
#include "kernels/scanners.inc"
#include "kernels/transcode.inc"
#include "kernels/unescape.inc"
#ifdef TOKENMILL_AVX512
#include "kernels/words_avx512.inc"
#elif defined(TOKENMILL_AVX2)
#include "kernels/words_avx2.inc"
#else
#include "kernels/words.inc"
#endif
#include "kernels/front.inc"
#include "kernels/write.inc"
// These build on scanners.inc.
#include "kernels/deepseek3.inc"
#include "kernels/gpt4o.inc"

Scan scan_for(Scanner scanner) {
    switch (scanner) {
        case Scanner::Llama3: return scan_llama3<unicode::Letter, true>;
        case Scanner::Cl100k: return scan_cl100k;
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

const Kernels kernels{kName,   scan_for,     scan_junctions, merge_lanes<16>, merge_lanes<64>, merge_columns, unescape,
                      to_utf8, find_opening, make_keys,      check_front,     write_values,    fill_gaps};
