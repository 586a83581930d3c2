// All of vramkit::compiled: the definitions that the headers leave out under VRAMKIT_COMPILED.

#ifndef VRAMKIT_COMPILED
#define VRAMKIT_COMPILED
#endif
#define VRAMKIT_BUILDING

#include <vramkit/kernel_allocator.cuh>
#include <vramkit/vramkit.hpp>
