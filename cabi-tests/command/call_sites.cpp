// A wrapper with two callers, a C++ kernel, and time spent on the host.
#include <unistd.h>

#include <vector>

WRAPPER_ATTRIBUTES static void download_array(double *pointer, long count) {
#pragma omp target update from(pointer[ : count])
}

namespace solver {
struct Field {
    std::vector<double> values;
    explicit Field(long count) : values(count, 1) {
        [[maybe_unused]] double *pointer = values.data();
#pragma omp target enter data map(to : pointer[ : count])
    }
    void scale_values(long count) {
        double *pointer = values.data();
#pragma omp target teams distribute parallel for
        for (long i = 0; i < count; i++) pointer[i] *= 2;
    }
};
}  // namespace solver

int main() {
    solver::Field density(1000000), pressure(1000);
    density.scale_values(1000000);
    pressure.scale_values(1000);
    download_array(density.values.data(), 1000000);
    download_array(pressure.values.data(), 1000);
    usleep(200000);
}
