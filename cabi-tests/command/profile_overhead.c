// Kernels of 100 µs with increasing amounts of data transfer. Prints the CPU time per step in µs.
//
//   profile_overhead resident|halo|same|changing KILOBYTES
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { STEP_COUNT = 3000 };

#pragma omp declare target
static double get_cpu_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

// Polling the thread's CPU clock makes the kernel's duration independent of the machine and its load.
static void spin_100_microseconds(void) {
    for (double end = get_cpu_microseconds() + 100; get_cpu_microseconds() < end;) {
    }
}
#pragma omp end declare target

static void run_resident_step(char *in, char *out, size_t n) {
#pragma omp target
    out[0] = in[0], spin_100_microseconds();
}

static void run_halo_step(char *in, char *out, size_t n) {
#pragma omp target update to(in[0 : n])
    run_resident_step(in, out, n);
#pragma omp target update from(out[0 : n])
}

static void run_same_step(char *in, char *out, size_t n) {
#pragma omp target map(to : in[0 : n]) map(tofrom : out[0 : n])
    out[0] = in[0], spin_100_microseconds();
}

static void run_changing_step(char *in, char *out, size_t n) {
    in[0]++;
    run_same_step(in, out, n);
}

int main(int argc, char **argv) {
    const char *names[] = {"resident", "halo", "same", "changing"};
    void (*steps[])(char *, char *, size_t) = {run_resident_step, run_halo_step, run_same_step, run_changing_step};
    int selected = 0;
    while (argc == 3 && selected < 4 && strcmp(argv[1], names[selected]) != 0)
        selected++;
    if (argc != 3 || selected == 4 || atoi(argv[2]) <= 0) {
        fputs("usage: profile_overhead resident|halo|same|changing KILOBYTES\n", stderr);
        return 2;
    }
    size_t n = atoi(argv[2]) * (size_t)1024;
    char *in = memset(malloc(n), 1, n), *out = memset(malloc(n), 2, n);
#pragma omp target enter data map(to : in[0 : n], out[0 : n]) if (selected < 2)
    steps[selected](in, out, n);
    double start = get_cpu_microseconds();
    for (int i = 0; i < STEP_COUNT; i++)
        steps[selected](in, out, n);
    printf("%.2f\n", (get_cpu_microseconds() - start) / STEP_COUNT);
}
