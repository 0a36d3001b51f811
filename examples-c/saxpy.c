// A minimal offload program: y = a * x + y on a device, then a sum. Nothing in it is specific to offramp. It finally
// prints which offload runtime the dynamic loader resolved.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 1000000 };

static void print_runtime(void) {
    Dl_info symbol;
    dladdr(dlsym(RTLD_DEFAULT, "__tgt_target_kernel"), &symbol);
    char *path = realpath(symbol.dli_fname, NULL);
    printf("__tgt_target_kernel comes from %s\n", path);
    free(path);
}

int main(void) {
    static float x[N], y[N];
    for (int i = 0; i < N; i++) {
        x[i] = i % 10;
        y[i] = 1;
    }

    float a = 2;
    double sum = 0;
#pragma omp target teams distribute parallel for map(to : x) map(tofrom : y) reduction(+ : sum)
    for (int i = 0; i < N; i++) {
        y[i] += a * x[i];
        sum += y[i];
    }

    printf("saxpy on device %d of %d: y[9] = %g, sum = %.0f\n", omp_get_default_device(), omp_get_num_devices(), y[9],
           sum);
    print_runtime();
}
