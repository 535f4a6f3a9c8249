// The libFuzzer targets for the core. tools/fuzz.py builds this, and runs it once for each target.
#include <fuzzer/FuzzedDataProvider.h>

#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <cstdio>
#include <filesystem>
#include <fstream>

#include "json_lines.h"
#include "kernels/kernels.h"
#include "tokenizer.h"
#include "utf8.h"

namespace tokenmill {
namespace {

void expect(bool holds, const char* claim) {
    if (holds) return;
    std::fprintf(stderr, "Not true: %s\n", claim);
    std::abort();
}

// A copy with nothing after it, so that the sanitizer sees a read past its end.
std::vector<char> take_rest(FuzzedDataProvider& input) { return input.ConsumeRemainingBytes<char>(); }
std::string_view view(const std::vector<char>& bytes) { return {bytes.data(), bytes.size()}; }

// One vocabulary with the slow twins of every loop, and then with the tuned loops of each instruction set.
class Twins {
public:
    explicit Twins(const VocabularySource& source) {
        tokenizers_.push_back(std::make_unique<Tokenizer>(source, Tuning{"scalar", true}));
        for (const Kernels* kernels : usable_kernels()) {
            tokenizers_.push_back(std::make_unique<Tokenizer>(source, Tuning{kernels->name, false}));
        }
    }

