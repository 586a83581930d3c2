// The baseline: a host file with the usual headers and no vramkit.
#include <cuda_runtime.h>

#include <iostream>
#include <memory>
#include <string>
#include <vector>

int main() { std::cout << "no buffer\n"; }
