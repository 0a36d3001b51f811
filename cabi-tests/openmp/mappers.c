// User-defined mappers: single objects, arrays, nesting, and the modifiers that components inherit.
#include "../support/cases.h"
#include "../support/device.h"

typedef struct {
    int length;
    int *data;
} row;
#pragma omp declare mapper(row r) map(r, r.data[0 : r.length])
#pragma omp declare mapper(read_only : row r) map(r.length) map(to : r.data[0 : r.length])

typedef struct {
    int count;
    row *rows;
} table;
#pragma omp declare mapper(table t) map(t, t.rows[0 : t.count])

typedef struct {
    row left, right;
} pair;
#pragma omp declare mapper(pair p) map(p.left, p.right)

enum { LENGTH = 2 };

// The rows share one block of values, initialized to 0, 1, 2...
static row *create_rows(int count) {
    row *rows = malloc(count * sizeof *rows);
    int *values = malloc(count * LENGTH * sizeof *values);
    fill_sequence(values, count * LENGTH, 0);
    for (int i = 0; i < count; i++)
        rows[i] = (row){LENGTH, values + i * LENGTH};
    return rows;
}

static int rows_hold_sequence(const row *rows, int count, int first) {
    for (int i = 0; i < count; i++)
        if (rows[i].data != rows[0].data + i * LENGTH)
            return 0;
    return is_sequence(rows[0].data, count * LENGTH, first);
}

static int count_present_parts(const row *rows, int count) {
    int parts = 0;
    for (int i = 0; i < count; i++)
        parts += is_present(&rows[i]) + is_present(rows[i].data);
    return parts;
}

static void check_unmapped_and_free(row *rows, int count) {
    if (CHECK_EQ(count_present_parts(rows, count), 0)) {
        free(rows[0].data);
        free(rows);
    }
}

// The rows must be present: nothing is mapped here.
static void add_on_device(row *rows, int count, int amount) {
    row *device_rows = get_mapped_ptr(rows);
    if (!CHECK(device_rows != NULL))
        return;
#pragma omp target is_device_ptr(device_rows)
    for (int i = 0; i < count; i++)
        for (int j = 0; j < device_rows[i].length; j++)
            device_rows[i].data[j] += amount;
}

CASE(one_object) {
    int a[4] = {0};
    row r = {4, a};
#pragma omp target map(tofrom : r)
    fill_sequence(r.data, r.length, 1);
    CHECK(is_sequence(a, 4, 1) && r.data == a);
    CHECK_EQ(count_present_parts(&r, 1), 0);
}

CASE(implicit_map_uses_the_default_mapper) {
    int a[4] = {0};
    row r = {4, a};
#pragma omp target
    r.data[1] = r.data != NULL;
    CHECK_EQ(a[1], 1);
    CHECK_EQ(count_present_parts(&r, 1), 0);
}

CASE(named_mapper_narrows_the_map_type) {
    int a[1] = {5};
    row r = {1, a};
#pragma omp target map(mapper(read_only), tofrom : r)
    r.length = r.data[0]++ - 4;
    CHECK(r.length == 1 && a[0] == 5);
}

CASE(object_is_counted) {
    int a[LENGTH] = {0, 1};
    row r = {LENGTH, a};
#pragma omp target enter data map(to : r)
#pragma omp target enter data map(to : r)
    add_on_device(&r, 1, 10);
#pragma omp target exit data map(from : r)
    CHECK_EQ(a[0], 0);
    CHECK_EQ(count_present_parts(&r, 1), 2);
#pragma omp target exit data map(from : r)
    CHECK_EQ(a[0], 10);
    CHECK_EQ(count_present_parts(&r, 1), 0);
}

CASE(empty_row) {
    row r = {0, NULL};
    int length = -1;
#pragma omp target map(to : r) map(from : length)
    length = r.length;
    CHECK_EQ(length, 0);
    CHECK(!is_present(&r));
}

static void check_round_trip(int count) {
    row *rows = create_rows(count);
#pragma omp target data map(tofrom : rows[0 : count])
    {
        CHECK_EQ(count_present_parts(rows, count), 2 * count);
        add_on_device(rows, count, 10);
        CHECK(rows_hold_sequence(rows, count, 0));
    }
    CHECK(rows_hold_sequence(rows, count, 10));
    check_unmapped_and_free(rows, count);
}

CASE(array_of_one) { check_round_trip(1); }

CASE(array_of_five) { check_round_trip(5); }

// Enough components for the 16 bits of MEMBER_OF to wrap several times.
CASE(array_of_seventy_thousand) { check_round_trip(70000); }

CASE(array_on_a_target_construct) {
    row *rows = create_rows(5);
#pragma omp target map(tofrom : rows[0 : 5])
    for (int i = 0; i < 5 * LENGTH; i++)
        rows[i / LENGTH].data[i % LENGTH] += 10;
    CHECK(rows_hold_sequence(rows, 5, 10));
    check_unmapped_and_free(rows, 5);
}

CASE(array_is_not_copied_back_while_mapped) {
    row *rows = create_rows(5);
#pragma omp target enter data map(to : rows[0 : 5])
#pragma omp target map(tofrom : rows[0 : 5])
    for (int i = 0; i < 5; i++)
        rows[i].length = rows[i].data[0] = 1;
    CHECK(rows[0].length == LENGTH && rows[4].length == LENGTH && rows_hold_sequence(rows, 5, 0));
    CHECK_EQ(count_present_parts(rows, 5), 10);
#pragma omp target exit data map(release : rows[0 : 5])
    check_unmapped_and_free(rows, 5);
}

