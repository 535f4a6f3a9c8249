// The core's front door: a batch of documents in, flat ids out.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "encoder.h"
#include "screen.h"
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
    // Whether the caller has put the texts into the normal form that the screen asks for.
    bool is_normal = false;
};

// What is known of a text's bytes.
enum class Encoding { Unchecked, Utf8, Ascii };

struct Text {
    std::string_view bytes;
    Encoding encoding;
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
    // For another thread. It shares the tables of `other`, which may be in use meanwhile, and has a cache of its own.
    Tokenizer(const Tokenizer& other);

    const Kernels& kernels() const { return kernels_; }
    uint32_t vocabulary_size() const { return vocabulary_->size(); }

    // The result lasts until the next call. `ends` starts with a 0. Throws invalid_argument for a malformed batch.
    Output& encode(const Batch& batch);
    // The same for texts that lie apart, of about `size` bytes in all. Each needs to last only until the next is asked
    // for. Of `options`, the members about data are not read.
    Output& encode(const Batch& options, size_t count, size_t size, const std::function<Text(size_t)>& text_at);
    // The last batch's documents that got no ids, with the reason.
    const std::map<size_t, std::string>& refused() const { return refused_; }
    // The next batch writes its ids into the memory of `ids`, which gets what was there for that.
    void swap_ids(Buffer<Token>& ids) { out_.ids.swap(ids); }
    // Frees what a huge batch took.
    void reset();

private:
    void check(const Batch& batch) const;
    void forget();
    void begin(const Batch& batch, size_t size);
    void begin_data(std::string_view data);
    Output& finish();
    const char* objection(const Batch& batch, Text text, bool has_literals);
    // `start` is the text's place in the data, where the literals count from.
    void add_document(const Batch& batch, size_t document, Text text, uint64_t start,
                      std::span<const Literal> literals);
    void add_accepted(const Batch& batch, std::string_view text, uint64_t start, std::span<const Literal> literals);
    void add_between(std::string_view text, Span within, bool first, const Trust& trust);
    void add_text(std::string_view text, Span span, bool first);
    void add_token(Token token, Span span);
    void refuse_failures();

    const Kernels& kernels_;
    const std::shared_ptr<const Vocabulary> vocabulary_;
    Specials specials_;
    // Only for a model whose library is not llama.cpp. What it objects to is refused, for that library to tokenize.
    std::optional<Screen> screen_;
    std::unique_ptr<Encoder> encoder_;
    Output out_;
    // Of the document in hand.
    std::vector<Span> trusted_;
    bool is_valid_ = false;
    std::map<size_t, std::string> refused_;
};

}  // namespace tokenmill
