// Device objects are constructed once, in order, before the first kernel, and destroyed in reverse order.
#include <cstdio>
#include <omp.h>

#pragma omp begin declare target
// Volatile, so that the compiler cannot run the constructors itself.
volatile int history;

struct Recorder {
    int digit;
    explicit Recorder(int digit) : digit(digit) { history = history * 10 + digit; }
    ~Recorder() {
        history = history / 10;
// Only the host build prints, since printf does not link for AMD.
#if !defined(__NVPTX__) && !defined(__AMDGCN__)
        if (!omp_is_initial_device())
            std::printf("destroyed %d\n", digit);
#endif
    }
};

Recorder first(1), second(2);
#pragma omp end declare target

int main() {
    for (int region = 0; region < 2; region++) {
        int observed = 0;
#pragma omp target map(from : observed)
        observed = history + 0 * (first.digit + second.digit);
        std::printf("history %d\n", observed);
        if (observed != 12)
            return 1;
    }
}
