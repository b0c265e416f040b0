#include "proto/logging.hpp"

#include <google/protobuf/stubs/common.h>

// From release 22, protobuf logs through abseil.
#if GOOGLE_PROTOBUF_VERSION >= 4022000

#include <absl/log/globals.h>

void tensorheap::silence_protobuf() { absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal); }

#else

#include <google/protobuf/stubs/logging.h>

void tensorheap::silence_protobuf() { google::protobuf::SetLogHandler(nullptr); }

#endif
