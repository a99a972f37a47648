#include "launcher/page/markup.hpp"

namespace ddp::launcher {

std::string html_escaped(std::string_view text) {
  std::string out;
  for (const char letter : printable(std::string(text))) {
    switch (letter) {
      case '&': out += "&amp;"; break;
      case '<': out += "&lt;"; break;
      case '>': out += "&gt;"; break;
      case '"': out += "&quot;"; break;
      case '\'': out += "&#39;"; break;
      default: out += letter;
    }
  }
  return out;
}

}  // namespace ddp::launcher
