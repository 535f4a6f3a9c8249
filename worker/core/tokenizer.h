// The core's front door: a batch of documents in, flat ids out.
#pragma once

#include <map>
#include <memory>

#include "encoder.h"
#include "specials.h"

namespace tokenmill {

struct Range {
    uint64_t begin, end;
};

// An id that passes through, at a position in the batch's data.
struct Literal {
    uint64_t document, position, token;
};

struct Batch {
    std::string_view data;
    // One more than the documents.
    std::span<const uint64_t> offsets;
    // Sorted. Control tokens that lie wholly inside one of these are recognised.
    std::span<const Range> trusted = {};
    std::span<const Literal> literals = {};
    std::span<const Token> prefix = {};
    std::span<const Token> suffix = {};
    bool parse_special = false;
    bool with_spans = false;
};

// The slow twins of the tuned loops, for tests.
struct Tuning {
    std::string instructions;
    bool general_splitter = false;
};

class Tokenizer {
public:
    // Positions are 32-bit, and invalid UTF-8 triples in size.
    static constexpr size_t kLargestDocument = size_t{1} << 30;

    Tokenizer(const VocabularySource& source, const Tuning& tuning);

    uint32_t vocabulary_size() const { return vocabulary_.size(); }

    // The result lasts until the next call. `ends` starts with a 0. Throws invalid_argument for a malformed batch.
    Output& encode(const Batch& batch);
    // The last batch's documents that got no ids, with the reason.
    const std::map<size_t, std::string>& refused() const { return refused_; }
    // Frees what a huge batch took.
    void reset();

private:
    void check(const Batch& batch) const;
    void add_document(const Batch& batch, Range range, std::span<const Literal> literals);
    void add_between(std::string_view text, Span within, bool first, const Trust& trust);
    void add_text(std::string_view text, Span span, bool first);
    void add_token(Token token, Span span);
    void refuse_failures();

    const Vocabulary vocabulary_;
    Specials specials_;
    std::unique_ptr<Encoder> encoder_;
    Output out_;
    std::vector<Span> trusted_;
    std::map<size_t, std::string> refused_;
};

}  // namespace tokenmill
