#include <gantry/text.hpp>

#include <boost/locale/utf.hpp>
#include <iconv.h>

#include <cerrno>
#include <cstdio>
#include <format>
#include <memory>

namespace gantry {
namespace {

/// Control, zero-width and bidirectional formatting characters.
bool is_invisible(char32_t c) {
  return c < 0x20 || (c >= 0x7f && c <= 0xa0) || (c >= 0x200b && c <= 0x200f) ||
         (c >= 0x2028 && c <= 0x202f) || (c >= 0x2060 && c <= 0x2069) || c == 0xfeff;
}

/// Copies unconvertible bytes unchanged, so that the parser rejects them.
std::string convert_from_utf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1)) return bytes;
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  return text.substr(0, text.size() - out_left).append(in, in_left);
}

}  // namespace

std::string escape(std::string_view text) {
  namespace utf = boost::locale::utf;
  std::string escaped;
  for (auto cursor = text.begin(); cursor != text.end();) {
    const auto start = cursor;
    const utf::code_point c = utf::utf_traits<char>::decode(cursor, text.end());
    if (c == utf::illegal || c == utf::incomplete || (c < 0x80 && is_invisible(c))) {
      escaped += c == '\n' ? "\\n" : std::format("\\x{:02x}", static_cast<unsigned char>(*start));
      cursor = start + 1;
    } else if (is_invisible(c)) {
      escaped += std::format("\\u{:04x}", c);
    } else {
      escaped.append(start, cursor);
    }
  }
  return escaped;
}

std::string quote(std::string_view text) {
  constexpr std::size_t max_length = 80;
  return "`" + escape(text.substr(0, max_length)) + (text.size() > max_length ? "...`" : "`");
}

std::string plain_text(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  std::string text{bytes};
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    text = convert_from_utf16(std::move(text));
  std::size_t length = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[length++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(length);
  return text;
}

std::string read_file(const std::filesystem::path& path, std::size_t max_bytes, std::string_view subject) {
  const auto make_rejection = [&](std::string_view code, const std::string& problem,
                                  const std::string& hint) {
    return Rejected({{.severity = Severity::invalid,
                      .code = std::format("{}.{}", subject, code),
                      .message = std::format("the {} file {}", subject, problem),
                      .hint = hint,
                      .location = {.file = path.string()}}});
  };
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file{std::fopen(path.c_str(), "rbe")};
  std::string bytes;
  std::array<char, 65536> block{};
  while (file && !std::feof(file.get()) && !std::ferror(file.get()) && bytes.size() <= max_bytes) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  if (!file || std::ferror(file.get())) {
    throw make_rejection("unreadable", "cannot be read: " + std::generic_category().message(errno),
                         "Check the path and its permissions.");
  }
  if (bytes.size() > max_bytes) {
    throw make_rejection("too_large", "is larger than " + format_bytes(max_bytes),
                         "Check that this is the right file.");
  }
  return bytes;
}

}  // namespace gantry
