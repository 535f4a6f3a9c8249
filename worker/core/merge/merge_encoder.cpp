#include "merge/merge_encoder.h"

#include <functional>
#include <optional>

#include "merge/merger.h"
#include "merge/rewrite.h"
#include "utf8.h"

namespace tokenmill {

namespace {

using Alphabet = MergeRules::Alphabet;

enum class SpaceInFront { Never, OfDocument, OfEveryStretch };

// How one vocabulary differs from another. Threads share it. With neither `scan` nor `make_splitter`, words end at
// junctions.
struct Recipe {
    std::unique_ptr<MergeRules> rules;
    Rewriting rewriting;
    SpaceInFront space = SpaceInFront::Never;
    std::optional<WholeWords> whole;
    Merger::Fallback fallback = Merger::Fallback::ByteTokens;
    Scan scan = nullptr;
    std::optional<CharacterClasses> classes;
    std::function<std::unique_ptr<Splitter>()> make_splitter;
    bool general = false;
};

// Cuts before each U+2581 and around runs of newlines.
struct MarkedWords : Splitter {
    void split(std::string_view text, std::vector<uint32_t>& ends) override {
        for (uint32_t at = 1; at < text.size(); ++at) {
            if ((text[at] == '\n') != (text[at - 1] == '\n') || text.substr(at).starts_with(utf8::kEscapedSpace))
                ends.push_back(at);
        }
        ends.push_back(static_cast<uint32_t>(text.size()));
    }
};

struct OneWord : Splitter {
    void split(std::string_view text, std::vector<uint32_t>& ends) override {
        ends.push_back(static_cast<uint32_t>(text.size()));
    }
};

class MergeEncoder final : public WordEncoder {
public:
    MergeEncoder(const Vocabulary& vocabulary, std::shared_ptr<const Recipe> recipe, const Kernels& kernels)
        : WordEncoder(kernels),
          vocabulary_(vocabulary),
          shared_(std::move(recipe)),
          merger_(vocabulary, *recipe_.rules, kernels, recipe_.whole ? &*recipe_.whole : nullptr, recipe_.fallback) {
        if (recipe_.make_splitter) splitter_ = recipe_.make_splitter();
        if (!recipe_.general) junctions_ = &recipe_.rules->junctions;
    }

    std::unique_ptr<Encoder> sibling() const override {
        return std::make_unique<MergeEncoder>(vocabulary_, shared_, kernels_);
    }

    void add_text(const Stretch& stretch, Output& out) override {
        const std::string_view text = stretch.text;
        const size_t begin = out.ids.size();
        const std::string_view prefix = space_in_front(text, stretch.first);
        const bool as_it_is = stretch.is_valid() && recipe_.rewriting.rewrite == Rewrite::None;
        if (as_it_is) {
            add_staged(stage(prefix, text, out), out);
        } else if (const std::string rewritten = rewrite_text(prefix, text, recipe_.rewriting, nullptr);
                   recipe_.rewriting.keep_invalid) {
            flush(out);
            merger_.merge_invalid(rewritten, out.ids);
        } else {
            add_staged(stage({}, rewritten, out), out);
        }
        if (!out.with_spans) return;
        flush(out);
        if (as_it_is && prefix.empty() && !recipe_.rewriting.escape_spaces) return add_spans(text, {}, begin, out);
        std::vector<Span> origins;
        const std::string seen = rewrite_text(prefix, text, recipe_.rewriting, &origins);
        add_spans(seen, origins, begin, out);
    }

    void reset() override {
        WordEncoder::reset();
        edges_.reset();
        if (split_ends_.capacity() > 1 << 22) split_ends_ = std::vector<uint32_t>();
    }

    bool can_fail() const override { return merger_.can_fail(); }

private:
    void resolve(std::span<const Word> words, Buffer<Token>& ids, Span* ranges) override {
        merger_.merge(words, ids, ranges);
    }

    // The rules give a space the symbol of U+2581, so the text needs no escaping.
    std::string_view space_in_front(std::string_view text, bool first) const {
        const bool escaped = recipe_.rewriting.escape_spaces;
        if (recipe_.space == SpaceInFront::OfEveryStretch) return " ";
        if (recipe_.space == SpaceInFront::Never || !first) return "";
        if (text.starts_with(utf8::kEscapedSpace) || (escaped && text[0] == ' ')) return "";
        return escaped ? " " : utf8::kEscapedSpace;
    }

    void add_staged(std::string_view staged, Output& out) {
        edges_.clear();
        edges_.push_back(0);
        if (splitter_) {
            split_ends_.clear();
            splitter_->split(staged, split_ends_);
            edges_.append(split_ends_);
        } else if (recipe_.scan) {
            recipe_.scan(staged, recipe_.classes->flags(), edges_);
        } else {
            kernels_.scan_junctions(staged, recipe_.rules->junctions, edges_);
        }
        add_words(staged, edges_, out);
    }

