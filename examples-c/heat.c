// Heat diffusion on a plate with a hot left edge. The plate stays on the device for thousands of short kernels, which
// exposes the runtime's overhead, and a strided update copies back a single column.
#include <stdio.h>

enum { SIZE = 33, STEP_COUNT = 2000 };

// Both plates are already present, so these pointers are translated and nothing is copied.
static void relax_cells(double (*from)[SIZE], double (*to)[SIZE]) {
#pragma omp target teams distribute parallel for collapse(2)
    for (int row = 1; row < SIZE - 1; row++)
        for (int column = 1; column < SIZE - 1; column++)
            to[row][column] =
                (from[row - 1][column] + from[row + 1][column] + from[row][column - 1] + from[row][column + 1]) / 4;
}

int main(void) {
    static double plate[SIZE][SIZE], next[SIZE][SIZE];
    for (int row = 0; row < SIZE; row++)
        plate[row][0] = next[row][0] = 100;

#pragma omp target data map(to : plate, next)
    {
        for (int step = 0; step < STEP_COUNT; step += 2) {
            relax_cells(plate, next);
            relax_cells(next, plate);
        }
#pragma omp target update from(plate[0 : SIZE][SIZE / 2 : 1])
    }

    // By symmetry, the centre settles at a quarter of the hot edge's temperature.
    for (int row = 0; row < SIZE; row += 8)
        printf("middle column, row %2d: %4.1f degrees\n", row, plate[row][SIZE / 2]);
}
