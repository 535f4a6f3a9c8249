// What a tokenizer family implements: ids for a stretch of text that holds no special token.
#pragma once

#include <memory>
#include <string_view>

#include "memory.h"
#include "utf8.h"
#include "vocabulary.h"

namespace tokenmill {

struct Span {
    uint32_t begin;
    uint32_t end;
};

struct Output {
    Buffer<Token> ids;
    // Where in `ids` each document ends.
    Buffer<uint64_t> ends;
    // With `with_spans`, the bytes that each id came from.
    Buffer<Span> spans;
    bool with_spans = false;
};

struct Stretch {
    // Not empty, and cannot be read past its end.
    std::string_view text;
    // Whether it opens its document.
    bool first;
    // If not, it may be UTF-8 all the same.
    bool known_valid;

    bool is_valid() const { return known_valid || utf8::is_valid(text); }
};

// An encoder may hold output back until `flush`, to work on many short documents at once.
class Encoder {
public:
    virtual ~Encoder() = default;

    // An encoder for another thread, with the same tables and a cache of its own. This one may be in use meanwhile.
    virtual std::unique_ptr<Encoder> sibling() const = 0;

    // With `out.with_spans`, nothing is held back, and each id gets a span counted from the start of the stretch.
    virtual void add_text(const Stretch& stretch, Output& out) = 0;

    virtual void add_token(Token token, Output& out) { out.ids.push_back(token); }
    virtual void end_document(Output& out) { out.ends.push_back(out.ids.size()); }
    virtual void flush(Output&) {}
    // Forgets what is held back, and frees what a huge document took.
    virtual void reset() {}

    // Whether the output can hold kNoToken, which gets its document refused.
    virtual bool can_fail() const { return false; }
};

}  // namespace tokenmill
