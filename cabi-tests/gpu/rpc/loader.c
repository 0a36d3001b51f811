// Loads and unloads a library with an RPC client. This program's own image has none.
#include "../simulator.h"
#include <glob.h>
#include <stdio.h>
#include <string.h>

static int count_servers(void) {
    glob_t names;
    int count = 0;
    glob("/proc/self/task/*/comm", 0, NULL, &names);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char name[32] = "";
        FILE *file = fopen(names.gl_pathv[i], "r");
        if (file) {
            count += fgets(name, sizeof name, file) && strcmp(name, "offramp-rpc\n") == 0;
            fclose(file);
        }
    }
    globfree(&names);
    return count;
}

int main(int argc, char **argv) {
    int ran = 0;
#pragma omp target map(from : ran)
    ran = 1;
    long pinned = SIM(count_live_allocations)("pinned");
    printf("%d servers\n", count_servers());
    for (int iteration = 0; iteration < 2; iteration++) {
        void *library = dlopen(argv[1], RTLD_NOW);
        if (!library)
            return puts(dlerror()), 1;
        printf("%d servers\n", count_servers());
        dlclose(library);
        // Linux lists a thread in /proc briefly after it has been joined.
        while (count_servers())
            continue;
        printf("%ld more pinned\n", SIM(count_live_allocations)("pinned") - pinned);
    }
    return !ran;
}
