// Updates of array sections that are not contiguous, checked against plain loops.
#include "../support/cases.h"
#include "../support/device.h"

// Before 22, clang drops a step unless the section is also narrower than its array in an inner dimension.
#define PRESERVES_EVERY_STEP (__clang_major__ >= 22)
// Before 23, it multiplies an outer dimension's step into the stride, and a start cannot then be turned into bytes.
#define PRESERVES_OUTER_START_WITH_STEP (__clang_major__ >= 23)
// Before 23, a count that is not constant also turns the number of dimensions into a size in bytes, and the 4 bytes of
// one int cannot be told from 4 dimensions.
#define MIN_VARIABLE_INNER_COUNT (__clang_major__ >= 23 ? 1 : 2)

enum { MAX_RANK = 5, RANDOM_SECTIONS = 100 };
enum direction { FROM_DEVICE, TO_DEVICE };

struct dimension {
    int extent, start, count, step;
};

struct section {
    int rank;
    struct dimension dimensions[MAX_RANK];
};

// The oracle: whether the element at a flat index belongs to the section.
static int contains_index(const struct section *section, int index) {
    for (int d = section->rank - 1; d >= 0; d--) {
        struct dimension dimension = section->dimensions[d];
        int found = 0;
        for (int i = 0; i < dimension.count; i++)
            found |= dimension.start + i * dimension.step == index % dimension.extent;
        if (!found)
            return 0;
        index /= dimension.extent;
    }
    return 1;
}

// Maps an array of ints, leaving 1, 2, 3... on the device and their negations on the host.
static void map_array(void *array, size_t bytes) {
    int *elements = array, count = bytes / sizeof(int);
    fill_sequence(elements, count, 1);
#pragma omp target enter data map(to : elements[0 : count])
    for (int i = 0; i < count; i++)
        elements[i] = -elements[i];
}

// Checks that exactly the section has moved, and unmaps the array.
static void check_transferred(void *array, enum direction direction, struct section section) {
    int *elements = array, count = 1, error_count = 0;
    for (int d = 0; d < section.rank; d++)
        count *= section.dimensions[d].extent;
#pragma omp target update from(elements[0 : count]) if (direction == TO_DEVICE)
#pragma omp target exit data map(delete : elements[0 : count])
    for (int i = 0; i < count; i++) {
        int has_device_value = contains_index(&section, i) == (direction == FROM_DEVICE);
        error_count += elements[i] != (has_device_value ? i + 1 : -i - 1);
    }
    if (!CHECK_EQ(error_count, 0) && failed_checks <= MAX_REPORTED_CHECKS)
        for (struct dimension *d = section.dimensions; d < section.dimensions + section.rank; d++)
            fprintf(stderr, "  [%d:%d:%d] of %d\n", d->start, d->count, d->step, d->extent);
}

#define CHECK_TRANSFERRED(array, direction, rank, ...)                                                                 \
    check_transferred(array, direction, (struct section){rank, {__VA_ARGS__}})

CASE(half_of_each_row_of_a_cube) {
    int f[4][4][4];
    map_array(f, sizeof f);
#pragma omp target update from(f[0 : 4][0 : 4][0 : 2])
    CHECK_TRANSFERRED(f, FROM_DEVICE, 3, {4, 0, 4, 1}, {4, 0, 4, 1}, {4, 0, 2, 1});
}

CASE(half_of_each_row_of_a_cube_to_the_device) {
    int f[4][4][4];
    map_array(f, sizeof f);
#pragma omp target update to(f[0 : 4][0 : 4][2 : 2])
    CHECK_TRANSFERRED(f, TO_DEVICE, 3, {4, 0, 4, 1}, {4, 0, 4, 1}, {4, 2, 2, 1});
}

CASE(whole_rows_of_some_planes) {
    int f[4][4][4];
    map_array(f, sizeof f);
#pragma omp target update from(f[1 : 3][1 : 2][0 : 4])
    CHECK_TRANSFERRED(f, FROM_DEVICE, 3, {4, 1, 3, 1}, {4, 1, 2, 1}, {4, 0, 4, 1});
}

CASE(interior_block) {
    int m[6][7];
    map_array(m, sizeof m);
#pragma omp target update to(m[1 : 4][1 : 5])
    CHECK_TRANSFERRED(m, TO_DEVICE, 2, {6, 1, 4, 1}, {7, 1, 5, 1});
}

CASE(first_and_last_columns) {
    int m[6][7];
    map_array(m, sizeof m);
#pragma omp target update from(m[0 : 6][0 : 1])
    CHECK_TRANSFERRED(m, FROM_DEVICE, 2, {6, 0, 6, 1}, {7, 0, 1, 1});
    map_array(m, sizeof m);
#pragma omp target update to(m[0 : 6][6])
    CHECK_TRANSFERRED(m, TO_DEVICE, 2, {6, 0, 6, 1}, {7, 6, 1, 1});
}