    // Lays the ids from `begin` on over the text that the merges saw. With no `origins`, that is the text itself.
    void add_spans(std::string_view seen, std::span<const Span> origins, size_t begin, Output& out) const {
        size_t at = 0;
        for (size_t index = begin; index < out.ids.size(); ++index) {
            size_t size = 0;
            // A byte that has no token is dropped, so the next token may lie further on.
            while (at < seen.size() && !(size = match(out.ids[index], seen.substr(at)))) ++at;
            const size_t first = std::min(at, seen.size() - 1), last = std::min(at += size, seen.size()) - 1;
            out.spans.push_back(origins.empty() ? Span{static_cast<uint32_t>(first), static_cast<uint32_t>(last + 1)}
                                                : Span{origins[first].begin, origins[last].end});
        }
    }

    // How many bytes at the start of `text` this token stands for.
    size_t match(Token token, std::string_view text) const {
        if (token == kNoToken) return 1;
        const std::string_view spelling = recipe_.rules->symbols[token];
        if (!spelling.empty() && text.starts_with(spelling)) return spelling.size();
        if (recipe_.fallback == Merger::Fallback::Unknown) return utf8::announced_size(text[0]);
        return merger_.byte_token(text[0]) == token;
    }

    const Vocabulary& vocabulary_;
    const std::shared_ptr<const Recipe> shared_;
    const Recipe& recipe_ = *shared_;
    Merger merger_;
    std::unique_ptr<Splitter> splitter_;
    Buffer<uint32_t> edges_;
    std::vector<uint32_t> split_ends_;
};

}  // namespace

std::unique_ptr<Encoder> make_bpe(const Vocabulary& vocabulary, const VocabularySource& source, const Kernels& kernels,
                                  bool general) {
    const std::string name = vocabulary.model == "gemma4" ? "gemma4" : vocabulary.pre;
    const PreTokenizer* pre = find_pre_tokenizer(name);
    if (!pre || (pre->escape_spaces && (pre->byte_level || pre->ignore_merges))) {
        throw Unsupported("the core does not have the pre-tokenizer \"" + name + "\"");
    }
    const auto shared = std::make_shared<Recipe>();
    Recipe& recipe = *shared;
    const Alphabet characters = pre->escape_spaces ? Alphabet::CharactersWithEscapedSpaces : Alphabet::Characters;
    recipe.rules = MergeRules::from_merges(vocabulary, source.merges, pre->byte_level ? Alphabet::Bytes : characters,
                                           general ? nullptr : kernels.merge_columns);
    if (general) recipe.rules->head_start.reset();
    recipe.rewriting = {pre->rewrite, pre->escape_spaces, false};
    recipe.general = general;
    if (vocabulary.setting("metaspace.prepend_scheme", "never") == "first") recipe.space = SpaceInFront::OfDocument;
    // No GGUF has the keys that start with "json.". They say what a tokenizer.json does, where no name does.
    if (vocabulary.flag("json.prepend", false)) recipe.space = SpaceInFront::OfEveryStretch;
    if (vocabulary.flag("json.ignore_merges", pre->ignore_merges)) {
        recipe.whole.emplace(vocabulary, *recipe.rules, WholeWords::Which::All);
    } else if (pre->whole_newlines) {
        recipe.whole.emplace(vocabulary, *recipe.rules, WholeWords::Which::Newlines);
    }
    if (pre->byte_level) recipe.fallback = Merger::Fallback::PrintableBytes;
    if (pre->rewrite == Rewrite::FoldAndSqueeze) recipe.fallback = Merger::Fallback::Unknown;

    if (pre->rewrite == Rewrite::MarkWords) {
        recipe.make_splitter = [] { return std::make_unique<MarkedWords>(); };
    } else if (pre->escape_spaces && !general) {
        // These split only around runs of newlines, which is one more place that no token crosses.
        for (int byte = 0; byte < 256; ++byte) {
            recipe.rules->junctions.set_joins(static_cast<char>(byte), '\n', false);
            recipe.rules->junctions.set_joins('\n', static_cast<char>(byte), false);
        }
    } else {
        const CharacterClasses& classes = recipe.classes.emplace(source.classes);
        if (!general) recipe.scan = kernels.scan_for(pre->scanner);
        if (!recipe.scan) recipe.make_splitter = [pre, &classes] { return make_splitter(*pre, classes); };
    }
    return std::make_unique<MergeEncoder>(vocabulary, shared, kernels);
}

std::unique_ptr<Encoder> make_spm(const Vocabulary& vocabulary, const Kernels& kernels, bool general) {
    const auto shared = std::make_shared<Recipe>();
    Recipe& recipe = *shared;
    recipe.rules = MergeRules::from_scores(vocabulary);
    recipe.rewriting = {Rewrite::None, true, true};
    recipe.fallback = Merger::Fallback::ByteTokensOrFail;
    recipe.general = general;
    if (vocabulary.flag("add_space_prefix", true)) recipe.space = SpaceInFront::OfEveryStretch;
    if (general) recipe.make_splitter = [] { return std::make_unique<OneWord>(); };
    return std::make_unique<MergeEncoder>(vocabulary, shared, kernels);
}

}  // namespace tokenmill
