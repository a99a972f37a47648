#include "launcher/spec/elf.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>

namespace ddp::launcher {
namespace {

constexpr std::uint64_t kMostEntries = 1024;

/// Fewer than `count` if the file ends first.
template <class Entry>
std::vector<Entry> read_entries(std::istream& file, std::uint64_t offset, std::uint64_t count) {
  std::vector<Entry> entries(std::min(count, kMostEntries));
  file.clear();
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(entries.data()), static_cast<std::streamsize>(entries.size() * sizeof(Entry)));
  entries.resize(static_cast<std::size_t>(file.gcount()) / sizeof(Entry));
  return entries;
}

}  // namespace

std::vector<std::string> needed_libraries(std::istream& file) {
  const auto header = read_entries<Elf64_Ehdr>(file, 0, 1);
  if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0 ||
      header[0].e_ident[EI_CLASS] != ELFCLASS64)
    return {};
  const auto segments = read_entries<Elf64_Phdr>(file, header[0].e_phoff, header[0].e_phnum);
  const auto dynamic = std::ranges::find(segments, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
  if (dynamic == segments.end()) return {};
  const auto entries = read_entries<Elf64_Dyn>(file, dynamic->p_offset, dynamic->p_filesz / sizeof(Elf64_Dyn));
  const auto strings = std::ranges::find(entries, Elf64_Sxword{DT_STRTAB}, &Elf64_Dyn::d_tag);
  if (strings == entries.end()) return {};
  const auto address = strings->d_un.d_ptr;
  const auto holder = std::ranges::find_if(segments, [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz;
  });
  if (holder == segments.end()) return {};

  std::vector<std::string> names;
  for (const auto& entry : entries) {
    if (entry.d_tag != DT_NEEDED) continue;
    const auto bytes = read_entries<char>(file, holder->p_offset + address - holder->p_vaddr + entry.d_un.d_val, 256);
    names.emplace_back(bytes.begin(), std::ranges::find(bytes, '\0'));
  }
  return names;
}

}  // namespace ddp::launcher
