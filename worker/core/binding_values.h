// Python's strings and lists of ids, read and made without a call for each element. Part of binding.cpp.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "kernels/kernels.h"
#include "memory.h"
#include "vocabulary.h"

namespace tokenmill::python {

namespace nb = nanobind;

// The characters of a `str`. They can be read without the GIL for as long as somebody holds the string.
class Text {
public:
    static bool accepts(PyObject* object) {
#if PY_VERSION_HEX < 0x030C0000
        return PyUnicode_Check(object) && PyUnicode_IS_READY(object);
#else
        return PyUnicode_Check(object);
#endif
    }

    explicit Text(PyObject* text)
        : data_(PyUnicode_DATA(text)),
          length_(static_cast<size_t>(PyUnicode_GET_LENGTH(text))),
          width_(PyUnicode_IS_ASCII(text) ? 0 : PyUnicode_KIND(text)) {}

    size_t length() const { return length_; }
    bool is_ascii() const { return !width_; }
    std::string_view ascii() const { return {static_cast<const char*>(data_), length_}; }
    size_t most_bytes() const { return length_ * std::min(width_ + 1, 4); }

    // False if it has a surrogate. Python's own conversion would keep a copy inside the caller's string.
    bool append_utf8(Buffer<char>& to, const Kernels& kernels) const {
        if (is_ascii()) return to.append(ascii()), true;
        const char* const end = kernels.to_utf8(data_, length_, width_, to.room(most_bytes() + 16));
        if (end) to.end_at(end);
        return end;
    }

private:
    const void* data_;
    size_t length_;
    int width_;  // of a character in bytes, or 0 for ASCII
};

// The strings of a list. It holds them, since another thread may change the list once the GIL is released.
struct Texts {
    explicit Texts(const nb::list& list) : held(list) {
        each.reserve(held.size());
        for (const nb::handle item : held) {
            if (!(all_strings = Text::accepts(item.ptr()))) return;
            length += each.emplace_back(item.ptr()).length();
        }
    }

    const nb::tuple held;
    std::vector<Text> each;
    size_t length = 0;
    bool all_strings = true;
};

// Each id's `int` is made once and then shared, which spares an allocation for each token.
class IdLists {
public:
    nb::object make(std::span<const Token> ids, size_t vocabulary_size) {
        ints_.resize(vocabulary_size);
        nb::object list = nb::steal(PyList_New(static_cast<Py_ssize_t>(ids.size())));
        if (!list.is_valid()) throw nb::python_error();
        PyObject** const items = PySequence_Fast_ITEMS(list.ptr());
        // A loop of its own asks for many `int`s at once, most of which have left the processor's cache.
        for (size_t first = 0; first < ids.size(); first += kRun) {
            const auto run = ids.subspan(first, std::min(kRun, ids.size() - first));
            for (const Token token : run) __builtin_prefetch(ints_[token].ptr(), 1);
            for (size_t i = 0; i < run.size(); ++i) {
                nb::object& shared = ints_[run[i]];
                if (!shared.is_valid()) shared = nb::int_(run[i]);
                items[first + i] = shared.inc_ref().ptr();
            }
        }
        return list;
    }

private:
    static constexpr size_t kRun = 64;

    std::vector<nb::object> ints_;
};

inline constexpr size_t kNoId = SIZE_MAX;

// NumPy's own types run no Python code, which could change the list that is being read.
[[gnu::noinline]] inline size_t read_numpy_id(PyObject* item) {
    const std::string_view type = Py_TYPE(item)->tp_name;
    if (PyType_HasFeature(Py_TYPE(item), Py_TPFLAGS_HEAPTYPE)) return kNoId;
    if (!type.starts_with("numpy.int") && !type.starts_with("numpy.uint")) return kNoId;
    const Py_ssize_t value = PyNumber_AsSsize_t(item, nullptr);
    if (value == -1) PyErr_Clear();
    return static_cast<size_t>(value);
}

// A plain `int` or one of NumPy's integers. Anything else, or a negative number, gives more than any id.
inline size_t read_id(PyObject* item) {
    if (!PyLong_CheckExact(item)) [[unlikely]]
        return read_numpy_id(item);
    // Every id fits into one of a number's 30-bit digits.
    const auto* number = reinterpret_cast<PyLongObject*>(item);
#if PY_VERSION_HEX < 0x030C0000
    return Py_SIZE(item) == 1 ? size_t{number->ob_digit[0]} : Py_SIZE(item) ? kNoId : 0;
#else
    return PyUnstable_Long_IsCompact(number) ? static_cast<size_t>(PyUnstable_Long_CompactValue(number)) : kNoId;
#endif
}

// Appends all of them or, if one is not below `limit`, none.
template <class Item, class Read>
bool append_ids(std::span<Item> items, size_t limit, Buffer<Token>& ids, Read read) {
    Token* to = ids.room(items.size());
    for (const Item& item : items) {
        const size_t value = read(item);
        if (value >= limit) return false;
        *to++ = static_cast<Token>(value);
    }
    ids.end_at(to);
    return true;
}

inline bool read_array_ids(const Py_buffer& array, size_t limit, Buffer<Token>& ids) {
    const auto read_as = [&]<class Integer>(Integer) {
        if (array.ndim != 1 || reinterpret_cast<uintptr_t>(array.buf) % sizeof(Integer)) return false;
        const std::span items(static_cast<const Integer*>(array.buf), static_cast<size_t>(array.len) / sizeof(Integer));
        return append_ids(items, limit, ids, [](Integer value) { return static_cast<size_t>(value); });
    };
    const std::string_view format = array.format ? array.format : "";
    if (format == "H") return read_as(uint16_t{});
    // A number that is too large for the signed type is no id either way.
    if (format == "i" || format == "I") return read_as(int32_t{});
    return format.size() == 1 && std::strchr("lLqQ", format[0]) && array.itemsize == 8 && read_as(int64_t{});
}

// False unless `object` is a list, a tuple or a flat array of integers below `limit`.
inline bool read_ids(PyObject* object, size_t limit, Buffer<Token>& ids) {
    if (PyList_Check(object) || PyTuple_Check(object)) {
        const std::span items(PySequence_Fast_ITEMS(object), static_cast<size_t>(PySequence_Fast_GET_SIZE(object)));
        return append_ids(items, limit, ids, [](PyObject* item) { return read_id(item); });
    }
    Py_buffer array;
    if (!PyObject_CheckBuffer(object)) return false;
    if (PyObject_GetBuffer(object, &array, PyBUF_ND | PyBUF_FORMAT)) return PyErr_Clear(), false;
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&array, PyBuffer_Release);
    return read_array_ids(array, limit, ids);
}

}  // namespace tokenmill::python
