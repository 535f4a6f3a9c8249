// Storage for the hot loops, which cannot afford to zero or bounds-check what they are about to overwrite.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <span>
#include <utility>

namespace tokenmill {

template <class T>
inline T load(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

inline constexpr size_t kHugePage = size_t{2} << 20;

// They spare a fault for every 4 KB that is first touched, and often a walk of the page tables.
inline void ask_for_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    static const auto page = static_cast<uintptr_t>(getpagesize());
    // For all of an allocation's pages, since the system cannot resize a mapping whose parts differ.
    const uintptr_t before = reinterpret_cast<uintptr_t>(memory) % page;
    madvise(static_cast<char*>(memory) - before, before + bytes, MADV_HUGEPAGE);
#endif
}

// A vector of plain values. Callers ask for room, write past the end, and then say where the end is.
template <class T>
class Buffer {
public:
    Buffer() = default;
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { std::free(data_); }

    T* data() const { return data_; }
    T* begin() const { return data_; }
    T* end() const { return data_ + size_; }
    size_t size() const { return size_; }
    size_t capacity() const { return capacity_; }
    T& operator[](size_t index) const { return data_[index]; }

    // The end, with space for `count` more values behind it.
    T* room(size_t count) {
        if (capacity_ - size_ < count) grow(size_ + count);
        return end();
    }
    void end_at(const T* end) { size_ = static_cast<size_t>(end - data_); }
    void truncate(size_t size) { size_ = size; }
    void clear() { size_ = 0; }

    void push_back(T value) {
        *room(1) = value;
        ++size_;
    }
    void append(std::span<const T> values) {
        std::copy(values.begin(), values.end(), room(values.size()));
        size_ += values.size();
    }

    // Empties the buffer, and gives back what one huge document made it take.
    void reset() {
        size_ = 0;
        if (capacity_ * sizeof(T) > (size_t{32} << 20)) std::free(release());
    }

    void swap(Buffer& other) {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        std::swap(capacity_, other.capacity_);
    }

    // The caller frees the result.
    T* release() {
        size_ = capacity_ = 0;
        return std::exchange(data_, nullptr);
    }

private:
    [[gnu::noinline]] void grow(size_t needed) {
        const size_t capacity = std::max({needed, capacity_ + capacity_ / 2, size_t{64}});
        void* grown = std::realloc(data_, capacity * sizeof(T));
        if (!grown) throw std::bad_alloc();
        data_ = static_cast<T*>(grown);
        capacity_ = capacity;
        // A smaller buffer, which is seldom full, could waste more of its last huge page than it uses.
        if (capacity * sizeof(T) >= 6 * kHugePage) ask_for_huge_pages(grown, capacity * sizeof(T));
    }

    T* data_ = nullptr;
    size_t size_ = 0;
    size_t capacity_ = 0;
};

// A zeroed array that is read at random.
template <class T>
class Pages {
public:
    explicit Pages(size_t count) : bytes_(count * sizeof(T) + 2 * kHugePage) {
        mapping_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapping_ == MAP_FAILED) throw std::bad_alloc();
        data_ = reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(mapping_) + kHugePage - 1) & ~(kHugePage - 1));
        if (count * sizeof(T) >= kHugePage / 4) ask_for_huge_pages(mapping_, bytes_);
    }
    Pages(Pages&& other) noexcept
        : bytes_(other.bytes_), mapping_(std::exchange(other.mapping_, nullptr)), data_(other.data_) {}
    Pages& operator=(Pages&& other) noexcept {
        std::swap(bytes_, other.bytes_);
        std::swap(mapping_, other.mapping_);
        std::swap(data_, other.data_);
        return *this;
    }
    ~Pages() {
        if (mapping_) munmap(mapping_, bytes_);
    }

    T* data() const { return data_; }
    T& operator[](size_t index) const { return data_[index]; }

private:
    size_t bytes_;
    void* mapping_;
    T* data_;
};

}  // namespace tokenmill
