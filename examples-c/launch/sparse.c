// A sparse matrix times a vector. The matrix is a struct passed by value, whose pointers offramp translates: one points
// into the middle of a mapped array, and one is null.
enum { ROW_COUNT = 500, BLOCK_SIZE = 32 };

typedef struct {
    int rows;
    const int *starts, *columns;
    const float *values;
    const float *bias; // optional
} Matrix;

#ifdef KERNELS
#include "kernel.h"

KERNEL(multiply_matrix, (Matrix, matrix), (const float *, x), (float *, y)) {
    EACH_THREAD(thread) {
        int row = BLOCK(0) * THREADS + thread;
        if (row >= matrix.rows)
            continue;
        y[row] = matrix.bias ? matrix.bias[row] : 0;
        for (int i = matrix.starts[row]; i < matrix.starts[row + 1]; i++)
            y[row] += matrix.values[i] * x[matrix.columns[i]];
    }
}
#else
#include "host.h"

int main(void) {
    // One array holds the rows' starts, and then the columns. Row r has 2 at column r and -1 at the next.
    static int indexes[ROW_COUNT + 1 + 2 * ROW_COUNT];
    static float values[2 * ROW_COUNT], x[ROW_COUNT], y[ROW_COUNT];
    int *columns = indexes + ROW_COUNT + 1;
    for (int row = 0; row < ROW_COUNT; row++) {
        indexes[row + 1] = 2 * row + 2;
        columns[2 * row] = row, columns[2 * row + 1] = (row + 1) % ROW_COUNT;
        values[2 * row] = 2, values[2 * row + 1] = -1;
        x[row] = row;
    }
    const Matrix matrix = {ROW_COUNT, indexes, columns, values, NULL};
    const size_t pointers[] = {offsetof(Matrix, starts), offsetof(Matrix, columns), offsetof(Matrix, values),
                               offsetof(Matrix, bias)};

    const offramp_module *module = load_kernels();
    int32_t device;
    check_status(offramp_module_device(module, &device));
    check_status(offramp_map(device, indexes, sizeof indexes, OFFRAMP_ARGUMENT_READ));
    check_status(offramp_map(device, values, sizeof values, OFFRAMP_ARGUMENT_READ));
    offramp_argument arguments[] = {
        OFFRAMP_ARGUMENT(.data = &matrix, .size = sizeof matrix, .pointer_count = COUNT(pointers),
                         .pointer_offsets = pointers),
        OFFRAMP_BUFFER(READ, x, sizeof x),
        OFFRAMP_BUFFER(WRITE, y, sizeof y),
    };
    offramp_task task = OFFRAMP_TASK(.kernel = get_kernel(module, "multiply_matrix"), ARGUMENTS(arguments),
                                     .grid = {(ROW_COUNT + BLOCK_SIZE - 1) / BLOCK_SIZE}, .block = {BLOCK_SIZE});
    // From here on only the device's copy holds the matrix.
    values[0] = values[1] = 1e9f;
    check_status(offramp_submit(&task, 1, NULL));
    check_status(offramp_unmap(device, indexes, sizeof indexes, OFFRAMP_ARGUMENT_READ));
    check_status(offramp_unmap(device, values, sizeof values, OFFRAMP_ARGUMENT_READ));

    int error_count = 0;
    for (int row = 0; row < ROW_COUNT; row++)
        error_count += y[row] != 2 * row - (row + 1) % ROW_COUNT;
    printf("%d wrong rows of %d\n", error_count, ROW_COUNT);
    return error_count != 0;
}
#endif
