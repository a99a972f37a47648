#pragma once

#include <cstdint>
#include <iosfwd>
#include <string_view>

namespace ddp::launcher {

/// What a file's own format says about it.
enum class FileForm { silent, whole, torn };

/// Knows zip (as torch.save and numpy.savez write it), safetensors, ddp-ckpt and Trainer's state file. It reads
/// little, and runs or unpickles nothing. A file that cannot be read is silent.
FileForm read_file_form(std::string_view name, std::istream& file, std::uint64_t size);

/// Whether only a checkpoint would have such a name, as in "model.pt" or "model.pt.tmp".
bool has_checkpoint_suffix(std::string_view name);
/// Whether it is a name that a program gives to a file or folder before it renames it.
bool is_draft_name(std::string_view name);

}  // namespace ddp::launcher
