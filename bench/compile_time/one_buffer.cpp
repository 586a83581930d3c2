#include <vramkit/vramkit.hpp>

#include <iostream>

int main() {
  const vramkit::stream stream;
  const vramkit::device_buffer<float> buffer(1000, stream);
  std::cout << vramkit::report();
}
