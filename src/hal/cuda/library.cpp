#include "hal/cuda/library.hpp"

#include <gantry/text.hpp>

#include <format>

namespace gantry::hal::cuda {

Library::Library(const Context& context, const void* image)
    : handle_(nullptr, context.driver().cuLibraryUnload) {
  CUlibrary library = nullptr;
  check(context, ScopedContext(context)->cuLibraryLoadData(&library, image, options_.data(), values_.data(),
                                                           options_.size(), nullptr, nullptr, 0));
  handle_.reset(library);
}

void Library::load(const Context& context) const {
  CUmodule module = nullptr;
  check(context, ScopedContext(context)->cuLibraryGetModule(&module, handle_.get()));
}

CUkernel Library::find_kernel(const Context& context, const char* name) const {
  CUkernel found = nullptr;
  const CUresult result = ScopedContext(context)->cuLibraryGetKernel(&found, handle_.get(), name);
  if (result == CUDA_ERROR_NOT_FOUND) return nullptr;
  context.check(result, "look up a kernel");
  return found;
}

void Library::check(const Context& context, CUresult result) const {
  try {
    context.check(result, "load a module");
  } catch (const Error& error) {
    const std::string_view log = log_.data();
    if (log.empty()) throw;
    throw Error(error.code(), std::format("{}: {}", error.what(), escape(log.substr(0, log.find('\n')))));
  }
}

}  // namespace gantry::hal::cuda
