// Finds the documents that hold a character on which the core may differ from a model's own library.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace tokenmill {

// Each document that has a marked character, with the union of the marks. `marks` is by code point, and is not asked
// about printable ASCII, tabs and line ends. Invalid UTF-8 has every mark, and so has a code point that is unassigned
// or lies past the table.
std::vector<std::pair<size_t, uint8_t>> screen(std::string_view data, std::span<const uint64_t> offsets,
                                               std::string_view marks);

}  // namespace tokenmill
