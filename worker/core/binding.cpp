// The only part that knows Python. It converts types and releases the GIL; _core.pyi documents it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <mutex>

#include "binding_values.h"
#include "decoder.h"
#include "json_lines.h"
#include "kernels/kernels.h"
#include "screen.h"
#include "spare_ids.h"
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
    explicit Locked(const T& other) : T(other) {}
    std::mutex mutex;
};

// A tokenizer with what a call for one `str` needs. Only a holder of the GIL touches `users` and `lists`.
struct BoundTokenizer : Locked<Tokenizer> {
    using Locked::Locked;
    BoundTokenizer(const BoundTokenizer& other)
        : Locked(static_cast<const Tokenizer&>(other)), prefix(other.prefix), suffix(other.suffix) {}
    std::vector<Token> prefix, suffix;
    Buffer<char> text;
    python::IdLists lists;
    int users = 0;
};

struct InUse {
    explicit InUse(BoundTokenizer& tokenizer) : users(++tokenizer.users) {}
    ~InUse() { --users; }
    int& users;
};

void build(BoundTokenizer* self, std::string model, std::string pre, nb::handle tokens, nb::handle merges,
           Vector<float> scores, Vector<uint32_t> attributes, nb::handle charsmap, int64_t unknown,
           std::map<std::string, std::string> settings, std::vector<Token> prefix, std::vector<Token> suffix,
           Vector<double> exact_scores, nb::bytes classes, nb::bytes marks, nb::bytes orders,
           std::vector<std::string> always, std::vector<std::string> with_controls, std::string instructions,
           bool general_splitter) {
    const Bytes token_bytes(tokens), merge_bytes(merges), charsmap_bytes(charsmap);
    const auto view = [](const nb::bytes& bytes) { return std::string_view(bytes.c_str(), bytes.size()); };
    const VocabularySource source{std::move(model),
                                  std::move(pre),
                                  token_bytes.view(),
                                  merge_bytes.view(),
                                  charsmap_bytes.view(),
                                  {scores.data(), scores.size()},
                                  {attributes.data(), attributes.size()},
                                  unknown < 0 ? kNoToken : static_cast<Token>(unknown),
                                  std::move(settings),
                                  view(classes),
                                  {view(marks), view(orders), std::move(always), std::move(with_controls)},
                                  {exact_scores.data(), exact_scores.size()}};
    const nb::gil_scoped_release released;
    new (self) BoundTokenizer(source, Tuning{std::move(instructions), general_splitter});
    self->prefix = std::move(prefix);
    self->suffix = std::move(suffix);
}

// Never destroyed, since an array may outlive the module.
SpareIds& spare_ids = *new SpareIds;

struct ReturnToSpares {
    void operator()(Buffer<Token>* ids) const noexcept {
        spare_ids.keep(*ids);
        delete ids;
    }
};
using LentIds = std::unique_ptr<Buffer<Token>, ReturnToSpares>;

template <class Id>
nb::object to_array(LentIds ids, size_t count) {
    const size_t shape[] = {count};
    void* const data = ids->data();
    const nb::capsule owner(ids.release(), [](void* lent) noexcept { LentIds(static_cast<Buffer<Token>*>(lent)); });
    return nb::ndarray<nb::numpy, Id>(data, 1, shape, owner).cast();
}

// Two bytes for each id.
LentIds narrowed(const Buffer<Token>& ids) {
    // Below this, handing the GIL over costs more than other threads gain.
    constexpr size_t kMany = 1 << 15;
    LentIds narrow(new Buffer<Token>);
    spare_ids.lend(ids.size() / 2 + 1, *narrow);
    std::optional<nb::gil_scoped_release> released;
    if (ids.size() >= kMany) released.emplace();
    std::ranges::copy(ids, reinterpret_cast<uint16_t*>(narrow->data()));
    return narrow;
}

// Calls `work` without the GIL, and gives what it encoded of about `size` bytes to Python.
template <class Work>
nb::tuple encoded(BoundTokenizer& self, size_t size, bool with_spans, Work work) {
    LentIds ids(new Buffer<Token>);
    spare_ids.lend(size / 2, *ids);
    Output rest;
    std::map<size_t, std::string> refused;
    {
        const InUse in_use(self);
        const nb::gil_scoped_release released;
        const std::lock_guard lock(self.mutex);
        self.swap_ids(*ids);
        const Output& out = work();
        self.swap_ids(*ids);
        ids->room(1);
        rest.ends.append(out.ends);
        rest.spans.append(out.spans);
        refused = self.refused();
        self.reset();
        self.text.reset();
    }
    const size_t count = ids->size();
    const bool narrow = self.vocabulary_size() <= 1 << 16;
    return nb::make_tuple(narrow ? to_array<uint16_t>(narrowed(*ids), count) : to_array<Token>(std::move(ids), count),
                          to_array<uint64_t>(rest.ends), with_spans ? to_array<uint32_t>(rest.spans, 2) : nb::none(),
                          refused);
}

