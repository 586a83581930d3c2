#pragma once

#include <vramkit/detail/driver/cuda_api.hpp>
#include <vramkit/detail/pool/tags.hpp>

#include <new>
#include <stdexcept>
#include <string>

VRAMKIT_NAMESPACE_BEGIN

/// While it lives, this thread's allocations, from any pool, carry the name. The innermost tag
/// counts, and an empty name means none.
class scoped_tag {
 public:
  [[nodiscard]] explicit scoped_tag(const std::string& name) {
    if (name.size() > longest_name) {
      throw std::length_error{"vramkit: a tag's name may have 4096 bytes, not " +
                              std::to_string(name.size())};
    }
    if (!names_->set_current(name.empty() ? nullptr : &names_->intern(name))) {
      throw std::bad_alloc{};
    }
  }
  scoped_tag(const scoped_tag&) = delete;
  scoped_tag& operator=(const scoped_tag&) = delete;
  ~scoped_tag() { static_cast<void>(names_->set_current(outer_)); }

 private:
  static detail::tag_names* all_names() {
    detail::require_same_process();
    return &detail::process_wide<detail::tag_names>();
  }

  static constexpr std::size_t longest_name = 4096;  // so that every log can be read again
  detail::tag_names* names_ = all_names();
  const detail::tag_name* outer_ = names_->current();
};

VRAMKIT_NAMESPACE_END
