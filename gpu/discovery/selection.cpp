#include "gpu/discovery/selection.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace ddp::gpu {
namespace {

std::vector<std::string> split_list(const std::string& list) {
  auto entries = split(list, ',');
  if (list.ends_with(',')) entries.pop_back();
  for (auto& entry : entries) entry = std::string(trim(entry));
  return entries;
}

bool is_uuid(std::string_view entry) { return entry.starts_with("GPU-") || entry.starts_with("MIG-"); }

/// CUDA numbers the fastest GPU first, so its numbers are NVML's only on request or among equal GPUs.
bool cuda_follows_nvml(const Inventory& inventory, const std::optional<std::string>& order) {
  return order == "PCI_BUS_ID" || !are_unlike(inventory.devices);
}

/// Every GPU is whole and usable, so that positions in the list are NVML's numbers.
bool is_plain(const Inventory& inventory) {
  const auto& devices = inventory.devices;
  return inventory.problems.empty() && std::ranges::none_of(devices, &Device::is_mig) &&
         (devices.empty() || devices.back().index + 1 == devices.size());
}

/// Nothing if CUDA would end the list at this entry.
std::optional<Gpu> read_entry(const std::string& entry, const Inventory& inventory, bool numbers_known) {
  if (is_uuid(entry)) {
    // NVML does not report the older form, MIG-GPU-<uuid>/<instance>/<compute instance>.
    if (!inventory.has_driver || entry.find('/') != std::string::npos) return Gpu{entry};
    const auto matches = [&](const Device& device) { return device.uuid.starts_with(entry); };
    if (std::ranges::count_if(inventory.devices, matches) != 1) return std::nullopt;
    return Gpu{entry, *std::ranges::find_if(inventory.devices, matches)};
  }
  const auto number = parse_integer<std::size_t>(entry.substr(0, entry.find_first_not_of("0123456789")));
  if (!number || (inventory.has_driver && *number >= inventory.devices.size())) return std::nullopt;
  return Gpu{std::to_string(*number), numbers_known ? std::optional(inventory.devices[*number]) : std::nullopt};
}

VisibleGpus read_inherited(const std::string& list, const Inventory& inventory, bool numbers_known) {
  VisibleGpus visible;
  std::set<std::string> seen;
  for (const auto& entry : split_list(list)) {
    auto gpu = read_entry(entry, inventory, numbers_known);
    if (!gpu) {
      // These are the usual ways to say "no GPUs".
      if (!visible.gpus.empty() || (entry != "-1" && entry != "NoDevFiles" && !entry.empty())) {
        visible.warnings.push_back("CUDA_VISIBLE_DEVICES names no GPU with '" + entry +
                                   "', so CUDA ignores it and all after it");
      }
      break;
    }
    if (!seen.insert(gpu->device ? gpu->device->uuid : gpu->entry).second) {
      return {.warnings = {"CUDA_VISIBLE_DEVICES names GPU " + entry + " twice, so CUDA sees no GPU at all"}};
    }
    visible.gpus.push_back(std::move(*gpu));
  }
  return visible;
}

std::vector<std::size_t> positions_of(const std::string& item, const std::vector<Gpu>& visible) {
  const auto choices = visible.empty() ? std::string("there are no GPUs here")
                                       : "this job may use " + std::to_string(visible.size()) + " (" +
                                             join_entries(visible) + "), which --gpus counts from 0";
  std::vector<std::size_t> positions;
  if (is_uuid(item)) {
    for (std::size_t position = 0; position < visible.size(); ++position) {
      const Gpu& gpu = visible[position];
      if (gpu.entry.starts_with(item) || (gpu.device && gpu.device->uuid.starts_with(item)))
        positions.push_back(position);
    }
    if (positions.size() > 1) throw BindingError("--gpus: '" + item + "' fits several GPUs; give more of the UUID");
    if (positions.empty()) throw BindingError("--gpus: no GPU is known as '" + item + "': " + choices);
    return positions;
  }
  const auto dash = item.find('-');
  const auto first = parse_integer<std::size_t>(item.substr(0, dash));
  const auto last = parse_integer<std::size_t>(item.substr(dash + 1));
  if (!first || !last || *last < *first) {
    throw BindingError("--gpus: '" + item + "' is not a number, a range such as 0-3, or a UUID");
  }
  if (*last >= visible.size()) throw BindingError("--gpus: there is no GPU " + std::to_string(*last) + ": " + choices);
  for (auto position = *first; position <= *last; ++position) positions.push_back(position);
  return positions;
}

}  // namespace