nb::tuple encode(BoundTokenizer& self, nb::handle data, Vector<uint64_t> offsets, const std::vector<Token>& prefix,
                 const std::vector<Token>& suffix, bool parse_special, Rows<2> trusted, Rows<3> literals,
                 bool with_spans, bool is_normal) {
    const Bytes bytes(data);
    const Batch batch{bytes.view(),
                      {offsets.data(), offsets.size()},
                      rows_of<Range>(trusted),
                      rows_of<Literal>(literals),
                      prefix,
                      suffix,
                      parse_special,
                      with_spans,
                      is_normal};
    // The offsets are still unchecked.
    const size_t size = offsets.size() ? offsets(offsets.size() - 1) - offsets(0) : 0;
    return encoded(self, std::min(size, batch.data.size()), with_spans,
                   [&]() -> Output& { return self.encode(batch); });
}

// False if a text has a surrogate. The caller holds the tokenizer's lock.
bool encode_strings(BoundTokenizer& self, std::span<const python::Text> texts, size_t length, bool add_special,
                    bool parse_special, Output*& out) {
    Batch options{.data = {}, .offsets = {}, .parse_special = parse_special};
    if (add_special) options.prefix = self.prefix, options.suffix = self.suffix;
    bool is_utf8 = true;
    const auto text_at = [&](size_t index) -> Text {
        if (texts[index].is_ascii()) return {texts[index].ascii(), Encoding::Ascii};
        self.text.clear();
        is_utf8 &= texts[index].append_utf8(self.text, self.kernels());
        return {{self.text.data(), is_utf8 ? self.text.size() : 0}, Encoding::Utf8};
    };
    out = &self.encode(options, texts.size(), length, std::cref(text_at));
    return is_utf8;
}

nb::object encode_texts(BoundTokenizer& self, const nb::list& list, nb::handle adds, nb::handle parses) {
    const bool add_special(nb::bool_{adds}), parse_special(nb::bool_{parses});
    const python::Texts texts(list);
    if (!texts.all_strings) return nb::none();
    bool is_utf8 = true;
    const nb::tuple result = encoded(self, texts.length, false, [&]() -> Output& {
        Output* out;
        is_utf8 = encode_strings(self, texts.each, texts.length, add_special, parse_special, out);
        return *out;
    });
    return is_utf8 ? nb::object(result) : nb::none();
}

nb::object encode_text(BoundTokenizer& self, nb::handle object, nb::handle adds, nb::handle parses, bool count) {
    // Below this, handing the GIL over and getting it back costs more than other threads gain.
    constexpr size_t kShortText = 2048;
    const bool add_special(nb::bool_{adds}), parse_special(nb::bool_{parses});
    if (self.users || !python::Text::accepts(object.ptr())) return nb::none();
    const python::Text text(object.ptr());
    const InUse in_use(self);
    std::unique_lock lock(self.mutex);
    const auto run = [&]() -> const Output* {
        Output* out;
        const bool is_utf8 = encode_strings(self, {&text, 1}, text.length(), add_special, parse_special, out);
        return is_utf8 && self.refused().empty() ? out : nullptr;
    };
    const auto run_released = [&] {
        const nb::gil_scoped_release released;
        return run();
    };
    const bool is_short = text.length() < kShortText;
    const Output* out = is_short ? run() : run_released();
    nb::object result = !out    ? nb::none()
                        : count ? nb::int_(out->ids.size())
                                : self.lists.make(out->ids, self.vocabulary_size());
    if (!is_short) self.reset(), self.text.reset();
    return result;
}

void require_ids_below(std::span<const Token> ids, size_t limit) {
    Token highest = 0;
    for (const Token token : ids) highest = std::max(highest, token);
    if (!ids.empty() && highest >= limit) throw std::invalid_argument("an id is not in the vocabulary");
}

nb::list to_lists(BoundTokenizer& self, Vector<Token> ids, Vector<uint64_t> offsets) {
    const std::span<const Token> all(ids.data(), ids.size());
    require_ids_below(all, self.vocabulary_size());
    nb::list lists;
    for (size_t row = 0; row + 1 < offsets.size(); ++row) {
        const uint64_t start = offsets(row), stop = offsets(row + 1);
        if (start > stop || stop > all.size()) throw std::invalid_argument("offsets must rise, and lie inside the ids");
        lists.append(self.lists.make(all.subspan(start, stop - start), self.vocabulary_size()));
    }
    return lists;
}

nb::object join_texts(const nb::list& list) {
    static const Kernels& kernels = choose_kernels("");
    const python::Texts texts(list);
    if (!texts.all_strings) return nb::none();
    Buffer<char> data;
    Buffer<uint64_t> offsets;
    bool is_utf8 = true;
    {
        const nb::gil_scoped_release released;
        data.room(texts.length + texts.length / 8);
        offsets.push_back(0);
        for (const python::Text& text : texts.each) {
            is_utf8 &= text.append_utf8(data, kernels);
            offsets.push_back(data.size());
        }
    }
    if (!is_utf8) return nb::none();
    return nb::make_tuple(to_array<uint8_t>(data), to_array<uint64_t>(offsets));
}

// It keeps the GIL, and so can keep its buffers.
struct BoundDecoder : Decoder {
    using Decoder::Decoder;
    Buffer<Token> ids;
    Buffer<char> text;
};