CASE(odd_columns) {
    int m[4][6];
    map_array(m, sizeof m);
#pragma omp target update from(m[1 : 2][1 : 2 : 2])
    CHECK_TRANSFERRED(m, FROM_DEVICE, 2, {4, 1, 2, 1}, {6, 1, 2, 2});
}

// The last element of each row is one stride from the first of the next, so a runtime could wrongly merge the rows.
CASE(even_columns_that_span_their_rows) {
    int m[4][6];
    map_array(m, sizeof m);
#pragma omp target update from(m[0 : 4][0 : 3 : 2])
    CHECK_TRANSFERRED(m, FROM_DEVICE, 2, {4, 0, 4, 1}, {6, 0, 3, 2});
}

CASE(subscript_between_sections) {
    int c[5][6][7];
    map_array(c, sizeof c);
#pragma omp target update from(c[1 : 2][3][1 : 3 : 2])
    CHECK_TRANSFERRED(c, FROM_DEVICE, 3, {5, 1, 2, 1}, {6, 3, 1, 1}, {7, 1, 3, 2});
}

CASE(variable_length_array) {
    volatile int rows = 3, columns = 5;
    int v[rows][columns];
    map_array(v, sizeof v);
#pragma omp target update from(v[1 : 2][1 : 2 : 2])
    CHECK_TRANSFERRED(v, FROM_DEVICE, 2, {3, 1, 2, 1}, {5, 1, 2, 2});
}

CASE(no_rows) {
    int m[4][6];
    volatile int none = 0;
    map_array(m, sizeof m);
#pragma omp target update from(m[1 : none][0 : 2 : 3])
    CHECK_TRANSFERRED(m, FROM_DEVICE, 2, {4, 1, 0, 1}, {6, 0, 2, 3});
}

CASE(absent_array_is_unchanged) {
    int m[4][6];
    fill_sequence(m[0], 24, 0);
#pragma omp target update from(m[1 : 2][0 : 2 : 3])
    CHECK(m[1][0] == 6 && m[2][3] == 15);
}

CASE(strided_and_plain_items_in_one_update) {
    int m[4][6], a[8], f[4][4][4];
    map_array(m, sizeof m);
    map_array(a, sizeof a);
    map_array(f, sizeof f);
#pragma omp target update from(m[1 : 3][0 : 2 : 3], a[2 : 4], f[0 : 2 : 2][1 : 2][0 : 2])
    CHECK_TRANSFERRED(m, FROM_DEVICE, 2, {4, 1, 3, 1}, {6, 0, 2, 3});
    CHECK_TRANSFERRED(a, FROM_DEVICE, 1, {8, 2, 4, 1});
    CHECK_TRANSFERRED(f, FROM_DEVICE, 3, {4, 0, 2, 2}, {4, 1, 2, 1}, {4, 0, 2, 1});
}

CASE(elements_that_are_structs) {
    struct {
        int parts[3];
    } m[4][6];
    map_array(m, sizeof m);
#pragma omp target update from(m[1 : 3][1 : 2 : 3])
    CHECK_TRANSFERRED(m, FROM_DEVICE, 3, {4, 1, 3, 1}, {6, 1, 2, 3}, {3, 0, 3, 1});
}

CASE(elements_of_one_byte) {
    char m[7][9] = {{0}};
#pragma omp target data map(to : m)
    {
        // Only a launch reveals the compiler here, since for bytes both kinds of descriptor look alike.
#pragma omp target
        for (int i = 0; i < 63; i++)
            m[i / 9][i % 9] = 1;
#pragma omp target update from(m[1 : 3][1 : 2 : 3])
    }
    struct section section = {2, {{7, 1, 3, 1}, {9, 1, 2, 3}}};
    for (int i = 0; i < 63; i++)
        CHECK_EQ(m[i / 9][i % 9], contains_index(&section, i));
}

CASE(thousands_of_rows) {
    static int m[3000][8];
    map_array(m, sizeof m);
#pragma omp target update to(m[1 : 2998][3 : 2])
    CHECK_TRANSFERRED(m, TO_DEVICE, 2, {3000, 1, 2998, 1}, {8, 3, 2, 1});
}

#if PRESERVES_EVERY_STEP
CASE(even_elements) {
    int a[8];
    map_array(a, sizeof a);
#pragma omp target update to(a[0 : 4 : 2])
    CHECK_TRANSFERRED(a, TO_DEVICE, 1, {8, 0, 4, 2});
}

CASE(odd_elements) {
    int a[8];
    map_array(a, sizeof a);
#pragma omp target update from(a[1 : 3 : 2])
    CHECK_TRANSFERRED(a, FROM_DEVICE, 1, {8, 1, 3, 2});
}

