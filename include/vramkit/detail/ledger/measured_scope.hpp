#pragma once

#include <vramkit/detail/ledger/room_claim.hpp>

#include <exception>
#include <string>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Gives a name to the row's unexplained changes for as long as it lives. It holds no lock and
/// leaves the current context alone, since the user's code runs meanwhile.
class measured_scope {
 public:
  measured_scope(device_ledger& ledger, std::string name)
      : ledger_{&ledger}, context_{ledger.context()}, name_{std::move(name)} {
    const context_scope scope{context_};
    ledger_->books().open_scope(name_);
  }
  measured_scope(const measured_scope&) = delete;
  measured_scope& operator=(const measured_scope&) = delete;

  ~measured_scope() {
    try {
      const context_scope scope{context_};
      shed_excess(*ledger_);
      ledger_->books().close_scope(name_);
    } catch (const std::exception&) {
      ledger_->books().forget_scope(name_);  // the context is gone: the change stays unattributed
    }
  }

 private:
  device_ledger* ledger_;
  CUcontext context_;
  std::string name_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
