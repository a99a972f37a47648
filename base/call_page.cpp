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
  CallPage page;
  if (bytes.size() != sizeof page) return std::nullopt;
  bytes.copy(reinterpret_cast<char*>(&page), sizeof page);
  if (page.calls_ == 0) return std::nullopt;
  return PostedCall{page.calls_,    page.waiting_ != 0, page.operation_.load(),
                    page.sequence_, page.file_.load(),  page.line_};
}

void CallPage::post(std::string_view operation, std::uint64_t sequence, const std::source_location& where) {
  if (operation_.is_new(&operation.front())) operation_.store(operation);
  if (file_.is_new(where.file_name())) file_.store(base_name(where.file_name()));
  sequence_.store(sequence, kRelaxed);
  line_.store(where.line(), kRelaxed);
  calls_.store(calls_.load(kRelaxed) + 1, kRelaxed);
}

bool CallPage::Text::is_new(const char* literal) {
  const auto address = reinterpret_cast<std::uintptr_t>(literal);
  if (source.load(kRelaxed) == address) return false;
  source.store(address, kRelaxed);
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
