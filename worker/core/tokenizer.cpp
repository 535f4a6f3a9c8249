#include "tokenizer.h"

#include "kernels/kernels.h"
#include "match/match_encoder.h"
#include "merge/merge_encoder.h"

namespace tokenmill {

namespace {

std::unique_ptr<Encoder> make_encoder(const Vocabulary& vocabulary, const VocabularySource& source,
                                      const Tuning& tuning) {
    const Kernels& kernels = choose_kernels(tuning.instructions);
    const std::string& model = vocabulary.model;
    if (model == "gpt2" || model == "gemma4") return make_bpe(vocabulary, source, kernels, tuning.general_splitter);
    if (model == "llama") return make_spm(vocabulary, kernels, tuning.general_splitter);
    if (model == "bert") return make_wordpiece(vocabulary, kernels);
    if (model == "t5") return make_unigram(vocabulary, source.exact_scores, kernels);
    if (model == "rwkv") return make_rwkv(vocabulary, kernels);
    throw Unsupported("the core does not have the tokenizer kind \"" + model + "\"");
}

void require(bool holds, const char* complaint) {
    if (!holds) throw std::invalid_argument(complaint);
}

}  // namespace

Tokenizer::Tokenizer(const VocabularySource& source, const Tuning& tuning)
    : kernels_(choose_kernels(tuning.instructions)),
      vocabulary_(std::make_shared<const Vocabulary>(source)),
      specials_(Specials::spellings_in(*vocabulary_),
                source.screen.marks.empty() ? Specials::Precedence::Longest : Specials::Precedence::Leftmost, kernels_),
      encoder_(make_encoder(*vocabulary_, source, tuning)) {
    if (!source.screen.marks.empty()) screen_.emplace(source.screen, kernels_);
}

Tokenizer::Tokenizer(const Tokenizer& other)
    : kernels_(other.kernels_),
      vocabulary_(other.vocabulary_),
      specials_(other.specials_),
      screen_(other.screen_),
      encoder_(other.encoder_->sibling()) {}

void Tokenizer::reset() {
    out_.ids.reset();
    forget();
}

void Tokenizer::forget() {
    encoder_->reset();
    out_.ids.clear();
    out_.ends.reset();
    out_.spans.reset();
    refused_.clear();
}

void Tokenizer::check(const Batch& batch) const {
    const auto& offsets = batch.offsets;
    require(!offsets.empty() && std::is_sorted(offsets.begin(), offsets.end()) && offsets.back() <= batch.data.size(),
            "offsets must rise, and lie inside the data");
    Literal previous{};
    for (const Literal& literal : batch.literals) {
        require(literal.document >= previous.document && literal.position >= previous.position &&
                    literal.document < offsets.size() - 1 && literal.position >= offsets[literal.document] &&
                    literal.position <= offsets[literal.document + 1] && literal.token < vocabulary_->size(),
                "literals must be sorted, lie inside their documents and be ids of the vocabulary");
        previous = literal;
    }
    uint64_t reached = 0;
    for (const Range& range : batch.trusted) {
        require(reached <= range.begin && range.begin <= range.end, "trusted ranges must be sorted and apart");
        reached = range.end;
    }
}

void Tokenizer::begin(const Batch& batch, size_t size) {
    for (const auto tokens : {batch.prefix, batch.suffix}) {
        for (const Token token : tokens)
            require(token < vocabulary_->size(), "prefix and suffix must be ids of the vocabulary");
    }
    forget();
    trusted_.clear();
    out_.with_spans = batch.with_spans;
    out_.ends.push_back(0);
    // Enough for most text, so that the ids are not moved as they grow.
    out_.ids.room(size / 2);
}

void Tokenizer::begin_data(std::string_view data) {
    specials_.begin_batch(data);
    if (screen_) screen_->begin_batch(data);
}

Output& Tokenizer::finish() {
    encoder_->flush(out_);
    if (encoder_->can_fail()) refuse_failures();
    return out_;
}

Output& Tokenizer::encode(const Batch& options, size_t count, size_t size, const std::function<Text(size_t)>& text_at) {
    begin(options, size);
    for (size_t document = 0; document < count; ++document) {
        const Text text = text_at(document);
        begin_data(text.bytes);
        add_document(options, document, text, 0, {});
    }
    return finish();
}

Output& Tokenizer::encode(const Batch& batch) {
    check(batch);
    begin(batch, batch.offsets.back() - batch.offsets.front());
    begin_data(batch.data.substr(0, batch.offsets.back()));
    auto literal = batch.literals.begin();
    auto trusted = batch.trusted.begin();
    for (size_t document = 0; document + 1 < batch.offsets.size(); ++document) {
        const Range range{batch.offsets[document], batch.offsets[document + 1]};
        const auto first_literal = literal;
        while (literal != batch.literals.end() && literal->document == document) ++literal;
        trusted_.clear();
        for (; trusted != batch.trusted.end() && trusted->begin < range.end; ++trusted) {
            const auto inside = [&](uint64_t at) {
                return static_cast<uint32_t>(std::clamp(at, range.begin, range.end) - range.begin);
            };
            trusted_.push_back({inside(trusted->begin), inside(trusted->end)});
            if (trusted->end > range.end) break;
        }
        const Text text{batch.data.substr(range.begin, range.end - range.begin), Encoding::Unchecked};
        add_document(batch, document, text, range.begin, {first_literal, literal});
    }
    return finish();
}

const char* Tokenizer::objection(const Batch& batch, Text text, bool has_literals) {
    if (text.bytes.size() > kLargestDocument) return "it is larger than 1 GiB";
    if (!screen_) return nullptr;
    if (!is_valid_ || (has_literals && screen_->doubts_ids())) return Screen::kDoubted;
    const bool controls_count = batch.parse_special || !trusted_.empty();
    return screen_->objection(text.bytes, text.encoding == Encoding::Ascii, controls_count, batch.is_normal);
}

void Tokenizer::add_document(const Batch& batch, size_t document, Text text, uint64_t start,
                             std::span<const Literal> literals) {
    is_valid_ = text.encoding != Encoding::Unchecked || utf8::is_valid(text.bytes);
    if (const char* const reason = objection(batch, text, !literals.empty())) {
        refused_[document] = reason;
    } else {
        add_accepted(batch, text.bytes, start, literals);
    }
    encoder_->end_document(out_);
}

void Tokenizer::add_accepted(const Batch& batch, std::string_view text, uint64_t start,
                             std::span<const Literal> literals) {
    const auto size = static_cast<uint32_t>(text.size());
    const Trust trust{batch.parse_special, trusted_};
    for (const Token token : batch.prefix) add_token(token, {0, 0});
    uint32_t begin = 0, before = 0;
    for (size_t i = 0; i <= literals.size(); ++i) {
        const uint32_t position = i < literals.size() ? static_cast<uint32_t>(literals[i].position - start) : size;
        const uint32_t after = i < literals.size() ? vocabulary_->attributes[literals[i].token] : 0;
        uint32_t end = position;
        while (before & kStripsRight && begin < end && Specials::is_strippable(text[begin])) ++begin;
        while (after & kStripsLeft && begin < end && Specials::is_strippable(text[end - 1])) --end;
        add_between(text, {begin, end}, i == 0, trust);
        if (i < literals.size()) add_token(static_cast<Token>(literals[i].token), {position, position});
        begin = position;
        before = after;
    }
    for (const Token token : batch.suffix) add_token(token, {size, size});
    if (out_.with_spans) encoder_->flush(out_);
}

void Tokenizer::add_between(std::string_view text, Span within, bool first, const Trust& trust) {
    uint32_t begin = within.begin;
    for (const Specials::Match& match : specials_.find(text, within, trust)) {
        add_text(text, {begin, match.taken.begin}, std::exchange(first, false));
        add_token(match.token, match.span);
        begin = match.taken.end;
    }
    add_text(text, {begin, within.end}, first);
}

void Tokenizer::add_text(std::string_view text, Span span, bool first) {
    if (span.begin == span.end) return;
    if (out_.with_spans) encoder_->flush(out_);
    const size_t known = out_.spans.size();
    // A token or an id may stand in the middle of a character.
    const auto is_edge = [&](uint32_t at) { return at == text.size() || !utf8::is_continuation(text[at]); };
    const bool known_valid = is_valid_ && is_edge(span.begin) && is_edge(span.end);
    encoder_->add_text({text.substr(span.begin, span.end - span.begin), first, known_valid}, out_);
    for (size_t i = known; i < out_.spans.size(); ++i) {
        out_.spans[i].begin += span.begin;
        out_.spans[i].end += span.begin;
    }
}

void Tokenizer::add_token(Token token, Span span) {
    encoder_->add_token(token, out_);
    if (out_.with_spans) out_.spans.push_back(span);
}

void Tokenizer::refuse_failures() {
    uint64_t begin = 0, kept = 0;
    for (size_t document = 0; document + 1 < out_.ends.size(); ++document) {
        const uint64_t end = out_.ends[document + 1];
        if (std::count(out_.ids.data() + begin, out_.ids.data() + end, kNoToken)) {
            refused_[document] = "the vocabulary has no token for one of its characters";
        } else {
            for (uint64_t from = begin; from < end; ++from, ++kept) {
                out_.ids[kept] = out_.ids[from];
                if (out_.with_spans) out_.spans[kept] = out_.spans[from];
            }
        }
        out_.ends[document + 1] = kept;
        begin = end;
    }
    out_.ids.truncate(kept);
    if (out_.with_spans) out_.spans.truncate(kept);
}

}  // namespace tokenmill
