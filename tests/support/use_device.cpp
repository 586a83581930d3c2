// Apart, so that a test that only needs a context does not compile the ledger and the report.

#include <support/plain_stream.hpp>
#include <vramkit/detail/report/ledgers.hpp>

void vramkit_test::use_device(int device) {
  must(VRAMKIT_DRIVER(cuCtxSetCurrent)(vramkit::detail::ledger_of(device).context()));
}
