#include "match/normalizer.h"

#include "match/match_encoder.h"
#include "utf8.h"

namespace tokenmill {

Normalizer::Normalizer(const Vocabulary& vocabulary)
    : add_prefix_(vocabulary.flag("add_space_prefix", false)),
      squeeze_(vocabulary.flag("remove_extra_whitespaces", false)),
      keeps_last_space_(vocabulary.flag("json.keep_last_space", false)) {
    if (vocabulary.flag("normalizer.nfc", false)) throw Unsupported("it normalizes text to NFC");

    // The map is a size, that many bytes of a darts-clone trie, and then the replacements as C strings.
    if (const std::string_view map = vocabulary.charsmap; !map.empty()) {
        if (map.size() <= 4 || load<uint32_t>(map.data()) >= map.size() - 4) {
            throw std::invalid_argument("the character map is cut short");
        }
        const size_t size = load<uint32_t>(map.data());
        for (size_t at = 4; at <= size; at += 4) units_.push_back(load<uint32_t>(map.data() + at));
        replacements_ = map.substr(4 + size);
    }

    std::vector<Trie::Key> keys;
    for (Token token = 0; token < vocabulary.size(); ++token) {
        if (vocabulary.attributes[token] & kUserDefined) keys.push_back({vocabulary.text(token), token});
    }
    user_defined_ = Trie(std::move(keys));

    for (int byte = 1; byte < 0x80; ++byte) {
        for (int next = 0; next < 0x100; ++next) {
            const char pair[] = {static_cast<char>(byte), static_cast<char>(next)};
            const auto rule = rule_for({pair, 2});
            if (rule && rule->read < 2 && rule->replacement.size() == 1)
                simple_[load<uint16_t>(pair)] = rule->replacement[0];
        }
    }
    for (char32_t point = 0x80; point < stays_.size(); ++point) {
        std::string text;
        utf8::append(text, point);
        const auto rule = rule_for(text);
        stays_[point] = rule && rule->read < text.size() && rule->taken == text.size() && rule->replacement == text;
    }
}

std::optional<Normalizer::Rule> Normalizer::rule_for(std::string_view text) const {
    // llama.cpp spares any start of a user-defined token, even half a character.
    if (const size_t size = user_defined_.agreement(text)) return Rule{text.substr(0, size), size, size};

    const auto offset = [](uint32_t unit) { return unit >> 10 << (unit & 0x200 ? 8 : 0); };
    size_t taken = 0, read = 0, place = 0;
    if (!units_.empty()) {
        for (uint32_t node = offset(units_[0]); read < text.size() && text[read];) {
            const auto byte = static_cast<uint8_t>(text[read]);
            node ^= byte;
            if (node >= units_.size()) return {};
            const uint32_t unit = units_[node];
            if ((unit & 0x800000FF) != byte) break;
            node ^= offset(unit);
            ++read;
            if (unit & 0x100) {
                if (node >= units_.size()) return {};
                taken = read;
                place = units_[node] & 0x7FFFFFFF;
            }
        }
    }
    if (taken) {
        const size_t end = replacements_.find('\0', place);
        if (end == std::string_view::npos) return {};
        return Rule{replacements_.substr(place, end - place), taken, read};
    }
    const auto [point, size] = utf8::decode(text, 0);
    return Rule{point == 0xFFFD ? utf8::kReplacement : text.substr(0, size), size, read};
}

bool Normalizer::normalize(std::string_view text, bool with_origins, Normalized& out) const {
    const auto write = [&](std::string_view bytes, Span origin) {
        out.text.append(bytes);
        while (with_origins && out.origins.size() < out.text.size()) out.origins.push_back(origin);
    };

    // A squeezed run of spaces is written when a word follows it. The first word gets one too, asked for or not.
    bool owes_prefix = add_prefix_ && !squeeze_;
    bool in_word = false;
    Span last_space{0, 0};
    for (size_t at = 0; at < text.size();) {
        if (!with_origins && !owes_prefix) at = copy_simple(text, at, in_word, out);
        const auto rule = rule_for(text.substr(at));
        if (!rule) return false;
        const Span origin = span_of(at, rule->taken);
        for (const char& byte : rule->replacement) {
            if (byte == ' ') {
                last_space = origin;
                if (!squeeze_) write(utf8::kEscapedSpace, origin);
            } else {
                if (std::exchange(owes_prefix, false)) write(utf8::kEscapedSpace, span_of(at, 0));
                if (squeeze_ && !in_word) write(utf8::kEscapedSpace, last_space);
                write({&byte, 1}, origin);
            }
            in_word = byte != ' ';
        }
        at += rule->taken;
    }
    if (keeps_last_space_ && !in_word) {
        if (!out.text.size()) return false;
        write(utf8::kEscapedSpace, last_space);
    }
    return true;
}

// The loop of `normalize` for characters that need no rule, without a branch at each space. It leaves the last bytes.
size_t Normalizer::copy_simple(std::string_view text, size_t at, bool& in_word, Normalized& out) const {
    if (text.size() - at <= 4) return at;
    const size_t stop = std::min(text.size() - 4, at + 4096);
    char* to = out.text.room(4 * (stop - at) + 4);
    const size_t squeeze = squeeze_;
    size_t after_word = in_word;
    const auto open = [&](size_t word) {
        std::memcpy(to, utf8::kEscapedSpace.data(), 4);
        to += 3 * (squeeze ? word & ~after_word : word ^ 1);
        after_word = word;
    };
    while (at < stop) {
        if (const char byte = simple_[load<uint16_t>(&text[at])]) {
            open(byte != ' ');
            *to = byte;
            to += after_word;
            ++at;
        } else if (const auto [point, size] = utf8::decode(text, at); size > 1 && size < 4 && stays_[point]) {
            open(true);
            std::memcpy(to, &text[at], 4);
            to += size;
            at += size;
        } else {
            break;
        }
    }
    in_word = after_word;
    out.text.end_at(to);
    return at;
}

}  // namespace tokenmill
