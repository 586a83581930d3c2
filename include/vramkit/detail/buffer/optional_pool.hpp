#pragma once

#include <vramkit/pool.hpp>

#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A pool or none. Unlike `std::optional<pool>`, it moves without touching the shared count, and
/// sets off none of g++'s warnings about uninitialised values in users' code.
class optional_pool {
 public:
  optional_pool() noexcept = default;
  optional_pool(const pool& handle) noexcept : handle_{handle} {}
  optional_pool(const optional_pool&) noexcept = default;
  optional_pool& operator=(const optional_pool&) noexcept = default;
  optional_pool(optional_pool&& other) noexcept { pool_access::swap(handle_, other.handle_); }
  optional_pool& operator=(optional_pool&& other) noexcept {
    optional_pool taken{std::move(other)};
    pool_access::swap(handle_, taken.handle_);
    return *this;
  }
  ~optional_pool() = default;

  explicit operator bool() const noexcept { return pool_access::core(handle_) != nullptr; }
  const pool& operator*() const noexcept { return handle_; }
  const pool* operator->() const noexcept { return &handle_; }

 private:
  pool handle_ = pool_access::make(nullptr);
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
