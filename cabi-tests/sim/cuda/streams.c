// CUDA's streams and events.
#include "driver.h"

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return CUDA_CALL(flags > CU_STREAM_NON_BLOCKING ? INVALID_VALUE : stream_create((Stream **)stream));
}

CUresult cuStreamQuery(CUstream stream) { return CUDA_CALL(stream_query((Stream *)stream)); }

CUresult cuStreamSynchronize(CUstream stream) { return CUDA_CALL(stream_synchronize((Stream *)stream)); }

CUresult cuStreamDestroy(CUstream stream) { return CUDA_CALL(stream_destroy((Stream *)stream)); }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return CUDA_CALL(flags ? INVALID_VALUE : stream_wait_event((Stream *)stream, (Event *)event));
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    bool valid = !(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
    return CUDA_CALL(valid ? event_create((Event **)event, !(flags & CU_EVENT_DISABLE_TIMING)) : INVALID_VALUE);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return CUDA_CALL(event_record((Event *)event, (Stream *)stream));
}

// CUDA 12.8's header renames the call, and drivers keep the older symbol.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return CUDA_CALL(event_get_elapsed_time(milliseconds, (Event *)start, (Event *)end));
}

CUresult cuEventQuery(CUevent event) { return CUDA_CALL(event_query((Event *)event)); }

CUresult cuEventSynchronize(CUevent event) { return CUDA_CALL(event_synchronize((Event *)event)); }

CUresult cuEventDestroy(CUevent event) { return CUDA_CALL(event_destroy((Event *)event)); }

// LLVM libomptarget resolves the unversioned symbol.
#undef cuEventDestroy
CUresult cuEventDestroy(CUevent event) { return CUDA_CALL(event_destroy((Event *)event)); }
