#include "merge/rewrite.h"

#include "unicode.h"
#include "utf8.h"

namespace tokenmill {

std::string rewrite_text(std::string_view prefix, std::string_view text, const Rewriting& how,
                         std::vector<Span>* origins) {
    constexpr char32_t kEscapedSpace = 0x2581, kNonJoiner = 0x200C, kDottedCapitalI = 0x130;
    std::string result(how.escape_spaces && prefix == " " ? utf8::kEscapedSpace : prefix);
    result.reserve(text.size() + text.size() / 2);
    const auto note = [&](uint32_t begin, uint32_t end) {
        while (origins && origins->size() < result.size()) origins->push_back({begin, end});
    };
    note(0, 0);
    char32_t previous = prefix.empty() ? '\n' : kEscapedSpace;
    for (uint32_t at = 0; at < text.size();) {
        auto [code, size] = utf8::decode(text, at);
        if (code == ' ' && how.escape_spaces) code = kEscapedSpace;
        if (how.rewrite == Rewrite::MarkWords && previous == '\n' && code != '\n' && code != kEscapedSpace) {
            result += utf8::kEscapedSpace;
            note(at, at);
        }
        if (code == 0xFFFD && size == 1 && how.keep_invalid) {
            result += text[at];
        } else if (how.rewrite == Rewrite::FoldAndSqueeze) {
            if (unicode::flags(code) & unicode::Whitespace) {
                if (!result.ends_with(' ')) result += ' ';
            } else if (code == kDottedCapitalI) {
                result += "i\xCC\x87";
            } else {
                utf8::append(result, unicode::lower(code));
            }
        } else if (how.rewrite != Rewrite::DropNonJoiners || code != kNonJoiner ||
                   (previous != '[' && previous != '<')) {
            utf8::append(result, code);
        }
        note(at, at + size);
        previous = code;
        at += size;
    }
    return result;
}

}  // namespace tokenmill
