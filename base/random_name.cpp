#include "base/random_name.hpp"

#include <sys/random.h>

#include <system_error>

namespace ddp {

std::string random_name(std::size_t length) {
  std::string name(length, '\0');
  if (::getrandom(name.data(), length, 0) != std::ssize(name)) {
    throw std::system_error(errno, std::generic_category(), "cannot get random bytes");
  }
  for (char& digit : name) digit = "0123456789abcdef"[digit & 0xf];
  return name;
}

}  // namespace ddp
