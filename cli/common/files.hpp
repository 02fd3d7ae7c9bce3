// Reading and writing whole text files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace tilewright::cli {

/// A UTF-8 file's text, with no byte-order mark and "\n" between lines. A UsageError names the
/// `kind` of file that was expected, but not the path.
[[nodiscard]] std::string read_text(const std::string& path, std::string_view kind);

/// A file that is replaced all at once, or not at all.
class OutputFile {
 public:
  /// Changes nothing, but throws a UsageError if the file could not be written.
  explicit OutputFile(const std::string& path);

  [[nodiscard]] bool exists() const;
  [[nodiscard]] bool is(const std::string& path) const;

  /// What the file now holds, as `read_text` gives it. Empty if that is no text.
  [[nodiscard]] std::string old_text() const;

  /// A new file beside this one, whose name ends in `suffix`, and a number if that is taken.
  [[nodiscard]] OutputFile sibling(std::string_view suffix) const;

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Whether the old contents are superseded. If not, they move to a sibling that ends in ".old".
  enum class Old : bool { superseded, kept };

  void write(std::string_view text, Old old = Old::superseded) const;

 private:
  [[nodiscard]] std::string failure(const std::system_error& error) const;

  std::string name_;
  std::filesystem::path path_;
};

}  // namespace tilewright::cli
