#include "tokenizer.h"

#include "kernels/kernels.h"
#include "match/match_encoder.h"
#include "merge/merge_encoder.h"

namespace tokenmill {

namespace {

std::unique_ptr<Encoder> make_encoder(const Vocabulary& vocabulary, std::string_view merges, const Tuning& tuning) {
    const Kernels& kernels = choose_kernels(tuning.instructions);
    const std::string& model = vocabulary.model;
    if (model == "gpt2" || model == "gemma4") return make_bpe(vocabulary, merges, kernels, tuning.general_splitter);
    if (model == "llama") return make_spm(vocabulary, kernels, tuning.general_splitter);
    if (model == "bert") return make_wordpiece(vocabulary, kernels);
    if (model == "t5") return make_unigram(vocabulary, kernels);
    if (model == "rwkv") return make_rwkv(vocabulary, kernels);
    throw Unsupported("the core does not have the tokenizer kind \"" + model + "\"");
}

void require(bool holds, const char* complaint) {
    if (!holds) throw std::invalid_argument(complaint);
}

}  // namespace

Tokenizer::Tokenizer(const VocabularySource& source, const Tuning& tuning)
    : vocabulary_(source),
      specials_(vocabulary_, choose_kernels(tuning.instructions)),
      encoder_(make_encoder(vocabulary_, source.merges, tuning)) {}

void Tokenizer::reset() {
    encoder_->reset();
    out_.ids.reset();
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
                    literal.position <= offsets[literal.document + 1] && literal.token < vocabulary_.size(),
                "literals must be sorted, lie inside their documents and be ids of the vocabulary");
        previous = literal;
    }
    uint64_t reached = 0;
    for (const Range& range : batch.trusted) {
        require(reached <= range.begin && range.begin <= range.end, "trusted ranges must be sorted and apart");
        reached = range.end;
    }
    for (const auto tokens : {batch.prefix, batch.suffix}) {
        for (const Token token : tokens)
            require(token < vocabulary_.size(), "prefix and suffix must be ids of the vocabulary");
    }
}

Output& Tokenizer::encode(const Batch& batch) {
    check(batch);
    reset();
    specials_.begin_batch(batch.data.substr(0, batch.offsets.back()));
    out_.with_spans = batch.with_spans;
    out_.ends.push_back(0);
    // Enough for most text, so that the ids are not moved as they grow.
    out_.ids.room((batch.offsets.back() - batch.offsets.front()) / 2);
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
        if (range.end - range.begin <= kLargestDocument) {
            add_document(batch, range, {first_literal, literal});
        } else {
            refused_[document] = "it is larger than 1 GiB";
        }
        encoder_->end_document(out_);
    }
    encoder_->flush(out_);
    if (encoder_->can_fail()) refuse_failures();
    return out_;
}

void Tokenizer::add_document(const Batch& batch, Range range, std::span<const Literal> literals) {
    const std::string_view text = batch.data.substr(range.begin, range.end - range.begin);
    const auto size = static_cast<uint32_t>(text.size());
    const Trust trust{batch.parse_special, trusted_};
    for (const Token token : batch.prefix) add_token(token, {0, 0});
    uint32_t begin = 0, before = 0;
    for (size_t i = 0; i <= literals.size(); ++i) {
        const uint32_t position =
            i < literals.size() ? static_cast<uint32_t>(literals[i].position - range.begin) : size;
        const uint32_t after = i < literals.size() ? vocabulary_.attributes[literals[i].token] : 0;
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
    encoder_->add_text(text.substr(span.begin, span.end - span.begin), first, out_);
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
