#include "graphs.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "api/internal.hpp"

namespace tilewright::python {
namespace {

/// It lives as long as its graph does.
struct Capture {
  Capture() = default;
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  // This runs on a thread of CUDA's, which may neither wait for the interpreter nor free a tensor.
  ~Capture() {
    PyObject* list = owners.release();
    const auto drop = [](void* object) {
      Py_DecRef(static_cast<PyObject*>(object));
      return 0;
    };
    if (list != nullptr && Py_IsInitialized() != 0) Py_AddPendingCall(drop, list);
  }

  void hold(PyObject* owner) {
    if (!owners) owners = own(PyList_New(0));
    if (PyList_Append(owners.get(), owner) != 0) throw PendingException();
  }

  std::set<const void*> weights;
  Object owners;
};

/// By CUDA's number for each. The interpreter's lock guards it.
std::map<std::uint64_t, std::weak_ptr<Capture>>& captures() {
  static std::map<std::uint64_t, std::weak_ptr<Capture>> all;
  return all;
}

/// Null if `stream` is not capturing.
std::shared_ptr<Capture> current_capture(Device device, Stream stream) {
  const std::optional<std::uint64_t> id = inspect::capture_of(device.index, stream);
  if (!id) return nullptr;
  std::shared_ptr<Capture> capture = captures()[*id].lock();
  if (!capture) {
    capture = std::make_shared<Capture>();
    inspect::share_with_graph(device.index, stream, capture);
    captures()[*id] = capture;
    std::erase_if(captures(), [](const auto& entry) { return entry.second.expired(); });
  }
  return capture;
}

}  // namespace

bool note_capture(const Array& weight, Stream stream) {
  const std::shared_ptr<Capture> capture = current_capture(weight.device, stream);
  if (capture) capture->weights.insert(weight.data);
  return capture != nullptr;
}

void hold_in_capture(Device device, Stream stream, PyObject* owner) {
  if (device == host) return;
  if (const std::shared_ptr<Capture> capture = current_capture(device, stream))
    capture->hold(owner);
}

Object capture_id(const StreamArguments& arguments) {
  const auto device = static_cast<int>(PyLong_AsLong(arguments.device));
  auto* const stream = static_cast<Stream>(PyLong_AsVoidPtr(arguments.stream));
  if (PyErr_Occurred() != nullptr) throw PendingException();
  const std::optional<std::uint64_t> id = inspect::capture_of(device, stream);
  return id ? own(PyLong_FromUnsignedLongLong(*id)) : share(Py_None);
}

Object hold_in_graphs(const HoldArguments& arguments) {
  const void* address = PyLong_AsVoidPtr(arguments.address);
  if (PyErr_Occurred() != nullptr) throw PendingException();
  bool is_read = false;
  // A copy, since making a list can run the collector, and so let another thread in.
  for (const auto& [id, entry] : std::map(captures())) {
    const std::shared_ptr<Capture> capture = entry.lock();
    if (!capture || !capture->weights.contains(address)) continue;
    is_read = true;
    if (arguments.owner == Py_None) break;
    capture->hold(arguments.owner);
  }
  return to_python(is_read);
}

}  // namespace tilewright::python
