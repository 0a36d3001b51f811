// The kernel of plan.rs. A compiler would emit it, for the CPU device or as PTX or an AMD code object.
#include "../examples-c/launch/kernel.h"

KERNEL(add_scaled, (float *, y), (const float *, x), (float, factor), (unsigned, count)) {
    EACH_THREAD(thread) {
        unsigned i = BLOCK(0) * THREADS + thread;
        if (i < count)
            y[i] += factor * x[i];
    }
}
