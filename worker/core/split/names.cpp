// The table of `tokenizer.ggml.pre` names. Its patterns say what llama.cpp does, which is not always what the model's
// tokenizer.json says: it has its own idea of grouping digits, for one. What is a letter is up to `CharacterClasses`.
#include <algorithm>

#include "split/splitter.h"

namespace tokenmill {
namespace {

struct Row {
    std::vector<std::string_view> names;
    PreTokenizer pre;
};

std::string any(std::initializer_list<std::string> choices) {
    std::string joined;
    for (const std::string& choice : choices) joined += (joined.empty() ? "" : "|") + choice;
    return joined;
}

std::vector<Row> rows() {
    using std::string;
    // A library that knows the case of the long s takes it for an s.
    const string contraction = "'(?:[sdmtSDMT]|[lL][lL]|[vVrR][eE]|(?=\\p{Ll})\u017F)";
    const string lead = "[^\r\n\\p{L}\\p{N}]?";
    const string word = lead + R"(\p{L}+)";
    const string digit = R"(\p{N})";
    const string digits = R"(\p{N}{1,3})";
    const string number = R"(\p{N}+)";
    const string thousands = R"(\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N})))";
    const string signs = R"( ?[^\s\p{L}\p{N}]+)";
    const string signs_newlines = signs + "[\r\n]*";
    const string signs_slashes = signs + "[\r\n/]*";
    const string symbols = R"( ?[\p{P}\p{S}]+)";
    const string spaces = R"(\s+(?!\S)|\s+)";
    const string newlines = "\\s*[\r\n]+";
    const string whitespace = any({newlines, spaces});
    const string lines = "[^\n]+|\n+";

    const string gpt2 = any({R"('(?:[sdmt]|ll|[vr]e)| ?\p{L}+| ?\p{N}+)", signs, spaces});
    const string llama3 = any({contraction, word, digits, signs_newlines, whitespace});
    const string qwen2 = any({contraction, word, digit, signs_newlines, whitespace});
    const string qwen35 =
        any({contraction, lead + R"([\p{L}\p{M}]+)", digit, " ?[^\\s\\p{L}\\p{M}\\p{N}]+[\r\n]*", whitespace});

    const string upper = R"((?:(?!\p{Ll})[\p{L}\p{M}]))";
    const string lower = R"((?:(?!\p{Lu})[\p{L}\p{M}]))";
    const string ending = "(?:" + contraction + ")?";
    const string lower_word = lead + upper + "*" + lower + "+";
    const string upper_word = lead + upper + "+" + lower + "*";
    const string caseless_word = lead + R"([\p{L}\p{M}]+)" + ending;
    const string gpt4o = any({lower_word + ending, upper_word + ending, digits, signs_slashes, whitespace});
    const string tekken = any({lower_word, upper_word, digit, signs_slashes, whitespace});

    const string kanji_kana = "[\u4E00-\u9FA5\u3040-\u30FF]+";
    const string deepseek_word = "[!-/:-@\\[-`{-~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+";
    const string deepseek3 = any({deepseek_word, symbols + "[\r\n]*", whitespace});
    const string deepseek_scripts = "[\u0800-\u9FA5\uAC00-\uD7FF]+";
    const string deepseek_letters =
        "A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF\u0370-\u0373"
        "\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F"
        "\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77"
        "\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D"
        "\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB"
        "\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128"
        "\u212A-\u212D\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4"
        "\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF"
        "\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3"
        "\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2\U000118A0-\U000118DF\U0001E900-\U0001E943";
    const string bloom = " ?[^()|\\s.,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C]+";
    const string han =
        "[\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\U00020000-\U0002A6DF\U0002A700-\U0002EBEF"
        "\U0002F800-\U0002FA1F]";
    // The first group of a number stays with the text before it.
    const string text_and_thousands = R"([^\p{N}]*)" + thousands;

    string halving_spaces;
    for (int count = 512; count >= 4; count /= 2) halving_spaces += "\\s{" + std::to_string(count) + "}(?!\\S)|";
    halving_spaces += R"(\s{1,2}(?!\S)|\s)";

    using enum Scanner;
    return {
        {{"", "default"}, {{R"([\p{P}$+<=>^~|]+)", gpt2, number, "[0-9]{3}"}}},
        {{"llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2", "glm4",
          "glm5"},
         {.patterns = {llama3}, .scanner = Llama3, .ignore_merges = true}},
        // No GGUF has this name. It is tiktoken's pattern, which leaves whitespace whole at the end of a text.
        {{"cl100k"}, {{any({contraction, word, digits, signs_newlines, R"(\s+$)", whitespace})}, Cl100k}},
        {{"dbrx", "smaug-bpe", "chatglm-bpe"}, {{llama3}, Llama3}},
        {{"qwen2", "deepseek-r1-qwen", "kormo", "f2llmv2", "domyn-edge", "megrez", "stablelm2", "hunyuan", "solar-open",
          "grok-2", "bailingmoe", "bailingmoe2", "llada-moe"},
         {{qwen2}, Qwen2}},
        {{"qwen35"}, {{qwen35}, Qwen35}},
        {{"gpt-2", "phi-2", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es", "jina-v2-de", "jina-v2-code", "gigachat",
          "a.x-4.0", "mellum", "modern-bert", "roberta-bpe", "exaone4", "mpt", "olmo", "jais", "trillion",
          "granite-docling"},
         {{gpt2}, Gpt2}},
        {{"starcoder", "refact", "command-r", "smollm", "codeshell", "exaone", "minerva-7b", "mellum2"},
         {{digit, gpt2}, DigitsGpt2}},
        {{"gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"}, {{gpt4o}, Gpt4o}},
        {{"inkling2", "granite-embed-multi-97m"}, {.patterns = {gpt4o}, .scanner = Gpt4o, .ignore_merges = true}},
        {{"tekken", "pixtral"}, {.patterns = {tekken}, .scanner = Tekken, .ignore_merges = true}},
        {{"nemotron-3.5-embed"},
         {.patterns = {tekken}, .scanner = Tekken, .ignore_merges = true, .rewrite = Rewrite::DropNonJoiners}},
        {{"tekken-num3"},
         {.patterns = {any({lower_word, upper_word, thousands, signs_slashes, whitespace})}, .ignore_merges = true}},
        {{"deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"}, {{digits, kanji_kana, deepseek3}, DeepSeek3}},
        {{"deepseek-coder"}, {{"[\r\n]", R"(\s?\p{L}+)", R"(\s?\p{P}+)", deepseek_scripts, digit}}},
        {{"deepseek-llm"},
         {{"[\r\n]", "\\s?[" + deepseek_letters + "]+",
           "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3001\u3002]+", R"(\s+$)", deepseek_scripts, number}}},
        {{"spark2_5"}, {{digits, kanji_kana, any({deepseek_word, symbols, "[\r\n]", spaces}), digit}}},
        {{"afmoe"},
         {{text_and_thousands,
           "[\u0E40-\u0EFF\u1000-\u109F\u1100-\u11FF\u1780-\u17FF\u2F00-\u2FDF\u3040-\u30FF\u3400-\u4DBF\u4E00-\uFAFF"
           "\uFF65-\uFF9F]+",
           deepseek3}}},
        {{"flint"}, {{digits, kanji_kana, any({caseless_word, symbols + "[\r\n]*", whitespace})}}},
        {{"youtu"},
         {.patterns = {any({"[\uAC00-\uD7A3\u3131-\u318E]+",
                            "[\uFF01\u2026\u201C\u201D\u2018\u2019\u2014\uFF1A\uFF1B\uFF0C\u3001-\u303F\uFE30-\uFE4F]+",
                            "[\u3105-\u312F]+", kanji_kana}),
                       any({caseless_word, digit, signs_slashes, whitespace})},
          .ignore_merges = true}},
        {{"tiny_aya", "cohere2moe"}, {{text_and_thousands, any({caseless_word, digits, signs_slashes, whitespace})}}},
        {{"kimi-k2"},
         {{any({han + "+", lead + "(?:(?!" + han + ")\\p{L})+" + ending, digits, signs_newlines, whitespace})}}},
        {{"k2-horizon"},
         {{any({contraction, "'\u017F", lead + "[\\p{L}\\p{M}\u200C\u200D]+", digits, signs_newlines, whitespace})}}},
        {{"falcon"}, {{R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}}},
        {{"chameleon"},
         {{"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", "[\t\n]| {4}| {2}", digit, R"([\p{P}!-/:-@\[-`{-~])", gpt2}}},
        {{"poro-chat", "bloom", "gpt3-finnish"}, {{bloom}}},
        {{"viking"}, {{bloom, digit}}},
        {{"jais-2"}, {{any({contraction, word, digits, signs_newlines, newlines, halving_spaces})}}},
        {{"minicpm5"},
         {.patterns = {digits, any({contraction, word, number, signs_newlines, whitespace})}, .ignore_merges = true}},
        {{"seed-coder"}, {{any({contraction, word, digit, signs, whitespace})}}},
        {{"ufakzeka"}, {{any({word, digit, signs_newlines, whitespace})}}},
        {{"laguna"}, {{lines, qwen2}}},
        {{"exaone-moe"},
         {{any({contraction, lead + R"(\p{L}\p{M}*(?: ?\p{L}\p{M}*)*)", digit, signs + "[\r\n/]?", whitespace})}}},
        {{"superbpe"}, {{number, "(?=(?:[0-9]{3})+(?![0-9]))"}}},
        {{"zonos3"}, {{any({digits, " ?[^\\s\\p{L}\\p{N}][^\\s\\p{L}\\p{N}]+[\r\n/]*", R"( +(?!\S))"})}}},
        {{"gemma4", "granite-embed-multi-311m"},
         {.patterns = {lines}, .byte_level = false, .escape_spaces = true, .whole_newlines = true}},
        {{"sarvam-moe", "domyn-small"}, {.patterns = {lines}, .byte_level = false, .escape_spaces = true}},
        {{"mmbert"},
         {.patterns = {lines},
          .byte_level = false,
          .escape_spaces = true,
          .whole_newlines = true,
          .rewrite = Rewrite::MarkWords}},
        {{"soprano"},
         {.patterns = {digit, R"(\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+)"},
          .byte_level = false,
          .rewrite = Rewrite::FoldAndSqueeze}},
        {{"whitespace"}, {.patterns = {R"(\S+)"}, .byte_level = false}},
    };
}

}  // namespace

const PreTokenizer* find_pre_tokenizer(std::string_view name) {
    static const std::vector<Row> table = rows();
    for (const Row& row : table) {
        if (std::ranges::find(row.names, name) != row.names.end()) return &row.pre;
    }
    return nullptr;
}

}  // namespace tokenmill
