// Correct programs of realistic size, for measuring the checker's overhead. SIDE sets the grid's side length.
#include "variants.h"

static int get_side_length(void) { return getenv("SIDE") ? atoi(getenv("SIDE")) : 2048; }

static void smooth_grid(double *to, const double *from, int n) {
#pragma omp target teams distribute parallel for map(to : from[0 : n * n]) map(from : to[0 : n * n])
    for (int i = 0; i < n * n; i++)
        to[i] = i < n || i >= n * n - n ? from[i] : (from[i - n] + from[i - 1] + from[i + 1] + from[i + n]) / 4;
}

static void relax_grid(int steps, int stays_mapped, int exchanges_rows) {
    int n = get_side_length();
    double *u = calloc(n * n, sizeof *u), *v = calloc(n * n, sizeof *v);
    for (int i = 0; i < n * n; i++)
        u[i] = i < n;
#pragma omp target data map(u[0 : n * n]) map(from : v[0 : n * n]) if (stays_mapped)
    for (int step = 0; step < steps; step++) {
        smooth_grid(v, u, n);
        smooth_grid(u, v, n);
        if (exchanges_rows) {
#pragma omp target update from(u[n : n])
            memcpy(u + n * n - n, u + n, n * sizeof *u);
#pragma omp target update to(u[n * n - n : n])
        }
    }
    CHECK(u[n + 1] > 0);
}

CASE(resident_grid) { relax_grid(100, 1, 0); }
CASE(halo_exchange) { relax_grid(100, 1, 1); }
CASE(mapped_at_each_call) { relax_grid(25, 0, 0); }

// A host-only field changes at each step, and a pointer is never dereferenced, so both watchpoints and dry runs occur.
CASE(particles_in_a_struct) {
    struct {
        int count, step;
        double *x;
        const char *title;
    } system = {get_side_length() * get_side_length(), 0, NULL, "particles"};
    system.x = calloc(system.count, sizeof *system.x);
#pragma omp target data map(to : system) map(system.x[0 : system.count])
    for (; system.step < 200; system.step++) {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < system.count; i++)
            system.x[i] = system.x[i] / 2 + 1;
    }
    CHECK(system.x[0] == 2);
}
