// Runs one region, and prints its device and the offload runtimes that are loaded.
#include <omp.h>
#include <stdio.h>
#include <string.h>

#pragma omp declare target
int answer = 42;
#pragma omp end declare target

int main(void) {
    int result = 0;
#pragma omp target map(from : result)
    result = omp_is_initial_device() ? -1 : answer;
    printf("result %d on device %d\n", result, omp_get_default_device());

    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[4096]; fgets(line, sizeof line, maps);)
        if (strstr(line, " r-xp ") && (strstr(line, "libomptarget") || strstr(line, "libLLVM")))
            printf("loaded %s", strchr(line, '/'));
    fclose(maps);
}
