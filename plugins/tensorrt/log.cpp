#include "log.h"

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace trtscatter::plugin {
namespace {
std::atomic<nvinfer1::ILoggerFinder*> logger_finder{nullptr};
}

void set_logger_finder(nvinfer1::ILoggerFinder* finder) noexcept { logger_finder = finder; }

void Text::append(const char* format, ...) noexcept {
  const size_t used = std::strlen(text_);
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text_ + used, sizeof text_ - used, format, arguments);
  va_end(arguments);
}

Log::Log(const char* subject) noexcept {
  std::snprintf(subject_, sizeof subject_, "%s", subject ? subject : "unnamed layer");
}

bool Log::error(const char* format, ...) const noexcept {
  char message[1024];
  const size_t used = static_cast<size_t>(std::snprintf(message, sizeof message, "trtscatter: %s: ", subject_));
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message + used, sizeof message - used, format, arguments);
  va_end(arguments);

  nvinfer1::ILoggerFinder* finder = logger_finder;
  if (nvinfer1::ILogger* logger = finder ? finder->findLogger() : nullptr) {
    logger->log(nvinfer1::ILogger::Severity::kERROR, message);
  } else {
    std::fprintf(stderr, "%s\n", message);
  }
  return false;
}

}  // namespace trtscatter::plugin
