#include "command/module_image.hpp"

#include "base/checks.hpp"

#include <gantry/error.hpp>
#include <gantry/text.hpp>

#include <elf.h>

namespace gantry::detail {
namespace {

constexpr std::size_t max_module_bytes = std::size_t{2} << 30;
constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_size;
  std::uint64_t payload_size;
};

void require_in_bounds(std::string_view image, std::uint64_t offset, std::uint64_t size) {
  if (offset > image.size() || size > image.size() - offset)
    throw_invalid_argument("load_module: image of {} bytes is truncated, offset {} + size {} exceeds it",
                           image.size(), offset, size);
}

template <class Header>
Header read_header(std::string_view image) {
  require_in_bounds(image, 0, sizeof(Header));
  Header header;
  image.copy(reinterpret_cast<char*>(&header), sizeof header);
  return header;
}

}  // namespace

std::string read_module_file(const std::filesystem::path& path) {
  return read_file(path, max_module_bytes, "module");
}

std::string prepare_module_image(std::string_view bytes) {
  if (bytes.empty()) throw_invalid_argument("load_module: image is empty");
  if (bytes.starts_with(ELFMAG)) {
    // A cubin ends with its section header and program header tables.
    const auto header = read_header<Elf64_Ehdr>(bytes);
    require_in_bounds(bytes, header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize);
    require_in_bounds(bytes, header.e_phoff, std::uint64_t{header.e_phnum} * header.e_phentsize);
  } else if (bytes.starts_with(fatbin_magic)) {
    const auto header = read_header<FatbinHeader>(bytes);
    require_in_bounds(bytes, header.header_size, header.payload_size);
  } else {
    std::string ptx = plain_text(bytes);
    ptx.erase(ptx.find_last_not_of('\0') + 1);
    if (ptx.find('\0') != std::string::npos)
      throw_invalid_argument("load_module: image of {} bytes is not PTX, a cubin or a fatbin", bytes.size());
    return ptx;
  }
  return std::string(bytes);
}

}  // namespace gantry::detail
