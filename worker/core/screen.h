// Finds the documents on which the core may differ from a model's own library: by a character, by the order of
// characters under a normal form, or by a spelling.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "specials.h"

namespace tokenmill {

// The bits of a character's mark. The last two are Unicode's quick check for a normal form (UAX #15). They turn into
// kChanges or into nothing, by the `orders` of the character and of the one before it. An order is a combining class,
// or kTakesMark for a starter that the next character may join.
enum Mark : uint8_t {
    kDoubtful = 1,
    kChanges = 2,
    // It changes if it follows a higher combining class.
    kOrdered = 4,
    // It may join the character before it.
    kJoins = 8,
};
inline constexpr uint8_t kTakesMark = 0xFF;

// Each document that has a marked character, with the union of the marks. `marks` is by code point, and is not asked
// about printable ASCII, tabs and line ends. A code point past its end has its last mark. Invalid UTF-8 has every mark.
std::vector<std::pair<size_t, uint8_t>> screen(std::string_view data, std::span<const uint64_t> offsets,
                                               std::string_view marks);

class Screen {
public:
    static constexpr const char* kDoubted = "its library may tokenize it in another way";
    static constexpr const char* kNotNormal = "it may not be in its library's normal form";

    // `source.marks` is as above, and `source.orders` is empty or as long. `source.always` are spellings that are in
    // doubt in any text, and `source.with_controls` are others that are so where control tokens count.
    Screen(const ScreenSource& source, const Kernels& kernels);

    // The texts of later calls lie in `data`, in order.
    void begin_batch(std::string_view data) { spellings_.begin_batch(data); }

    // Why the core must leave this text alone, or null. `text` is valid UTF-8.
    const char* objection(std::string_view text, bool is_ascii, bool controls_count, bool is_normal);
    // Whether text beside an id, which the library cannot be told of, may be in doubt.
    bool doubts_ids() const { return doubts_ids_; }

private:
    struct Tables {
        std::string marks, orders;
        bool marks_ascii, marks_any;
    };

    std::shared_ptr<const Tables> tables_;
    Specials spellings_;
    bool doubts_ids_;
};

}  // namespace tokenmill
