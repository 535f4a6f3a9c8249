#include "json_lines.h"

#include <simdjson.h>

#include "kernels/kernels.h"

namespace tokenmill {

namespace {

// For simdjson, and for `Kernels::unescape`.
constexpr size_t kPadding = 128;

}  // namespace

struct JsonLines::Parser {
    const Kernels& kernels;
    simdjson::ondemand::parser parser{};
    std::string padded{};

    // Whether `value` is well formed. On Demand checks only what is read, so this reads all of it.
    bool check(simdjson::ondemand::value value, int depth);
    // Checks the object, and finds the string at `path` in it, still escaped.
    bool find(simdjson::ondemand::object object, std::span<const std::string> path, std::string_view& escaped);
    bool add_text(const char* line, size_t size, size_t readable, std::span<const std::string> path,
                  Buffer<char>& texts);
};

bool JsonLines::Parser::check(simdjson::ondemand::value value, int depth) {
    using simdjson::ondemand::json_type;
    constexpr int kDeepest = 64;
    json_type type;
    if (depth > kDeepest || value.type().get(type)) return false;
    simdjson::ondemand::value inner;
    bool null = false;
    switch (type) {
        case json_type::object:
            for (auto field : value.get_object()) {
                if (field.unescaped_key().error() || field.value().get(inner) || !check(inner, depth + 1)) return false;
            }
            return true;
        case json_type::array:
            for (auto element : value.get_array()) {
                if (std::move(element).get(inner) || !check(inner, depth + 1)) return false;
            }
            return true;
        case json_type::string: return !value.get_string().error();
        case json_type::number: return !value.get_double().error();
        case json_type::boolean: return !value.get_bool().error();
        default: return !value.is_null().get(null) && null;
    }
}

bool JsonLines::Parser::find(simdjson::ondemand::object object, std::span<const std::string> path,
                             std::string_view& escaped) {
    int found = 0;
    for (auto field : object) {
        std::string_view key;
        simdjson::ondemand::value value;
        if (field.escaped_key().get(key) || key.find('\\') != key.npos || field.value().get(value)) return false;
        if (key != path.front()) {
            if (!check(value, 0)) return false;
            continue;
        }
        ++found;
        if (simdjson::ondemand::object inner; path.size() > 1) {
            if (value.get(inner) || !find(inner, path.subspan(1), escaped)) return false;
            continue;
        }
        // The token runs from the opening quote up to the next comma or brace.
        const std::string_view token = value.raw_json_token();
        if (value.get_raw_json_string().error()) return false;
        escaped = token.substr(1, token.rfind('"') - 1);
    }
    // Parsers disagree about a repeated key, so the caller's decides.
    return found == 1;
}

bool JsonLines::Parser::add_text(const char* line, size_t size, size_t readable, std::span<const std::string> path,
                                 Buffer<char>& texts) {
    if (readable < size + kPadding) line = padded.assign(line, size).append(kPadding, ' ').data();
    simdjson::ondemand::document document;
    simdjson::ondemand::object object;
    std::string_view escaped;
    if (parser.iterate(line, size, size + kPadding).get(document) || document.get(object)) return false;
    if (!find(object, path, escaped) || !document.at_end()) return false;
    const char* end = kernels.unescape(escaped, texts.room(escaped.size() + kPadding));
    if (end) texts.end_at(end);
    return end;
}

JsonLines::JsonLines(std::vector<std::string> path, const std::string& instructions)
    : path_(std::move(path)), parser_(new Parser{choose_kernels(instructions)}) {
    if (path_.empty()) throw std::invalid_argument("the path must name a field");
}

JsonLines::~JsonLines() = default;

void JsonLines::parse(std::string_view data, size_t length, Texts& texts) {
    if (length > data.size()) throw std::invalid_argument("the length is past the end of the data");
    const std::string_view lines = data.substr(0, length);
    texts.data.room(length + kPadding);
    texts.offsets.push_back(0);
    for (size_t begin = 0, end = 0; begin < length; begin = end + 1, ++texts.line_count) {
        end = std::min(lines.find('\n', begin), length);
        if (lines[begin] != '{' && lines.substr(begin, end - begin).find_first_not_of(" \t\r") == lines.npos) continue;
        if (parser_->add_text(data.data() + begin, end - begin, data.size() - begin, path_, texts.data)) {
            texts.offsets.push_back(texts.data.size());
            texts.lines.push_back(texts.line_count);
        } else {
            const uint64_t row[] = {texts.line_count, begin, end};
            texts.doubtful.append(row);
        }
    }
    // The parser keeps buffers for the longest line that it has seen.
    if (parser_->parser.capacity() > 16 << 20) parser_.reset(new Parser{parser_->kernels});
}

}  // namespace tokenmill
