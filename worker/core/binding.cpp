// The only file that knows Python. It converts types and releases the GIL; _core.pyi documents it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "json_lines.h"
#include "kernels/kernels.h"
#include "screen.h"
#include "tokenizer.h"
#include "utf8.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace tokenmill;

namespace {

template <class T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <int kColumns>
using Rows = std::optional<nb::ndarray<const uint64_t, nb::shape<-1, kColumns>, nb::c_contig, nb::device::cpu>>;

// The bytes of any contiguous buffer, which cannot be resized or freed while this lives.
class Bytes {
public:
    explicit Bytes(nb::handle object) {
        if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_SIMPLE)) throw nb::python_error();
    }
    Bytes(const Bytes&) = delete;
    ~Bytes() { PyBuffer_Release(&buffer_); }

    std::string_view view() const { return {static_cast<const char*>(buffer_.buf), static_cast<size_t>(buffer_.len)}; }

private:
    Py_buffer buffer_;
};

template <class Row, class Array>
std::span<const Row> rows_of(const std::optional<Array>& array) {
    if (!array) return {};
    return {reinterpret_cast<const Row*>(array->data()), array->shape(0)};
}

// Hands a buffer's memory over to a NumPy array of `Element`.
template <class Element, class T>
nb::object to_array(Buffer<T>& buffer, size_t columns = 1) {
    const size_t shape[] = {buffer.size() * sizeof(T) / sizeof(Element) / columns, columns};
    buffer.room(!buffer.data());
    T* data = buffer.release();
    const nb::capsule owner(data, [](void* memory) noexcept { std::free(memory); });
    return nb::ndarray<nb::numpy, Element>(data, columns == 1 ? 1 : 2, shape, owner).cast();
}

// The lock turns a second thread's call into a wait instead of a crash.
template <class T>
struct Locked : T {
    using T::T;
    std::mutex mutex;
};

void build(Locked<Tokenizer>* self, std::string model, std::string pre, nb::handle tokens, nb::handle merges,
           Vector<float> scores, Vector<uint32_t> attributes, nb::handle charsmap, int64_t unknown,
           std::map<std::string, std::string> settings, std::string instructions, bool general_splitter) {
    const Bytes token_bytes(tokens), merge_bytes(merges), charsmap_bytes(charsmap);
    const VocabularySource source{std::move(model),
                                  std::move(pre),
                                  token_bytes.view(),
                                  merge_bytes.view(),
                                  charsmap_bytes.view(),
                                  {scores.data(), scores.size()},
                                  {attributes.data(), attributes.size()},
                                  unknown < 0 ? kNoToken : static_cast<Token>(unknown),
                                  std::move(settings)};
    const nb::gil_scoped_release released;
    new (self) Locked<Tokenizer>(source, Tuning{std::move(instructions), general_splitter});
}

nb::tuple encode(Locked<Tokenizer>& self, nb::handle data, Vector<uint64_t> offsets, const std::vector<Token>& prefix,
                 const std::vector<Token>& suffix, bool parse_special, Rows<2> trusted, Rows<3> literals,
                 bool with_spans) {
    const Bytes bytes(data);
    const Batch batch{bytes.view(),
                      {offsets.data(), offsets.size()},
                      rows_of<Range>(trusted),
                      rows_of<Literal>(literals),
                      prefix,
                      suffix,
                      parse_special,
                      with_spans};
    const bool narrow = self.vocabulary_size() <= 1 << 16;
    Output result;
    Buffer<uint16_t> narrow_ids;
    std::map<size_t, std::string> refused;
    {
        const nb::gil_scoped_release released;
        const std::lock_guard lock(self.mutex);
        Output& out = self.encode(batch);
        if (narrow) {
            narrow_ids.end_at(std::copy(out.ids.begin(), out.ids.end(), narrow_ids.room(out.ids.size())));
        } else {
            result.ids.swap(out.ids);
        }
        result.ends.append(out.ends);
        result.spans.append(out.spans);
        refused = self.refused();
        self.reset();
    }
    return nb::make_tuple(narrow ? to_array<uint16_t>(narrow_ids) : to_array<Token>(result.ids),
                          to_array<uint64_t>(result.ends),
                          with_spans ? to_array<uint32_t>(result.spans, 2) : nb::none(), refused);
}

nb::tuple parse(Locked<JsonLines>& self, nb::handle data, size_t length) {
    const Bytes bytes(data);
    JsonLines::Texts texts;
    {
        const nb::gil_scoped_release released;
        const std::lock_guard lock(self.mutex);
        self.parse(bytes.view(), length, texts);
    }
    return nb::make_tuple(to_array<uint8_t>(texts.data), to_array<uint64_t>(texts.offsets),
                          to_array<uint64_t>(texts.lines), to_array<uint64_t>(texts.doubtful, 3), texts.line_count);
}

}  // namespace

NB_MODULE(_core, module) {
    // Workers keep their tokenizer until they exit.
    nb::set_leak_warnings(false);
    nb::exception<Unsupported>(module, "Unsupported");

    module.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (const Kernels* kernels : usable_kernels()) names.emplace_back(kernels->name);
        return names;
    });

    module.def("is_utf8", [](nb::handle data) {
        const Bytes bytes(data);
        const nb::gil_scoped_release released;
        return utf8::is_valid(bytes.view());
    });

    module.def("screen", [](nb::handle data, Vector<uint64_t> offsets, nb::handle marks) {
        const Bytes bytes(data), table(marks);
        const nb::gil_scoped_release released;
        return screen(bytes.view(), {offsets.data(), offsets.size()}, table.view());
    });

    nb::class_<Locked<Tokenizer>>(module, "Tokenizer")
        .def("__init__", build, nb::kw_only(), "model"_a, "pre"_a, "tokens"_a, "merges"_a, "scores"_a, "attributes"_a,
             "charsmap"_a, "unknown"_a, "settings"_a, "instructions"_a = "", "general_splitter"_a = false)
        .def("encode", encode, "data"_a, "offsets"_a, nb::kw_only(), "prefix"_a, "suffix"_a, "parse_special"_a,
             "trusted"_a = nb::none(), "literals"_a = nb::none(), "spans"_a = false);

    nb::class_<Locked<JsonLines>>(module, "JsonLines")
        .def(nb::init<std::vector<std::string>, std::string>(), "path"_a, "instructions"_a = "")
        .def("parse", parse, "data"_a, "length"_a);
}
