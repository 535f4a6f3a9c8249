#include "match/normalizer.h"

#include "match/match_encoder.h"
#include "utf8.h"

namespace tokenmill {

Normalizer::Normalizer(const Vocabulary& vocabulary)
    : add_prefix_(vocabulary.flag("add_space_prefix", false)),
      squeeze_(vocabulary.flag("remove_extra_whitespaces", false)) {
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
        for (int next = 0; next < 0x80; ++next) {
            const char pair[] = {static_cast<char>(byte), static_cast<char>(next)};
            const auto rule = rule_for({pair, 2});
            simple_[byte] = rule && rule->read < 2 && rule->replacement.size() == 1 ? rule->replacement[0] : 0;
            if (!simple_[byte]) break;
        }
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
    const auto write_space = [&](Span origin) {
        out.spaces.push_back(static_cast<uint32_t>(out.text.size()));
        write(utf8::kEscapedSpace, origin);
    };

    // A squeezed run of spaces is written when a word follows it. The first word gets one too, asked for or not.
    bool owes_prefix = add_prefix_ && !squeeze_;
    bool in_word = false;
    Span last_space{0, 0};
    for (size_t at = 0; at < text.size();) {
        if (simple_[static_cast<uint8_t>(text[at])] && !with_origins && !owes_prefix) {
            at = copy_ascii(text, at, in_word, out);
        }
        const auto rule = rule_for(text.substr(at));
        if (!rule) return false;
        const Span origin = span_of(at, rule->taken);
        for (const char& byte : rule->replacement) {
            if (byte == ' ') {
                last_space = origin;
                if (!squeeze_) write_space(origin);
            } else {
                if (std::exchange(owes_prefix, false)) write_space(span_of(at, 0));
                if (squeeze_ && !in_word) write_space(last_space);
                write({&byte, 1}, origin);
            }
            in_word = byte != ' ';
        }
        at += rule->taken;
    }
    return true;
}

// The loop of `normalize` for simple bytes, without a branch at each space. It leaves at least the last byte.
size_t Normalizer::copy_ascii(std::string_view text, size_t at, bool& in_word, Normalized& out) const {
    const size_t stop = std::min(text.size() - 1, at + 4096);
    char* to = out.text.room(4 * (stop - at));
    uint32_t* space = out.spaces.room(stop - at);
    const char* const start = out.text.data();
    const size_t squeeze = squeeze_;
    size_t after_word = in_word;
    for (; at < stop; ++at) {
        const char byte = simple_[static_cast<uint8_t>(text[at])];
        if (!byte || text[at + 1] & 0x80) break;
        const size_t word = byte != ' ';
        const size_t escape = squeeze ? word & ~after_word : word ^ 1;
        *space = static_cast<uint32_t>(to - start);
        space += escape;
        std::memcpy(to, utf8::kEscapedSpace.data(), 4);
        to += 3 * escape;
        *to = byte;
        to += word;
        after_word = word;
    }
    in_word = after_word;
    out.text.end_at(to);
    out.spaces.end_at(space);
    return at;
}

}  // namespace tokenmill
