// Non-OpenMP kernels. Their host builds are called once per block, as on offramp's CPU device.
#include "image.h"
#include <offramp.h>
#include <stdlib.h>
#include <string.h>

// The portable cluster size, and a resident block limit below that of any real device.
enum { MAX_CLUSTER_BLOCKS = 8, MAX_COOPERATIVE_BLOCKS = 64, REDZONE_BYTES = 64, REDZONE_PATTERN = 0xFB };

bool kernel_runs_per_block(const Kernel *kernel) {
    return !strstr(kernel->name, "__omp_offloading_") && !kernel_is_init_or_fini(kernel);
}

static uint64_t multiply_dimensions(const unsigned sizes[3]) { return (uint64_t)sizes[0] * sizes[1] * sizes[2]; }

Status check_scheduling(const Launch *launch) {
    for (int axis = 0; launch->cluster[0] && axis < 3; axis++)
        if (launch->grid[axis] % launch->cluster[axis] || multiply_dimensions(launch->cluster) > MAX_CLUSTER_BLOCKS)
            return INVALID_CLUSTER;
    return launch->cooperative && multiply_dimensions(launch->grid) > MAX_COOPERATIVE_BLOCKS ? COOPERATIVE_TOO_LARGE
                                                                                             : OK;
}

typedef struct {
    const Kernel *kernel;
    const Launch *launch;
    const void *arguments;
    uint64_t block_index;
    pthread_t thread;
} Block;

static void *run_block(void *argument) {
    const Block *block = argument;
    const unsigned *grid = block->launch->grid, *threads = block->launch->block;
    size_t size = block->launch->shared_bytes;
    unsigned char *shared = aligned_alloc(1024, (size + REDZONE_BYTES + 1023) / 1024 * 1024);
    memset(shared, 0xA5, size);
    memset(shared + size, REDZONE_PATTERN, REDZONE_BYTES);
    offramp_block context = {
        .struct_size = sizeof context,
        .index = {block->block_index % grid[0], block->block_index / grid[0] % grid[1],
                  block->block_index / grid[0] / grid[1]},
        .grid = {grid[0], grid[1], grid[2]},
        .threads = {threads[0], threads[1], threads[2]},
        .shared = shared,
        .shared_bytes = size,
    };
    ((void (*)(const void *, const offramp_block *))block->kernel->host_function)(block->arguments, &context);
    for (size_t i = size; i < size + REDZONE_BYTES; i++)
        if (shared[i] != REDZONE_PATTERN)
            report_misuse("%s writes past its %zu bytes of shared memory", block->kernel->name, size);
    free(shared);
    return NULL;
}

// Blocks run in reverse order, since no order is guaranteed, and concurrently only in a cooperative launch.
void grid_run(const Kernel *kernel, const Launch *launch, const void *arguments) {
    Block blocks[MAX_COOPERATIVE_BLOCKS];
    uint64_t count = kernel->host_function ? multiply_dimensions(launch->grid) : 0;
    for (uint64_t block_index = count; block_index-- > 0;) {
        Block *block = &blocks[launch->cooperative ? block_index : 0];
        *block = (Block){kernel, launch, arguments, .block_index = block_index};
        if (!launch->cooperative)
            run_block(block);
        else if (pthread_create(&block->thread, NULL, run_block, block))
            report_misuse("cannot create a thread for block %lu", block_index);
    }
    for (uint64_t block_index = 0; launch->cooperative && block_index < count; block_index++)
        pthread_join(blocks[block_index].thread, NULL);
}
