#pragma once

// The value types that come with every header which reaches the ledger, compiled once or not.

#include <vramkit/types/device_heap.hpp>
#include <vramkit/types/device_info.hpp>
#include <vramkit/types/error.hpp>
#include <vramkit/types/literals.hpp>
#include <vramkit/types/memory_limit.hpp>
#include <vramkit/types/memory_report.hpp>
#include <vramkit/types/out_of_memory.hpp>
