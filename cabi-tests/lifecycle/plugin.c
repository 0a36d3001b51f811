// An offloading library for dlopen, large enough that a leak of its image is measurable.

#pragma omp begin declare target
int next_count = 1;
char padding[1 << 18];
#pragma omp end declare target

// Increments a device counter. The first call after each load returns 1.
int plugin_increment_count(void) {
    int count = 0;
#pragma omp target map(from : count)
    {
        for (int i = 0; i < sizeof padding; i += 4096)
            padding[i]++;
        count = next_count++;
    }
    return count;
}

void plugin_run_empty_region(void) {
#pragma omp target
    {}
}

const int *plugin_get_global(void) { return &next_count; }

#ifdef OFFLOAD_WHILE_LOADING
// This runs with the loader's lock held.
__attribute__((constructor)) static void offload_while_loading(void) {
// Large enough to be copied by several threads, which must start without that lock.
    static char large[8 << 20];
#pragma omp target map(large)
    large[0] = padding[1]++;
}
#endif
