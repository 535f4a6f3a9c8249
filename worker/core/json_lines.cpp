#include "json_lines.h"

#include <simdjson.h>

namespace tokenmill {

struct JsonLines::Parser : simdjson::dom::parser {};

namespace {

bool find_string(simdjson::dom::element element, const std::vector<std::string>& path, std::string_view& text) {
    for (const std::string& name : path) {
        simdjson::dom::object object;
        if (element.get(object)) return false;
        int found = 0;
        for (const auto field : object) {
            if (field.key != name) continue;
            element = field.value;
            ++found;
        }
        // Parsers disagree about a repeated key, so the caller's decides.
        if (found != 1) return false;
    }
    return !element.get(text);
}

}  // namespace

JsonLines::JsonLines(std::vector<std::string> path) : path_(std::move(path)), parser_(std::make_unique<Parser>()) {}

JsonLines::~JsonLines() = default;

void JsonLines::parse(std::string_view data, size_t length, Texts& texts) {
    if (length > data.size()) throw std::invalid_argument("the length is past the end of the data");
    const std::string_view lines = data.substr(0, length);
    texts.data.room(length);
    texts.offsets.push_back(0);
    for (size_t begin = 0, end = 0; begin < length; begin = end + 1, ++texts.line_count) {
        end = std::min(lines.find('\n', begin), length);
        if (lines.substr(begin, end - begin).find_first_not_of(" \t\r") == lines.npos) continue;
        const bool unpadded = data.size() - end < simdjson::SIMDJSON_PADDING;
        simdjson::dom::element root;
        std::string_view text;
        if (parser_->parse(data.data() + begin, end - begin, unpadded).get(root) || !find_string(root, path_, text)) {
            const uint64_t row[] = {texts.line_count, begin, end};
            texts.doubtful.append(row);
            continue;
        }
        texts.data.append({reinterpret_cast<const uint8_t*>(text.data()), text.size()});
        texts.offsets.push_back(texts.data.size());
        texts.lines.push_back(texts.line_count);
    }
    // The parser keeps buffers for the longest line that it has seen.
    if (parser_->capacity() > 16 << 20) parser_ = std::make_unique<Parser>();
}

}  // namespace tokenmill
