#pragma once

#include <vramkit/detail/ledger/ledgers.hpp>
#include <vramkit/detail/ledger/measured_scope.hpp>

#include <optional>
#include <string>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN

/// Calls `action`, and books what it adds to or takes from this process's row in nvidia-smi to the
/// report's line `name`. What other lines explain is left out: the pools' growth, thread stacks, a
/// nested `measure`. Passes on the action's result or exception.
template <class Action>
decltype(auto) measure(std::string name, Action&& action, std::optional<int> device = {}) {
  const detail::measured_scope scope{detail::ledger_of(device), std::move(name)};
  return std::forward<Action>(action)();
}

VRAMKIT_NAMESPACE_END
