#include "utf8.h"

#include <simdjson.h>

namespace tokenmill::utf8 {

bool is_valid(std::string_view text) { return simdjson::validate_utf8(text.data(), text.size()); }

}  // namespace tokenmill::utf8