    void compare(FuzzedDataProvider& input) {
        const auto place = [&](uint64_t from, uint64_t to) { return input.ConsumeIntegralInRange(from, to); };
        const uint64_t options = place(0, 7), token = place(0, tokenizers_[0]->vocabulary_size() - 1);
        uint64_t places[] = {place(0, 255), place(0, 255), place(0, 255)};
        const std::vector<char> text = take_rest(input);
        for (uint64_t& at : places) at = at * text.size() / 255;
        std::sort(std::begin(places), std::end(places));
        const uint64_t offsets[] = {0, places[1], text.size()};
        const Range trusted{places[0], places[2]};
        const Literal literal{1, places[2], token};

        Batch batch{view(text), offsets, {&trusted, options & 1}, {&literal, options >> 1 & 1}};
        batch.parse_special = options & 4;
        batch.with_spans = true;
        const Output& slow = tokenizers_[0]->encode(batch);
        expect(slow.spans.size() == slow.ids.size(), "each id has a span");
        for (size_t i = 0; i < slow.ids.size(); ++i) {
            const uint64_t size = i < slow.ends[1] ? places[1] : text.size() - places[1];
            expect(slow.ids[i] < tokenizers_[0]->vocabulary_size(), "ids lie in the vocabulary");
            expect(slow.spans[i].begin <= slow.spans[i].end && slow.spans[i].end <= size, "spans lie in the document");
        }
        batch.with_spans = false;
        for (size_t i = 1; i < tokenizers_.size(); ++i) {
            const Output& tuned = tokenizers_[i]->encode(batch);
            expect(std::ranges::equal(tuned.ids, slow.ids), "tuned loops give the ids of their twins");
            expect(std::ranges::equal(tuned.ends, slow.ends), "documents end at the same ids");
        }
    }

private:
    std::vector<std::unique_ptr<Tokenizer>> tokenizers_;
};

std::string read_file(const std::filesystem::path& path) {
    std::string bytes(std::filesystem::file_size(path), 0);
    std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    return bytes;
}

template <class T>
std::span<const T> values_in(const std::string& bytes) {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

// Each folder under ./vocabularies has a file for each field of a VocabularySource.
std::vector<Twins> load_vocabularies() {
    std::vector<std::filesystem::path> folders(std::filesystem::directory_iterator("vocabularies"), {});
    std::sort(folders.begin(), folders.end());
    std::vector<Twins> loaded;
    for (const auto& folder : folders) {
        std::map<std::string, std::string> files;
        for (const auto& file : std::filesystem::directory_iterator(folder))
            files[file.path().filename()] = read_file(file);
        loaded.emplace_back(VocabularySource{files["model"], files["pre"], files["tokens"], files["merges"],
                                             files["precompiled_charsmap"], values_in<float>(files["scores"]),
                                             values_in<uint32_t>(files["attributes"]), 0, files});
    }
    return loaded;
}

void fuzz_texts(FuzzedDataProvider& input) {
    static std::vector<Twins> vocabularies = load_vocabularies();
    vocabularies[input.ConsumeIntegralInRange<size_t>(0, vocabularies.size() - 1)].compare(input);
}

// The input is a whole small vocabulary, sound or not, and then a text.
void fuzz_vocabularies(FuzzedDataProvider& input) {
    VocabularySource source;
    source.model = input.PickValueInArray({"gpt2", "gemma4", "llama", "bert", "t5", "rwkv"});
    source.pre = input.PickValueInArray({"gpt-2", "llama3", "falcon", "sarvam-moe", "mmbert", "soprano"});
    for (const char* key : {"add_space_prefix", "remove_extra_whitespaces", "normalizer.lowercase"}) {
        source.settings[key] = input.ConsumeBool() ? "true" : "false";
    }
    if (input.ConsumeBool()) source.settings["metaspace.prepend_scheme"] = "first";
    source.unknown = input.ConsumeBool() ? 0 : kNoToken;

    std::string tokens, merges;
    const auto store = [](std::string& array, const std::string& text) {
        const uint64_t size = text.size();
        array.append(reinterpret_cast<const char*>(&size), sizeof size) += text;
    };
    std::vector<std::string> texts;
    std::vector<float> scores;
    std::vector<uint32_t> attributes;
    const auto earlier = [&] { return texts[input.ConsumeIntegralInRange<size_t>(0, texts.size() - 1)].substr(0, 40); };
    for (int count = input.ConsumeIntegralInRange(1, 40); count; --count) {
        std::string text;
        if (texts.empty() || input.ConsumeBool()) {
            text = input.ConsumeBytesAsString(input.ConsumeIntegralInRange(0, 4)).c_str();
        } else {
            const std::string left = earlier(), right = earlier();
            store(merges, left + " " + right);
            text = left + right;
        }
        // A model with a duplicate token is refused before it reaches the core.
        if (std::ranges::count(texts, text)) continue;
        store(tokens, texts.emplace_back(text));
        scores.push_back(input.PickValueInArray({0.f, -1.f, -2.f, -3.3f, 4.f, -1e17f}));
        attributes.push_back(input.PickValueInArray<uint32_t>(
            {kNormal, kNormal, kNormal, kUnused, kControl | kStripsLeft, kUserDefined, kUserDefined | kStripsRight}));
    }
    const std::string charsmap = input.ConsumeBool() ? input.ConsumeRandomLengthString() : "";
    source.tokens = tokens;
    source.merges = merges;
    source.charsmap = charsmap;
    source.scores = scores;
    source.attributes = attributes;
    try {
        Twins(source).compare(input);
    } catch (const Unsupported&) {
    } catch (const std::invalid_argument&) {
        expect(!charsmap.empty(), "only a character map can be malformed here");
    }
}

void fuzz_splitters(FuzzedDataProvider& input) {
    static const CharacterClasses classes;
    static std::map<const PreTokenizer*, std::unique_ptr<Splitter>> matchers;
    const PreTokenizer* pre =
        find_pre_tokenizer(input.PickValueInArray({"llama3", "cl100k", "qwen2", "qwen35", "gpt-2", "starcoder",
                                                   "gpt-4o", "tekken", "deepseek-v3", "deepseek-llm", "jais-2"}));
    const std::vector<char> bytes = take_rest(input);
    std::string text;
    for (size_t at = 0; at < bytes.size(); at += utf8::decode(view(bytes), at).size) {
        utf8::append(text, utf8::decode(view(bytes), at).code);
    }
    if (text.empty()) return;

    if (!matchers[pre]) matchers[pre] = make_splitter(*pre, classes);
    std::vector<uint32_t> expected;
    matchers[pre]->split(view({text.begin(), text.end()}), expected);
    expect(expected.back() == text.size(), "words cover the text");

    std::vector<char> padded(text.size() + 128, ' ');
    std::ranges::copy(text, padded.begin());
    for (const Kernels* kernels : usable_kernels()) {
        if (const Scan scan = kernels->scan_for(pre->scanner)) {
            Buffer<uint32_t> ends;
            scan({padded.data(), text.size()}, classes.flags(), ends);
            expect(std::ranges::equal(ends, expected), "a scanner finds the words of the general matcher");
        }
    }
}

void fuzz_json(FuzzedDataProvider& input) {
    const auto path = input.ConsumeBool() ? std::vector<std::string>{"text"} : std::vector<std::string>{"a", "b"};
    const std::vector<char> lines = take_rest(input);
    // With bytes to spare after the lines, they are parsed where they lie. Those bytes must not matter.
    const std::string padded = std::string(view(lines)) + "\"}" + std::string(126, '1');
    JsonLines::Texts copied, in_place;
    JsonLines(path, "scalar").parse(view(lines), lines.size(), copied);
    JsonLines(path).parse(padded, lines.size(), in_place);
    expect(std::ranges::equal(copied.data, in_place.data) && std::ranges::equal(copied.offsets, in_place.offsets) &&
               std::ranges::equal(copied.doubtful, in_place.doubtful),
           "neither padding nor the instruction set changes anything");
    expect(copied.lines.size() + copied.doubtful.size() / 3 <= copied.line_count, "a line gives at most one result");
    expect(utf8::is_valid({reinterpret_cast<const char*>(copied.data.data()), copied.data.size()}), "texts are UTF-8");
}

void (*target)(FuzzedDataProvider&);

}  // namespace
}  // namespace tokenmill

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
    using namespace tokenmill;
    const std::map<std::string_view, decltype(target)> targets{{"--texts", fuzz_texts},
                                                               {"--vocabularies", fuzz_vocabularies},
                                                               {"--splitters", fuzz_splitters},
                                                               {"--json", fuzz_json}};
    expect(*count > 1 && targets.contains((*arguments)[1]), "the first argument names a target");
    target = targets.at((*arguments)[1]);
#ifdef __linux__
    // Zeroing huge pages for each new vocabulary would take nearly all the time.
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
#endif
    // Loading is slow, and must not count against an input's time.
    FuzzedDataProvider nothing(nullptr, 0);
    target(nothing);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    FuzzedDataProvider input(data, size);
    tokenmill::target(input);
    return 0;
}
