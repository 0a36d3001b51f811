// A tiled reduction with three blocks of shared memory and scalars of four sizes: counts and sums what passes a filter.
enum { VALUE_COUNT = 100000, TILE_SIZE = 256, TILE_COUNT = (VALUE_COUNT + TILE_SIZE - 1) / TILE_SIZE };

typedef struct {
    unsigned passes, sums, counts;
} Offsets;

typedef struct {
    double sum;
    long count;
} Partial;

#ifdef KERNELS
#include "kernel.h"

KERNEL(reduce_tiles, (char, sign), (const float *, values), (short, threshold), (double, scale), (int, size),
       (Offsets, offsets), (Partial *, partials)) {
    char *passes = SHARED + offsets.passes;
    double *sums = (double *)(SHARED + offsets.sums);
    unsigned short *counts = (unsigned short *)(SHARED + offsets.counts);
    EACH_THREAD(thread) {
        int i = BLOCK(0) * THREADS + thread;
        passes[thread] = i < size && values[i] > threshold;
        sums[thread] = passes[thread] ? sign * scale * values[i] : 0;
        counts[thread] = passes[thread];
    }
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        BARRIER();
        EACH_THREAD(thread) {
            if (thread < half)
                sums[thread] += sums[thread + half], counts[thread] += counts[thread + half];
        }
    }
    EACH_THREAD(thread) {
        if (thread == 0)
            partials[BLOCK(0)] = (Partial){sums[0], counts[0]};
    }
}
#else
#include "host.h"

int main(void) {
    static float values[VALUE_COUNT];
    static Partial partials[TILE_COUNT];
    const char sign = -1;
    const short threshold = 300;
    const double scale = 0.5;
    const int size = VALUE_COUNT;
    Partial total = {0, 0}, expected = {0, 0};
    for (int i = 0; i < VALUE_COUNT; i++)
        if ((values[i] = i % 1000) > threshold)
            expected.sum += sign * scale * values[i], expected.count++;

    const offramp_kernel *reduce = get_kernel(load_kernels(), "reduce_tiles");
    offramp_shared_block blocks[] = {
        {.struct_size = sizeof *blocks, .size = TILE_SIZE + 1, .align = 1},
        {.struct_size = sizeof *blocks, .size = TILE_SIZE * sizeof(double), .align = 128},
        {.struct_size = sizeof *blocks, .size = TILE_SIZE * sizeof(short), .align = 2},
    };
    uint32_t shared_bytes;
    check_status(offramp_shared_layout(reduce, blocks, COUNT(blocks), &shared_bytes));
    const Offsets offsets = {blocks[0].offset, blocks[1].offset, blocks[2].offset};

    offramp_argument arguments[] = {
        OFFRAMP_VALUE(sign),
        OFFRAMP_BUFFER(READ, values, sizeof values),
        OFFRAMP_VALUE(threshold),
        OFFRAMP_VALUE(scale),
        OFFRAMP_VALUE(size),
        OFFRAMP_VALUE(offsets),
        OFFRAMP_BUFFER(WRITE, partials, sizeof partials),
    };
    offramp_task task = OFFRAMP_TASK(.kernel = reduce, ARGUMENTS(arguments), .grid = {TILE_COUNT}, .block = {TILE_SIZE},
                                     .shared_bytes = shared_bytes);
    check_status(offramp_submit(&task, 1, NULL));

    for (int tile = 0; tile < TILE_COUNT; tile++)
        total.sum += partials[tile].sum, total.count += partials[tile].count;
    printf("%ld values sum to %.1f, with %u bytes of shared memory\n", total.count, total.sum, shared_bytes);
    return total.sum != expected.sum || total.count != expected.count;
}
#endif
