// footprint.cpp without the client library.
#include <iostream>

int main() {
  std::cout << 0 << '\n' << std::flush;
  std::cin.get();
}
