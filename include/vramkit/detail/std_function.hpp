#pragma once

// `std::function` alone. The rest of libstdc++'s <functional>, with its hash tables, would add a
// twentieth to the time that including the library takes.
#if __has_include(<bits/std_function.h>)
#include <bits/std_function.h>
#else
#include <functional>
#endif