VisibleGpus visible_gpus(const Inventory& inventory, const std::optional<std::string>& inherited_list,
                         const std::optional<std::string>& inherited_order) {
  const bool plain = inventory.has_driver && is_plain(inventory);
  if (inherited_list) {
    return read_inherited(*inherited_list, inventory, plain && cuda_follows_nvml(inventory, inherited_order));
  }
  // Numbers where they can be made safe, because many tools parse the variable as integers.
  VisibleGpus visible{.needs_pci_order = plain && inherited_order.value_or("PCI_BUS_ID") == "PCI_BUS_ID"};
  for (const auto& device : inventory.devices) {
    visible.gpus.push_back({visible.needs_pci_order ? std::to_string(device.index) : device.uuid, device});
  }
  return visible;
}

bool are_unlike(const std::vector<Device>& devices) {
  return std::ranges::none_of(devices, &Device::is_mig) &&
         std::ranges::any_of(devices, [&](const Device& device) { return device.name != devices.front().name; });
}

VisibleGpus in_cudas_order(const Inventory& inventory) {
  VisibleGpus visible;
  for (std::size_t number = 0; number < inventory.devices.size(); ++number)
    visible.gpus.push_back({std::to_string(number)});
  return visible;
}

std::string describe_unlike(const Inventory& inventory) {
  struct Model {
    std::string name;
    std::uint64_t memory;
    std::vector<int> positions;
  };
  std::vector<Model> models;
  for (int position = 0; const auto& device : inventory.devices) {
    auto model = std::ranges::find(models, device.name, &Model::name);
    if (model == models.end())
      model = models.insert(model, {device.name, inventory.usage.at(device.index).memory_total.value_or(0)});
    model->positions.push_back(position);
    ++position;
  }
  const auto list_of = [](const Model& model) {
    auto list = format_ranges(model.positions);
    std::erase(list, ' ');
    return list;
  };
  std::vector<std::string> parts;
  parts.reserve(models.size());
  for (const auto& model : models) {
    parts.push_back(fmt::format("{} {}: {}{}", model.positions.size() == 1 ? "GPU" : "GPUs", list_of(model), model.name,
                                model.memory == 0 ? "" : ", " + format_bytes(model.memory)));
  }
  const auto& largest = *std::ranges::max_element(models, {}, &Model::memory);
  return fmt::format("this machine's GPUs are of different models ({}). To use only the {}, pass --gpus {}.",
                     join(parts, "; "), largest.name, list_of(largest));
}

std::vector<std::size_t> select_gpus(const std::vector<Gpu>& visible, const std::string& list) {
  std::vector<std::size_t> chosen;
  for (const auto& item : split_list(list)) {
    for (const auto position : positions_of(item, visible)) {
      if (std::ranges::count(chosen, position) != 0) {
        throw BindingError("--gpus names GPU " + std::to_string(position) + " twice; two workers cannot share one");
      }
      chosen.push_back(position);
    }
  }
  if (chosen.empty()) throw BindingError("--gpus is empty; to run without GPUs, set CUDA_VISIBLE_DEVICES to nothing");
  return chosen;
}

std::string join_entries(const std::vector<Gpu>& gpus) {
  std::string list;
  for (const auto& gpu : gpus) list += (list.empty() ? "" : ",") + gpu.entry;
  return list;
}

}  // namespace ddp::gpu
