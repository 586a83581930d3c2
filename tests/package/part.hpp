#pragma once

#include <cstddef>

constexpr std::size_t part_bytes = 1024;

// Each allocates `part_bytes` and keeps them. It returns the bytes in use in the default pool, or
// 0 where there is no driver or no device. Weak, so that a program may have only one.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] std::size_t header_only_part();
[[gnu::weak, gnu::visibility("default")]] std::size_t compiled_part();
}
