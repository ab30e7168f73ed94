// What torch asks of cuDNN and CUPTI in programs that compute nothing with them.
#include <cudnn_version.h>
#include <library_types.h>

#include "runtime.h"

namespace {

constexpr int kCuptiNotSupported = 27;

}  // namespace

// The profiler warns when CUPTI refuses, and goes on to record the host's activity alone.
#define REFUSE(call) \
  int call() { return kCuptiNotSupported; }

extern "C" {

size_t cudnnGetVersion() { return CUDNN_VERSION; }

size_t cudnnGetCudartVersion() { return CUDART_VERSION; }

int cudnnGetProperty(libraryPropertyType type, int* value) {
  const int parts[] = {CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL};
  *value = parts[type];
  return 0;
}

int cuptiGetResultString(int /*result*/, const char** text) {
  *text = "CUPTI is not emulated";
  return 0;
}

REFUSE(cuptiActivityDisable)
REFUSE(cuptiActivityEnable)
REFUSE(cuptiActivityEnableCudaEventDeviceTimestamps)
REFUSE(cuptiActivityEnableDriverApi)
REFUSE(cuptiActivityEnableRuntimeApi)
REFUSE(cuptiActivityFlushAll)
REFUSE(cuptiActivityGetNextRecord)
REFUSE(cuptiActivityGetNumDroppedRecords)
REFUSE(cuptiActivityPopExternalCorrelationId)
REFUSE(cuptiActivityPushExternalCorrelationId)
REFUSE(cuptiActivityRegisterCallbacks)
REFUSE(cuptiActivityRegisterTimestampCallback)
REFUSE(cuptiActivitySetAttribute)
REFUSE(cuptiEnableCallback)
REFUSE(cuptiEnableDomain)
REFUSE(cuptiFinalize)
REFUSE(cuptiGetCallbackName)
REFUSE(cuptiGetVersion)
REFUSE(cuptiSubscribe)
REFUSE(cuptiUnsubscribe)

}  // extern "C"
