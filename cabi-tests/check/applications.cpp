// Mapping errors in patterns from larger applications.
#include "variants.h"
#include <memory>
#include <utility>

CASE(jacobi_swaps_buffers_and_resets_a_boundary) {
    const int side = 200, cells = side * side;
    double *u = new double[cells](), *v = new double[cells]();
#pragma omp target data map(u[0 : cells], v[0 : cells])
    for (int step = 0; step < 50; step++) {
        if (step == 30) {
            for (int j = 0; j < side; j++)
                u[j] = 100;
#pragma omp target update to(u[0 : side]) if (!BUG)
        }
#pragma omp target teams distribute parallel for collapse(2) // expect: stale-read u[0:cells]
        for (int i = 1; i < side - 1; i++)
            for (int j = 1; j < side - 1; j++)
                v[i * side + j] = (u[(i - 1) * side + j] + u[(i + 1) * side + j] + u[i * side + j - 1]) / 3;
        std::swap(u, v);
    }
}

CASE(time_step_is_stored_in_a_parameter_struct) {
    struct { int steps; float dt, gravity; long prints; } settings = {10, 0.1f, 9.8f, 0};
    float speed[N] = {};
#pragma omp target data map(to : settings) map(speed)
    for (int step = 0; step < settings.steps; step++) {
        settings.prints++;
        if (step == 7) {
            settings.dt /= 2;
#pragma omp target update to(settings.dt) if (!BUG)
        }
#pragma omp target teams distribute parallel for // expect: stale-read settings
        for (int i = 0; i < N; i++)
            speed[i] += settings.dt * settings.gravity;
    }
}

CASE(counter_is_not_reset_on_the_device) {
    int count = 0, *a = allocate_sequence(N);
#pragma omp target data map(to : a[0 : N], count)
    for (int pass = 0; pass < 3; pass++) {
        count = 0;
#pragma omp target update to(count) if (!BUG)
#pragma omp target teams distribute parallel for map(count) reduction(+ : count) // expect: stale-read count
        for (int i = 0; i < N; i++)
            count += a[i] % 2;
#pragma omp target update from(count)
        CHECK_EQ(count, N / 2);
    }
}

CASE(histogram_has_one_bin_too_few) {
    int *a = allocate_sequence(N), *bins = new int[11](), mapped = BUG ? 10 : 11;
#pragma omp target parallel for map(to : a[0 : N]) map(bins[0 : mapped]) // expect: overrun bins[0:mapped]
    for (int i = 0; i < N; i++) {
#pragma omp atomic
        bins[(a[i] + 1) / 100]++;
    }
}

CASE(product_is_accumulated_into_an_output) {
    const int n = 48, all = n * n;
    float *a = new float[n * n](), *c = new float[n * n];
    int has_bug = BUG;
#pragma omp target parallel for map(to : a[0 : all]) map(from : c[0 : all]) // expect: uninitialized-read c[0:all]
    for (int i = 0; i < n * n; i++) {
        if (!has_bug)
            c[i] = 0;
        for (int k = 0; k < n; k++)
            c[i] += a[i / n * n + k] * a[k * n + i % n];
    }
}

CASE(only_the_real_parts_are_written) {
    struct Sample { double real, imaginary; } *z = new Sample[N];
    int has_bug = BUG;
#pragma omp target teams distribute parallel for map(from : z[0 : N]) // expect: uninitialized-copy z[0:N]
    for (int i = 0; i < N; i++) {
        z[i].real = i;
        if (!has_bug)
            z[i].imaginary = 0;
    }
    CHECK(z[N / 2].imaginary == 0);
}

CASE(method_does_not_map_a_member) {
    class Matrix {
        int size = N, *columns = allocate_sequence(N), *values = allocate_sequence(N);

      public:
        long compute_trace(bool maps_columns) {
            long sum = 0;
#pragma omp target data map(to : this[0 : 1])
#pragma omp target data map(to : values[0 : size])
#pragma omp target data map(to : columns[0 : size]) if (maps_columns)
#pragma omp target teams distribute parallel for reduction(+ : sum) // expect: unmapped-access this[0:1]
            for (int i = 0; i < size; i++)
                sum += values[columns[i]];
            return sum;
        }
    };
    CHECK_EQ(Matrix().compute_trace(!BUG), 499500);
}

CASE(one_thread_does_not_map) {
#pragma omp parallel num_threads(3)
    {
        int *a = allocate_sequence(N), skips_map = BUG && omp_get_thread_num() == 2;
#pragma omp target data map(a[0 : N]) if (!skips_map)
        {
#pragma omp target teams distribute parallel for nowait depend(out : a) // expect: unmapped-access a
            for (int i = 0; i < N; i++)
                a[i] *= 2;
#pragma omp taskwait
        }
        CHECK_EQ(a[4], 8);
    }
}

CASE(smart_pointer_is_reset_while_mapped) {
    auto owner = std::make_unique<float[]>(1 << 20);
    [[maybe_unused]] float *data = owner.get();
#pragma omp target data map(to : data[0 : 1 << 20]) // expect: freed-while-mapped data[0:1 << 20]
    if (BUG)
        owner.reset();
}

#pragma omp declare target
double *coefficients;
#pragma omp end declare target

CASE(global_pointer_is_copied_but_not_its_target) {
    double result = 0;
    coefficients = new double[4]{1, 2, 3, 4};
    if (BUG) {
#pragma omp target update to(coefficients)
    }
#pragma omp target data map(to : coefficients[0 : 4]) if (!BUG)
#pragma omp target map(from : result) // expect: unmapped-access coefficients
    result = coefficients[2];
    CHECK(result == 3);
}
