// Takes one string out of each line of JSONL, with simdjson. Whatever is unusual is left to the caller.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "memory.h"

namespace tokenmill {

class JsonLines {
public:
    struct Texts {
        Buffer<char> data;
        Buffer<uint64_t> offsets;
        Buffer<uint64_t> lines;
        // Line, begin and end of each line that is neither blank nor strict JSON with a string at the path.
        Buffer<uint64_t> doubtful;
        uint64_t line_count = 0;
    };

    explicit JsonLines(std::vector<std::string> path, const std::string& instructions = "");
    ~JsonLines();

    // Parses the first `length` bytes of `data`.
    void parse(std::string_view data, size_t length, Texts& texts);

private:
    struct Parser;

    std::vector<std::string> path_;
    std::unique_ptr<Parser> parser_;
};

}  // namespace tokenmill