void build_decoder(BoundDecoder* self, nb::handle pieces, Vector<uint32_t> offsets, bool adds_space,
                   const std::vector<Token>& stretch_ends) {
    new (self) BoundDecoder(Bytes(pieces).view(), {offsets.data(), offsets.size()}, adds_space, stretch_ends);
}

template <bool kAsText>
nb::object decode(BoundDecoder& self, nb::handle ids) {
    self.ids.clear();
    if (!python::read_ids(ids.ptr(), self.size(), self.ids)) return nb::none();
    Buffer<char>& text = self.text;
    text.clear();
    self.decode(self.ids, text);
    const auto size = static_cast<Py_ssize_t>(text.size());
    PyObject* result =
        kAsText ? PyUnicode_DecodeUTF8(text.data(), size, "replace") : PyBytes_FromStringAndSize(text.data(), size);
    text.reset();
    self.ids.reset();
    if (!result) throw nb::python_error();
    return nb::steal(result);
}

// Unlike the calls for one document, it lets other threads run while it joins the pieces.
nb::list decode_each(const BoundDecoder& self, const nb::list& documents) {
    struct Row {
        size_t begin, end;
        bool is_read;
    };
    Buffer<Token> ids;
    Buffer<char> text;
    std::vector<Row> rows;
    const nb::tuple held(documents);
    for (const nb::handle document : held) {
        const size_t begin = ids.size();
        const bool is_read = python::read_ids(document.ptr(), self.size(), ids);
        rows.push_back({begin, ids.size(), is_read});
    }
    {
        const nb::gil_scoped_release released;
        text.room(5 * ids.size() + 1);
        for (Row& row : rows) {
            const size_t begin = text.size();
            self.decode({ids.data() + row.begin, row.end - row.begin}, text);
            row = {begin, text.size(), row.is_read};
        }
    }
    nb::list decoded;
    for (const Row& row : rows) {
        decoded.append(row.is_read ? nb::object(nb::bytes(text.data() + row.begin, row.end - row.begin)) : nb::none());
    }
    return decoded;
}

nb::object piece(const BoundDecoder& self, nb::handle id) {
    const size_t token = python::read_id(id.ptr());
    if (token >= self.size()) return nb::none();
    const std::string_view bytes = self.piece(static_cast<Token>(token));
    return nb::bytes(bytes.data(), bytes.size());
}

nb::tuple decode_ranges(const BoundDecoder& self, Vector<Token> ids, Rows<2> ranges) {
    const std::span<const Token> all(ids.data(), ids.size());
    require_ids_below(all, self.size());
    Buffer<char> text;
    Buffer<uint64_t> offsets;
    text.room(4 * all.size());
    offsets.push_back(0);
    for (const auto [start, stop] : rows_of<std::array<uint64_t, 2>>(ranges)) {
        if (start > stop || stop > all.size()) throw std::invalid_argument("a range lies outside the ids");
        self.decode(all.subspan(start, stop - start), text);
        offsets.push_back(text.size());
    }
    return nb::make_tuple(to_array<uint8_t>(text), to_array<uint64_t>(offsets));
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

    module.attr("NOT_NORMAL") = Screen::kNotNormal;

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

    module.def("join_texts", join_texts);

    nb::class_<BoundDecoder>(module, "Decoder")
        .def("__init__", build_decoder, "pieces"_a, "offsets"_a, "adds_space"_a, "stretch_ends"_a)
        .def("to_bytes", decode<false>)
        .def("to_text", decode<true>)
        .def("to_bytes_each", decode_each)
        .def("piece", piece)
        .def("join_ranges", decode_ranges, "ids"_a, "ranges"_a);

    nb::class_<BoundTokenizer>(module, "Tokenizer")
        .def("__init__", build, nb::kw_only(), "model"_a, "pre"_a, "tokens"_a, "merges"_a, "scores"_a, "attributes"_a,
             "charsmap"_a, "unknown"_a, "settings"_a, "prefix"_a, "suffix"_a, "exact_scores"_a,
             "classes"_a = nb::bytes(""), "marks"_a = nb::bytes(""), "orders"_a = nb::bytes(""),
             "always"_a = nb::list(), "with_controls"_a = nb::list(), "instructions"_a = "",
             "general_splitter"_a = false)
        .def_ro("users", &BoundTokenizer::users)
        .def("sibling", [](const BoundTokenizer& self) { return std::make_unique<BoundTokenizer>(self); })
        .def("encode_text", encode_text)
        .def("encode_texts", encode_texts)
        .def("to_lists", to_lists)
        .def("encode", encode, "data"_a, "offsets"_a, nb::kw_only(), "prefix"_a, "suffix"_a, "parse_special"_a,
             "trusted"_a = nb::none(), "literals"_a = nb::none(), "spans"_a = false, "is_normal"_a = false);

    nb::class_<Locked<JsonLines>>(module, "JsonLines")
        .def(nb::init<std::vector<std::string>, std::string>(), "path"_a, "instructions"_a = "")
        .def("parse", parse, "data"_a, "length"_a);
}
