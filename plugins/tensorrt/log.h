// Error messages: to TensorRT's logger where it can be called safely, else to stderr.
#pragma once

#include <NvInferRuntime.h>

namespace trtscatter::plugin {

// `finder` must come from a TensorRT of the headers' major version; nullptr selects stderr.
void set_logger_finder(nvinfer1::ILoggerFinder* finder) noexcept;

// Fixed buffers here and in Log, so that nothing in the plugin can throw. What does not fit is cut off.
class Text {
 public:
  [[gnu::format(printf, 2, 3)]] void append(const char* format, ...) noexcept;
  const char* c_str() const noexcept { return text_; }

 private:
  char text_[512] = "";
};

class Log {
 public:
  explicit Log(const char* subject) noexcept;

  // Returns false, for `return log.error(...)`.
  [[gnu::format(printf, 2, 3)]] bool error(const char* format, ...) const noexcept;

 private:
  char subject_[160];
};

}  // namespace trtscatter::plugin
