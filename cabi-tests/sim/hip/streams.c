// HIP's streams and events.
#include "driver.h"

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    return HIP_CALL(flags > hipStreamNonBlocking ? INVALID_VALUE : stream_create((Stream **)stream));
}

hipError_t hipStreamQuery(hipStream_t stream) { return HIP_CALL(stream_query((Stream *)stream)); }

hipError_t hipStreamSynchronize(hipStream_t stream) { return HIP_CALL(stream_synchronize((Stream *)stream)); }

hipError_t hipStreamDestroy(hipStream_t stream) { return HIP_CALL(stream_destroy((Stream *)stream)); }

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    return HIP_CALL(flags ? INVALID_VALUE : stream_wait_event((Stream *)stream, (Event *)event));
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    bool valid = !(flags & ~(hipEventBlockingSync | hipEventDisableTiming));
    return HIP_CALL(valid ? event_create((Event **)event, !(flags & hipEventDisableTiming)) : INVALID_VALUE);
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    return HIP_CALL(event_record((Event *)event, (Stream *)stream));
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end) {
    return HIP_CALL(event_get_elapsed_time(milliseconds, (Event *)start, (Event *)end));
}

hipError_t hipEventQuery(hipEvent_t event) { return HIP_CALL(event_query((Event *)event)); }

hipError_t hipEventSynchronize(hipEvent_t event) { return HIP_CALL(event_synchronize((Event *)event)); }

hipError_t hipEventDestroy(hipEvent_t event) { return HIP_CALL(event_destroy((Event *)event)); }
