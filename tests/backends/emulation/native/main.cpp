#include <unistd.h>

#include "check.h"

int main(int count, char** arguments) {
  if (count < 2) {
    for (const auto& [name, body] : all_cases()) std::puts(name.c_str());
    return 0;
  }
  setenv("C10D_CTS_EMULATED_DEVICES", "8", 1);
  setenv("C10D_CTS_EMULATED_HOST", std::to_string(getpid()).c_str(), 1);
  unsetenv("CUDA_VISIBLE_DEVICES");
  all_cases().at(arguments[1])();
}
