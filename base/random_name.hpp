#pragma once

#include <string>

namespace ddp {

/// Lower-case hexadecimal digits from the kernel's generator.
std::string random_name(std::size_t length);

}  // namespace ddp
