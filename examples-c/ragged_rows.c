// A deep copy with a user-defined mapper: rows of different lengths are distributed over all devices, which run
// concurrently through "nowait".
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    int length, *values;
    long sum;
} row;

// Mapping a row also maps its values, and attaches the device copy's pointer to them.
#pragma omp declare mapper(row r) map(r, r.values[0 : r.length])

enum { ROWS_PER_DEVICE = 2 };

int main(void) {
    int count = ROWS_PER_DEVICE * omp_get_num_devices();
    row *rows = malloc(count * sizeof *rows);
    for (int i = 0; i < count; i++) {
        rows[i] = (row){.length = 10 * (i + 1)};
        rows[i].values = malloc(rows[i].length * sizeof(int));
        for (int j = 0; j < rows[i].length; j++)
            rows[i].values[j] = j + 1;
    }

    for (int device = 0; device < omp_get_num_devices(); device++) {
        row *device_rows = rows + device * ROWS_PER_DEVICE;
#pragma omp target map(tofrom : device_rows[0 : ROWS_PER_DEVICE]) device(device) nowait
        for (int i = 0; i < ROWS_PER_DEVICE; i++)
            for (int j = 0; j < device_rows[i].length; j++)
                device_rows[i].sum += device_rows[i].values[j];
    }
#pragma omp taskwait

    for (int i = 0; i < count; i++) {
        printf("device %d: 1 + ... + %d = %ld\n", i / ROWS_PER_DEVICE, rows[i].length, rows[i].sum);
        free(rows[i].values);
    }
    free(rows);
}
