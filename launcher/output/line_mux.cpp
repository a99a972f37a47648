#include "launcher/output/line_mux.hpp"

#include <algorithm>
#include <cstring>

namespace ddp::launcher {
namespace {

constexpr Duration kShowPartialAfter = 30ms;
constexpr Duration kTimeoutOnTerminal = 500ms;
constexpr Duration kTimeoutInFile = 2s;  // A split line costs more there, and a late one less.
constexpr std::size_t kLongestHeldPartial = std::size_t{64} * 1024;
constexpr std::size_t kBackedUp = std::size_t{256} * 1024;
constexpr std::size_t kMostHeld = std::size_t{2} * 1024 * 1024;

/// The size of the whole lines at the start of `text`.
std::size_t size_of_lines(std::string_view text) {
  const auto* last = static_cast<const char*>(::memrchr(text.begin(), '\n', text.size()));
  return last == nullptr ? 0 : static_cast<std::size_t>(last - text.begin()) + 1;
}

/// The size of the codes at the start of `text` that erase the line or move up, as rich's bars send them.
std::size_t size_of_erasing(std::string_view text) {
  std::size_t size = 0;
  while (text.substr(size).starts_with("\x1b[")) {
    const auto end = text.find_first_not_of("0123456789", size + 2);
    if (end == std::string_view::npos || (text[end] != 'K' && text[end] != 'A')) break;
    size = end + 1;
  }
  return size;
}

}  // namespace

LineMux::SourceId LineMux::open(std::string prefix) {
  sources_[next_id_].prefix = std::move(prefix);
  return next_id_++;
}

void LineMux::feed(SourceId id, std::string_view bytes, TimePoint now) {
  Source& source = sources_.at(id);
  if (source.cut_off && bytes.starts_with('\n')) bytes.remove_prefix(1);
  source.cut_off = false;
  if (bytes.empty()) return;
  if (source.pending.empty()) {
    source.partial_since = now;
    waiting_.push_back(id);
  }
  source.pending += bytes;
  advance(now);
}

void LineMux::close(SourceId id, TimePoint now) {
  Source& source = sources_.at(id);
  source.closed = true;
  if (source.pending.empty()) sources_.erase(id);
  advance(now);
}

void LineMux::note_echoed_newline(SourceId id, TimePoint now) {
  if (line_open_ && owner_ == id) note_written("\n");
  advance(now);
}

void LineMux::interject(std::string_view lines) {
  if (line_open_) break_line(false);
  output_ += lines;
}

bool LineMux::backed_up(SourceId id) const { return sources_.at(id).pending.size() >= kBackedUp; }

void LineMux::advance(TimePoint now) {
  if (line_open_ && sources_.contains(owner_)) {
    const auto& pending = sources_.at(owner_).pending;
    const auto lines = size_of_lines(pending);
    if (lines > 0) sources_.at(owner_).partial_since = now;
    if (!pending.empty()) emit(owner_, lines > 0 ? lines : pending.size());
  }
  // All whole lines first, or one source's endless partial lines could keep the others out.
  for (const SourceId id : waiting_) release_lines(id, now);
  for (const SourceId id : waiting_) release_partial(id, now);
  std::erase_if(waiting_, [this](SourceId id) {
    const Source& source = sources_.at(id);
    if (!source.pending.empty()) return false;
    if (source.closed) sources_.erase(id);
    return true;
  });
}

void LineMux::release_lines(SourceId id, TimePoint now) {
  Source& source = sources_.at(id);
  const auto lines = size_of_lines(source.pending);
  if (lines == 0 || !claim_line(id, false, now)) return;
  emit(id, lines);
  source.partial_since = now;
}

void LineMux::release_partial(SourceId id, TimePoint now) {
  const Source& source = sources_.at(id);
  const auto size = source.pending.size();
  const bool due = source.closed || size >= kLongestHeldPartial || now >= source.partial_since + kShowPartialAfter;
  if (size > 0 && due && claim_line(id, source.pending.find('\r') != std::string::npos, now)) emit(id, size);
}

bool LineMux::claim_line(SourceId id, bool for_bar, TimePoint now) {
  if (!line_open_ || owner_ == id) return true;
  contested_since_ = std::min(contested_since_, now);
  const bool owner_gone = !sources_.contains(owner_) || sources_.at(owner_).closed;
  const bool must_wait =
      !owner_gone && !line_is_bar_ && now < contested_since_ + timeout() && sources_.at(id).pending.size() < kMostHeld;
  if (must_wait) return false;
  break_line(terminal_ && line_is_bar_ && for_bar && !owner_gone);
  return true;
}

void LineMux::break_line(bool in_place) {
  output_ += in_place ? "\r\x1b[K" : "\n";
  note_written("\n");
  if (const auto owner = sources_.find(owner_); owner != sources_.end()) owner->second.cut_off = true;
}

void LineMux::emit(SourceId id, std::size_t size) {
  Source& source = sources_.at(id);
  const std::string_view text(source.pending.data(), size);
  owner_ = id;
  if (!source.prefix.empty()) {
    emit_prefixed(source.prefix, text);
    source.pending.erase(0, size);
    return;
  }
  note_written(text);
  // The buffer changes hands where it can, since copying is most of what a flood of output costs here.
  auto whole = std::exchange(source.pending, source.pending.substr(size));
  whole.resize(size);
  if (output_.empty()) {
    output_ = std::move(whole);
  } else {
    output_ += whole;
  }
}

/// The prefix follows every return to the margin, unless nothing is written there before the line ends.
void LineMux::emit_prefixed(const std::string& prefix, std::string_view text) {
  while (!text.empty()) {
    if (const auto erasing = at_margin_ ? size_of_erasing(text) : 0; erasing > 0) {  // They would take the prefix too.
      output_ += text.substr(0, erasing);
      text.remove_prefix(erasing);
      continue;
    }
    auto piece = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    piece = piece.substr(0, std::min(piece.find('\r'), piece.size() - 1) + 1);
    if (at_margin_ && piece != "\r" && !(piece == "\n" && line_open_)) output_ += prefix;
    output_ += piece;
    note_written(piece);
    text.remove_prefix(piece.size());
  }
}

void LineMux::note_written(std::string_view text) {
  const auto lines = size_of_lines(text);
  if (lines > 0) {
    line_is_bar_ = false;
    contested_since_ = kNever;
  }
  line_open_ = lines < text.size();
  line_is_bar_ = line_is_bar_ || text.find('\r', lines) != std::string_view::npos;
  at_margin_ = !line_open_ || text.back() == '\r';
}

Duration LineMux::timeout() const { return terminal_ ? kTimeoutOnTerminal : kTimeoutInFile; }

TimePoint LineMux::next_deadline() const {
  if (contested_since_ != kNever) return contested_since_ + timeout();
  TimePoint next = kNever;
  for (const SourceId id : waiting_) next = std::min(next, sources_.at(id).partial_since + kShowPartialAfter);
  return next;
}

}  // namespace ddp::launcher
