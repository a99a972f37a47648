#include "launcher/plan/macros.hpp"

#include <algorithm>
#include <cctype>

namespace ddp::launcher {
namespace {

Macros::const_iterator macro_at_start(std::string_view text, const Macros& macros) {
  return std::ranges::find_if(macros, [&](const auto& macro) {
    if (!text.starts_with(macro.first)) return false;
    if (macro.first.ends_with('}') || macro.first.ends_with('$') || text.size() == macro.first.size()) return true;
    const auto next = static_cast<unsigned char>(text[macro.first.size()]);
    return std::isalnum(next) == 0 && next != '_';
  });
}

}  // namespace

std::string expand_macros(std::string_view text, const Macros& macros) {
  std::string out;
  for (auto dollar = text.find('$'); dollar != std::string_view::npos; dollar = text.find('$')) {
    out += text.substr(0, dollar);
    text.remove_prefix(dollar);
    if (const auto macro = macro_at_start(text, macros); macro != macros.end()) {
      out += macro->second;
      text.remove_prefix(macro->first.size());
    } else if (const auto escaped = macro_at_start(text.substr(1), macros); escaped != macros.end()) {
      out += escaped->first;
      text.remove_prefix(1 + escaped->first.size());
    } else {
      out += '$';
      text.remove_prefix(1);
    }
  }
  return out.append(text);
}

}  // namespace ddp::launcher
