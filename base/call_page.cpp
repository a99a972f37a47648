#include "base/call_page.hpp"

#include <sys/mman.h>

#include <cstring>

#include "base/text.hpp"
#include "base/unique_fd.hpp"

namespace ddp {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

/// The file and its mapping last as long as the process.
CallPage* map_page() {
  UniqueFd file(::memfd_create(kCallPageName, MFD_CLOEXEC));
  if (::ftruncate(file.get(), sizeof(CallPage)) != 0) return nullptr;
  void* memory = ::mmap(nullptr, sizeof(CallPage), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  file.release();
  return new (memory) CallPage();
}

}  // namespace

CallPage& CallPage::own() {
  static CallPage unseen;
  static CallPage* const shared = map_page();
  return shared != nullptr ? *shared : unseen;
}

std::optional<PostedCall> CallPage::read(std::string_view bytes) {
  CallPage page{};
  if (bytes.size() < sizeof page - sizeof group_) return std::nullopt;  // Workers of 0.1.0 name no group.
  bytes.copy(reinterpret_cast<char*>(&page), sizeof page);
  if (page.calls_ == 0) return std::nullopt;
  return PostedCall{page.calls_,       page.waiting_ != 0, page.operation_.load(), page.sequence_,
                    page.file_.load(), page.line_,         page.group_.load()};
}

void CallPage::post(std::string_view operation, std::uint64_t sequence, const char* file, std::uint32_t line) {
  if (operation_.is_new(reinterpret_cast<std::uintptr_t>(&operation.front()))) operation_.store(operation);
  if (file_.is_new(reinterpret_cast<std::uintptr_t>(file))) file_.store(base_name(file));
  sequence_.store(sequence, kRelaxed);
  line_.store(line, kRelaxed);
  calls_.store(calls_.load(kRelaxed) + 1, kRelaxed);
}

void CallPage::post_group(std::uint64_t id, std::string_view name) {
  if (group_.is_new(id)) group_.store(name);
}

bool CallPage::Text::is_new(std::uint64_t id) {
  if (source.load(kRelaxed) == id) return false;
  source.store(id, kRelaxed);
  return true;
}

void CallPage::Text::store(std::string_view text) {
  for (Word& word : words) {
    std::uint64_t letters = 0;
    text.remove_prefix(text.copy(reinterpret_cast<char*>(&letters), sizeof letters));
    word.store(letters, kRelaxed);
  }
}

std::string CallPage::Text::load() const {
  const auto* letters = reinterpret_cast<const char*>(words.data());
  return {letters, ::strnlen(letters, sizeof words)};
}

}  // namespace ddp
