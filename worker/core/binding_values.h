// Python's strings and lists of ids, read and made without a call for each element. Part of binding.cpp.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "memory.h"
#include "utf8.h"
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
    bool append_utf8(Buffer<char>& to) const {
        if (width_ == 1) return append_utf8<uint8_t>(to);
        if (width_ == 2) return append_utf8<uint16_t>(to);
        if (width_ == 4) return append_utf8<uint32_t>(to);
        to.append(ascii());
        return true;
    }

private:
    template <class Unit>
    bool append_utf8(Buffer<char>& buffer) const {
        constexpr size_t kBlock = 8;
        const Unit* from = static_cast<const Unit*>(data_);
        const Unit* const end = from + length_;
        char* to = buffer.room(most_bytes() + sizeof(uint32_t));
        bool has_surrogate = false;
        while (from < end) {
            const size_t count = std::min(kBlock, static_cast<size_t>(end - from));
            Unit all = 0x80;
            if (count == kBlock) {
                Unit block[kBlock];
                std::memcpy(block, from, sizeof block);
                all = 0;
                for (size_t i = 0; i < kBlock; ++i) all |= block[i], to[i] = static_cast<char>(block[i]);
            }
            if (all < 0x80) {
                to += kBlock;
            } else {
                for (size_t i = 0; i < count; ++i) {
                    has_surrogate |= (from[i] & ~0x7FFu) == 0xD800;
                    to = put(to, from[i]);
                }
            }
            from += count;
        }
        buffer.end_at(to);
        return !has_surrogate;
    }

    // Writes four bytes. Sizes alternate at every space in most scripts, so it chooses among three without a branch.
    static char* put(char* to, uint32_t code) {
        if (code >= 0x10000) return utf8::write(to, code);
        const uint32_t two = 0x80C0 | code >> 6 | (code & 0x3F) << 8;
        const uint32_t three = 0x8080E0 | code >> 12 | (code & 0xFC0) << 2 | (code & 0x3F) << 16;
        const uint32_t past_one = -static_cast<uint32_t>(code >= 0x80),
                       past_two = -static_cast<uint32_t>(code >= 0x800);
        const uint32_t bytes = code ^ ((code ^ two) & past_one) ^ ((two ^ three) & past_two);
        std::memcpy(to, &bytes, sizeof bytes);
        return to + (1 - past_one - past_two);
    }

    const void* data_;
    size_t length_;
    int width_;  // of a character in bytes, or 0 for ASCII
};

// Each id's `int` is made once and then shared, which spares an allocation for each token.
class IdLists {
public:
    nb::object make(std::span<const Token> ids, size_t vocabulary_size) {
        ints_.resize(vocabulary_size);
        nb::object list = nb::steal(PyList_New(static_cast<Py_ssize_t>(ids.size())));
        if (!list.is_valid()) throw nb::python_error();
        for (size_t i = 0; i < ids.size(); ++i) {
            nb::object& shared = ints_[ids[i]];
            if (!shared.is_valid()) shared = nb::int_(ids[i]);
            PyList_SET_ITEM(list.ptr(), i, shared.inc_ref().ptr());
        }
        return list;
    }

private:
    std::vector<nb::object> ints_;
};

// False unless `object` is a list or tuple of plain `int`s below `limit`.
inline bool read_ids(PyObject* object, size_t limit, Buffer<Token>& ids) {
    if (!PyList_Check(object) && !PyTuple_Check(object)) return false;
    const std::span items(PySequence_Fast_ITEMS(object), static_cast<size_t>(PySequence_Fast_GET_SIZE(object)));
    Token* to = ids.room(items.size());
    for (PyObject* item : items) {
        if (!PyLong_CheckExact(item)) return false;
        // Every id fits into one of a number's 30-bit digits.
        const auto* number = reinterpret_cast<PyLongObject*>(item);
#if PY_VERSION_HEX < 0x030C0000
        const Py_ssize_t value = Py_SIZE(item) == 1 ? Py_ssize_t{number->ob_digit[0]} : Py_SIZE(item) ? -1 : 0;
#else
        const Py_ssize_t value = PyUnstable_Long_IsCompact(number) ? PyUnstable_Long_CompactValue(number) : -1;
#endif
        if (static_cast<size_t>(value) >= limit) return false;
        *to++ = static_cast<Token>(value);
    }
    ids.end_at(to);
    return true;
}

}  // namespace tokenmill::python
