// Strided updates that compilers describe incompletely, built with -g so that each item's name holds its text.
// The cases named fatal_* must end with a message.
#include "../support/cases.h"

enum { LENGTH = 128 };
#define HALF (LENGTH_MACRO / 2)
#define LENGTH_MACRO 8

static union {
    int flat[LENGTH], grid[16][8], cube[4][4][8];
} storage;
static volatile int one = 1, two = 2, three = 3;

// Leaves ones on the device and zeros on the host.
static void map_array(int *elements) {
    for (int i = 0; i < LENGTH; i++)
        elements[i] = 1;
#pragma omp target enter data map(to : elements[0 : LENGTH])
    memset(elements, 0, LENGTH * sizeof *elements);
}

// Checks that exactly the listed elements have moved, and unmaps the array.
#define CHECK_MOVED(elements, ...) check_moved(elements, (int[]){__VA_ARGS__, -1})
static void check_moved(int *elements, const int *indexes) {
    for (int i = 0; i < LENGTH; i++) {
        int is_listed = i == *indexes;
        CHECK_EQ(elements[i] ? i : -1, is_listed ? i : -1);
        indexes += is_listed;
    }
#pragma omp target exit data map(delete : elements[0 : LENGTH])
}

CASE(outer_lower_bound_and_step) {
    int(*grid)[8] = storage.grid, start = one;
    map_array(storage.flat);
#pragma omp target update from(grid[start : 3 : 2][0 : 2])
    CHECK_MOVED(storage.flat, 8, 9, 24, 25, 40, 41);
}

CASE(step_from_a_macro) {
    int(*cube)[4][8] = storage.cube;
    map_array(storage.flat);
#pragma omp target update from(cube[1 : 2 : HALF - 2][1 : 2 : 2][5 : 1])
    CHECK_MOVED(storage.flat, 45, 61, 109, 125);
}

CASE(step_in_one_dimension) {
    int *flat = storage.flat, start = one, length = three;
    map_array(flat);
#pragma omp target update from(flat[start : 3 : 2])
#pragma omp target update from(flat[20 : length : 5])
    CHECK_MOVED(flat, 1, 3, 5, 20, 25, 30);
}

CASE(step_in_a_member) {
    struct {
        int *flat;
    } holder = {storage.flat};
    map_array(storage.flat);
#pragma omp target update from(holder.flat[1 : 3 : 2])
    CHECK_MOVED(storage.flat, 1, 3, 5);
}

CASE(step_over_whole_rows) {
    int(*pairs)[2] = (int(*)[2])storage.flat;
    map_array(storage.flat);
#pragma omp target update from(pairs[1 : 2 : 3][0 : 2])
    CHECK_MOVED(storage.flat, 2, 3, 8, 9);
}

CASE(variable_inner_length_of_one) {
    int(*grid)[8] = storage.grid, length = one;
    map_array(storage.flat);
#pragma omp target update from(grid[1 : 2][2 : length : 2])
    CHECK_MOVED(storage.flat, 10, 18);
}

CASE(leading_subscript_of_zero) {
    int(*cube)[4][8] = storage.cube;
    map_array(storage.flat);
#pragma omp target update from(cube[0][1 : 2][2 : 1])
    CHECK_MOVED(storage.flat, 10, 18);
}

CASE(leading_subscript_of_a_pointer_array) {
    int *storage_rows[2] = {NULL, storage.flat}, **rows = storage_rows;
    storage.flat[1] = storage.flat[2] = storage.flat[3] = 1;
#pragma omp target enter data map(to : rows[1][0 : LENGTH])
    memset(&storage, 0, sizeof storage);
#pragma omp target update from(rows[1][1 : 2 : 2])
    CHECK_MOVED(storage.flat, 1, 3);
}

CASE(fatal_leading_subscript) {
    int(*cube)[4][8] = storage.cube;
    map_array(storage.flat);
#pragma omp target update from(cube[1][1 : 2][2 : 3])
}

CASE_IF(fatal_variable_outer_step, __clang_major__ < 23) {
    int(*grid)[8] = storage.grid, step = two;
    map_array(storage.flat);
#pragma omp target update from(grid[1 : 3 : step][0 : 2])
}

CASE_IF(fatal_variable_step, __clang_major__ < 23) {
    int *flat = storage.flat, step = two;
    map_array(flat);
#pragma omp target update from(flat[1 : 3 : step])
}
