#include "common/files.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <fstream>
#include <random>
#include <system_error>
#include <utility>

#include "common/text.hpp"

namespace tilewright::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_file_bytes = std::size_t{64} << 20;

void require(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

// A new file beside its target, which is gone afterwards unless it has taken the target's place.
class Draft {
 public:
  explicit Draft(fs::path target)
      : target_(std::move(target)),
        path_(target_.parent_path() / fmt::format(".tilewright-{}.tmp", std::random_device()())),
        file_(std::fopen(path_.c_str(), "wx")) {
    require(file_ != nullptr);
  }
  ~Draft() {
    std::fclose(file_);
    unlink(path_.c_str());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void fill(std::string_view text) const {
    require(std::fwrite(text.data(), 1, text.size(), file_) == text.size() &&
            std::fflush(file_) == 0 && fsync(fileno(file_)) == 0);
    if (fs::exists(target_)) fs::permissions(path_, fs::status(target_).permissions());
  }

  void publish() const { fs::rename(path_, target_); }

 private:
  fs::path target_;
  fs::path path_;
  std::FILE* file_;
};

}  // namespace

std::string read_text(const std::string& path, std::string_view kind) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::array<char, 4096> chunk{};
  while (file.read(chunk.data(), chunk.size()) || file.gcount() > 0) {
    bytes.append(chunk.data(), static_cast<std::size_t>(file.gcount()));
    if (bytes.size() > max_file_bytes) refuse("too large to be {}", kind);
  }
  if (!file.eof()) throw UsageError(std::generic_category().message(errno));
  // UTF-16, UTF-32 and workbooks all have these.
  if (bytes.find('\0') != std::string::npos) refuse("not UTF-8 text: save it as UTF-8");
  return replaced(replaced(replaced(bytes, "\uFEFF", ""), "\r\n", "\n"), "\r", "\n");
}

OutputFile::OutputFile(const std::string& path) : name_(path) {
  try {
    path_ = fs::weakly_canonical(fs::absolute(path));  // A link is followed, and not replaced.
    if (!path_.has_filename() || (exists() && !fs::is_regular_file(path_))) {
      refuse("cannot write {}: it is not a regular file", path);
    }
    require(!exists() || access(path_.c_str(), W_OK) == 0);
    const Draft trial(path_);
  } catch (const std::system_error& error) {
    throw UsageError(failure(error));
  }
}

bool OutputFile::exists() const { return fs::exists(path_); }

bool OutputFile::is(const std::string& path) const {
  std::error_code unreachable;
  return fs::weakly_canonical(fs::absolute(path, unreachable), unreachable) == path_;
}

std::string OutputFile::old_text() const {
  try {
    return read_text(path_, "replaced");
  } catch (const UsageError&) {
    return "";
  }
}

OutputFile OutputFile::sibling(std::string_view suffix) const {
  const std::string stem = path_.string().append(suffix);
  std::string name = stem;
  for (int number = 2; fs::exists(fs::symlink_status(name)); ++number) {
    name = fmt::format("{}{}", stem, number);
  }
  return OutputFile(name);
}

void OutputFile::write(std::string_view text, Old old) const {
  try {
    const Draft draft(path_);
    draft.fill(text);
    if (old == Old::kept && exists() && !fs::is_empty(path_)) {
      const OutputFile spare = sibling(".old");
      fs::rename(path_, spare.path_);
      note("what {} held is now in {}", name_, spare.name_);
    }
    draft.publish();
  } catch (const std::system_error& error) {
    throw std::runtime_error(failure(error));
  }
}

std::string OutputFile::failure(const std::system_error& error) const {
  return fmt::format("cannot write {}: {}", name_, error.code().message());
}

}  // namespace tilewright::cli