CASE(array_is_counted) {
    row *rows = create_rows(5);
#pragma omp target enter data map(to : rows[0 : 5])
#pragma omp target enter data map(to : rows[0 : 5])
    add_on_device(rows, 5, 10);
#pragma omp target exit data map(from : rows[0 : 5])
    CHECK(rows_hold_sequence(rows, 5, 0));
    CHECK_EQ(count_present_parts(rows, 5), 10);
#pragma omp target exit data map(from : rows[0 : 5])
    CHECK(rows_hold_sequence(rows, 5, 10));
    check_unmapped_and_free(rows, 5);
}

CASE(section_of_an_array) {
    row *rows = create_rows(5);
#pragma omp target data map(tofrom : rows[2 : 2])
    {
        CHECK_EQ(count_present_parts(rows, 5), 4);
        add_on_device(rows + 2, 2, 10);
    }
    CHECK(rows[1].data[1] == 3 && rows_hold_sequence(rows + 2, 2, 14) && rows[4].data[0] == 8);
    check_unmapped_and_free(rows, 5);
}

CASE(update_applies_to_the_components) {
    row *rows = create_rows(5);
#pragma omp target data map(to : rows[0 : 5])
    {
        fill_sequence(rows[0].data, 5 * LENGTH, 100);
#pragma omp target update to(rows[0 : 5])
        add_on_device(rows, 5, 10);
#pragma omp target update from(rows[0 : 5])
        CHECK(rows_hold_sequence(rows, 5, 110));
    }
    check_unmapped_and_free(rows, 5);
}

CASE(components_inherit_always) {
    int a[LENGTH] = {0};
    row r = {LENGTH, a};
#pragma omp target data map(to : r)
    {
        a[1] = 5;
#pragma omp target map(always, tofrom : r)
        r.data[1]++;
        CHECK(a[1] == 6 && r.data == a);
    }
}

CASE(array_components_inherit_always) {
    row *rows = create_rows(5);
#pragma omp target data map(to : rows[0 : 5])
    {
        fill_sequence(rows[0].data, 5 * LENGTH, 100);
#pragma omp target data map(always, tofrom : rows[0 : 5])
        add_on_device(rows, 5, 10);
        CHECK(rows_hold_sequence(rows, 5, 110));
    }
    check_unmapped_and_free(rows, 5);
}

CASE(components_inherit_delete) {
    int a[LENGTH] = {0};
    row r = {LENGTH, a};
#pragma omp target enter data map(to : r)
#pragma omp target enter data map(to : r)
#pragma omp target exit data map(delete : r)
    CHECK_EQ(count_present_parts(&r, 1), 0);
}

CASE(array_components_inherit_delete) {
    row *rows = create_rows(5);
#pragma omp target enter data map(to : rows[0 : 5])
#pragma omp target enter data map(to : rows[0 : 5])
#pragma omp target exit data map(delete : rows[0 : 5])
    check_unmapped_and_free(rows, 5);
}

CASE(components_inherit_hold) {
    row *rows = create_rows(5);
#pragma omp target data map(ompx_hold, tofrom : rows[0 : 5])
    {
#pragma omp target exit data map(delete : rows[0 : 5])
        if (CHECK_EQ(count_present_parts(rows, 5), 10))
            add_on_device(rows, 5, 10);
    }
    CHECK(rows_hold_sequence(rows, 5, 10));
    check_unmapped_and_free(rows, 5);
}

CASE(rows_that_share_their_data) {
    int a[LENGTH] = {0, 1};
    row rows[3] = {{LENGTH, a}, {LENGTH, a}, {LENGTH, a}};
#pragma omp target data map(tofrom : rows[0 : 3])
    add_on_device(rows, 3, 10);
    CHECK(is_sequence(a, LENGTH, 30));
    CHECK_EQ(count_present_parts(rows, 3), 0);
}

CASE(nested_members) {
    int a[1] = {1}, b[1] = {2};
    pair p = {{1, a}, {1, b}};
#pragma omp target map(tofrom : p)
    p.left.data[0] = p.right.data[0]++ * 10;
    CHECK(a[0] == 20 && b[0] == 3 && p.left.data == a && p.right.data == b);
    CHECK_EQ(count_present_parts(&p.left, 1) + count_present_parts(&p.right, 1), 0);
}

CASE(nested_array) {
    row *rows = create_rows(5);
    table t = {5, rows};
#pragma omp target data map(tofrom : t)
    {
        CHECK(get_device_pointer(&t.rows) == get_mapped_ptr(rows));
#pragma omp target
        for (int i = 0; i < t.count * LENGTH; i++)
            t.rows[i / LENGTH].data[i % LENGTH] += 10;
        CHECK(rows_hold_sequence(rows, 5, 0));
    }
    CHECK(t.rows == rows && rows_hold_sequence(rows, 5, 10));
    CHECK(!is_present(&t));
    check_unmapped_and_free(rows, 5);
}

CASE(array_of_nested_arrays) {
    row *rows = create_rows(12);
    table tables[3] = {{4, rows}, {4, rows + 4}, {4, rows + 8}};
#pragma omp target map(tofrom : tables[0 : 3])
    for (int i = 0; i < 12 * LENGTH; i++)
        tables[i / (4 * LENGTH)].rows[i / LENGTH % 4].data[i % LENGTH] += 10;
    CHECK(tables[2].rows == rows + 8 && rows_hold_sequence(rows, 12, 10));
    CHECK(!is_present(tables));
    check_unmapped_and_free(rows, 12);
}

CASE(nested_components_inherit_delete) {
    row *rows = create_rows(5);
    table t = {5, rows};
#pragma omp target enter data map(to : t)
#pragma omp target enter data map(to : t)
#pragma omp target exit data map(delete : t)
    CHECK(!is_present(&t));
    check_unmapped_and_free(rows, 5);
}
