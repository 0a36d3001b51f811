// LLVM libomptarget requires these symbols to initialize, although no test causes a call to them.
#include "sim.h"

#define UNSIMULATED(name)                                                                                              \
    void name(void) { report_misuse(#name " is not simulated"); }

UNSIMULATED(cuLaunchHostFunc)
UNSIMULATED(cuMemAllocAsync)
UNSIMULATED(cuMemFreeAsync)
UNSIMULATED(cuMemGetAllocationGranularity)
UNSIMULATED(cuMemGetInfo)
UNSIMULATED(cuMemsetD16Async)
UNSIMULATED(cuMemsetD2D16Async)
UNSIMULATED(cuMemsetD2D32Async)
UNSIMULATED(cuMemsetD2D8Async)
UNSIMULATED(cuMemsetD32Async)
UNSIMULATED(cuOccupancyMaxPotentialBlockSize)
UNSIMULATED(cuStreamAddCallback)