CASE(every_other_row) {
    int m[7][9];
    map_array(m, sizeof m);
#pragma omp target update from(m[0 : 3 : 2][:])
    CHECK_TRANSFERRED(m, FROM_DEVICE, 2, {7, 0, 3, 2}, {9, 0, 9, 1});
    map_array(m, sizeof m);
#pragma omp target update from(m[1 : 3 : 2])
    CHECK_TRANSFERRED(m, FROM_DEVICE, 2, {7, 1, 3, 2}, {9, 0, 9, 1});
}

CASE(sections_of_rank_1) {
    int a[24], *p = a;
    for (int start = 0; start < 6; start++)
        for (int count = MIN_VARIABLE_INNER_COUNT; count <= 6; count++) {
            map_array(a, sizeof a);
#pragma omp target update from(p[start : count : 3])
            CHECK_TRANSFERRED(a, FROM_DEVICE, 1, {24, start, count, 3});
        }
}
#endif

static int generate_random(int limit) {
    static unsigned state = 1;
    return rand_r(&state) % limit;
}

static int is_usable(struct dimension dimension, int innermost) {
    int fits = dimension.start + (dimension.count - 1) * dimension.step < dimension.extent;
    if (innermost)
        return fits && dimension.count >= MIN_VARIABLE_INNER_COUNT;
    return fits && (PRESERVES_OUTER_START_WITH_STEP || dimension.start == 0 || dimension.step == 1);
}

// The innermost start is always 1: before 23, clang calls a section contiguous unless a constant shows otherwise.
static struct section generate_section(int rank, const int *extents) {
    struct section section = {rank};
    for (int d = 0; d < rank; d++) {
        int innermost = d == rank - 1, extent = extents[d];
        do {
            int start = innermost ? 1 : generate_random(extent), count = 1 + generate_random(extent);
            section.dimensions[d] = (struct dimension){extent, start, count, 1 + generate_random(3)};
        } while (!is_usable(section.dimensions[d], innermost));
    }
    return section;
}

#define PRAGMA(text) _Pragma(#text)
#define UPDATE(clause) PRAGMA(omp target update clause)
#define OUTER(d) [generated.dimensions[d].start:generated.dimensions[d].count:generated.dimensions[d].step]
#define INNER(d) [1:generated.dimensions[d].count:generated.dimensions[d].step]

#define CHECK_RANDOM_SECTIONS(array, subscripts, rank, ...)                                                            \
    for (int iteration = 0; iteration < RANDOM_SECTIONS; iteration++) {                                                \
        struct section generated = generate_section(rank, (int[]){__VA_ARGS__});                                       \
        map_array(array, sizeof array);                                                                                \
        UPDATE(from(array subscripts))                                                                                 \
        check_transferred(array, FROM_DEVICE, generated);                                                              \
        map_array(array, sizeof array);                                                                                \
        UPDATE(to(array subscripts))                                                                                   \
        check_transferred(array, TO_DEVICE, generated);                                                                \
    }

CASE(sections_of_rank_2) {
    int a[7][9];
    CHECK_RANDOM_SECTIONS(a, OUTER(0) INNER(1), 2, 7, 9)
}

CASE(sections_of_rank_3) {
    int a[5][6][4];
    CHECK_RANDOM_SECTIONS(a, OUTER(0) OUTER(1) INNER(2), 3, 5, 6, 4)
}

CASE(sections_of_rank_4) {
    int a[4][5][4][6];
    CHECK_RANDOM_SECTIONS(a, OUTER(0) OUTER(1) OUTER(2) INNER(3), 4, 4, 5, 4, 6)
}

CASE(sections_of_rank_5) {
    int a[3][4][3][4][5];
    CHECK_RANDOM_SECTIONS(a, OUTER(0) OUTER(1) OUTER(2) OUTER(3) INNER(4), 5, 3, 4, 3, 4, 5)
}

// The base that clang gives for a member's section is the struct's; before 22 it gives no usable section at all.
#if __clang_major__ >= 22
CASE(sections_of_struct_members) {
    struct {
        int before[6], m[3][6], after[6];
    } s;
    map_array(&s, sizeof s);
#pragma omp target update from(s.m[1 : 2][1 : 2 : 3])
    CHECK_TRANSFERRED(&s, FROM_DEVICE, 2, {5, 2, 2, 1}, {6, 1, 2, 3});
    map_array(&s, sizeof s);
#pragma omp target update to(s.before[1], s.after[1 : 1 : 2])
    CHECK_TRANSFERRED(&s, TO_DEVICE, 2, {5, 0, 2, 4}, {6, 1, 1, 1});
}
#endif
