// An offloading library, with an image and a device global of its own.
#include "library.h"

int library_launch_count;
#pragma omp declare target to(library_launch_count)

void library_add_values(int *values, int count, int amount) {
#pragma omp target map(tofrom : values[0 : count])
    {
        for (int i = 0; i < count; i++)
            values[i] += amount;
        library_launch_count++;
    }
}

void library_enter_data(int *values, int count) {
#pragma omp target enter data map(to : values[0 : count])
}

int library_get_launch_count(void) {
#pragma omp target update from(library_launch_count)
    return library_launch_count;
}

const int *library_get_global(void) { return &library_launch_count; }
