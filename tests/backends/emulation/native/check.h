// The least that the native tests need. All files here link into one program, which lists its
// cases when it gets no argument, and otherwise runs the one that is named.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

inline std::map<std::string, void (*)()>& all_cases() {
  static std::map<std::string, void (*)()> cases;
  return cases;
}

#define CASE(name)                                                           \
  static void name();                                                        \
  static const bool name##_listed = all_cases().emplace(#name, name).second; \
  static void name()

#define CHECK(...)                                                                   \
  do {                                                                               \
    if (!(__VA_ARGS__)) {                                                            \
      std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
      std::_Exit(1);                                                                 \
    }                                                                                \
  } while (false)
