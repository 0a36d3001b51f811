// Several list items of one construct that name the same storage: their order must not matter, and the reference count
// changes once.
#include "../support/cases.h"
#include "../support/device.h"

CASE(to_then_from_on_target) {
    int v = 1;
#pragma omp target map(to : v) map(from : v)
    v += 10;
    CHECK_EQ(v, 11);
    CHECK(!is_present(&v));
}

CASE(from_then_to_on_target) {
    int v = 1;
#pragma omp target map(from : v) map(to : v)
    v += 10;
    CHECK_EQ(v, 11);
    CHECK(!is_present(&v));
}

CASE(to_then_from_on_target_data) {
    int v = 21;
#pragma omp target data map(to : v) map(from : v)
    {
        CHECK_EQ(get_device_int(&v), 21);
        set_device_int(&v, 22);
    }
    CHECK_EQ(v, 22);
}

CASE(from_then_to_on_target_data) {
    int v = 31;
#pragma omp target data map(from : v) map(to : v)
    {
        CHECK_EQ(get_device_int(&v), 31);
        set_device_int(&v, 32);
    }
    CHECK_EQ(v, 32);
}

CASE(input_and_output_pointers_alias) {
    int a[4], *in = a, *out = a;
    fill_sequence(a, 4, 40);
#pragma omp target map(to : in[0 : 4]) map(from : out[0 : 4])
    for (int i = 0; i < 4; i++)
        out[i] = in[i] + 1;
    CHECK(is_sequence(a, 4, 41));
}

CASE(output_and_input_pointers_alias) {
    int a[4], *in = a, *out = a;
    fill_sequence(a, 4, 50);
#pragma omp target data map(from : out[0 : 4]) map(to : in[0 : 4])
    set_device_int(&a[0], get_device_int(&a[3]));
    CHECK(a[0] == 53 && is_sequence(a + 1, 3, 51));
}

CASE(alloc_whole_then_to_part) {
    int b[16];
    fill_sequence(b, 16, 60);
#pragma omp target data map(alloc : b[0 : 16]) map(to : b[2 : 1])
    {
        CHECK_EQ(get_device_int(&b[2]), 62);
        CHECK(is_present(&b[15]));
    }
    CHECK(!is_present(b));
}

CASE(to_part_then_alloc_whole) {
    int b[16], *part = b, *whole = b;
    fill_sequence(b, 16, 70);
#pragma omp target data map(to : part[2 : 1]) map(alloc : whole[0 : 16])
    {
        CHECK_EQ(get_device_int(&b[2]), 72);
        CHECK(is_present(&b[0]) && is_present(&b[15]));
    }
    CHECK(!is_present(&b[2]));
}

CASE(alloc_whole_then_from_part) {
    int b[16] = {0}, *part = b, *whole = b;
#pragma omp target data map(alloc : whole[0 : 16]) map(from : part[2 : 1])
    {
        set_device_int(&b[2], 1);
        set_device_int(&b[3], 1);
    }
    CHECK(b[2] == 1 && b[3] == 0);
}

CASE(two_parts_are_copied_back_from_one_mapping) {
    int b[8] = {0}, *low = b, *high = b + 4;
#pragma omp target enter data map(to : b)
    set_device_int(&b[1], 1);
    set_device_int(&b[5], 5);
#pragma omp target exit data map(from : low[0 : 2], high[0 : 2])
    CHECK(b[1] == 1 && b[5] == 5);
    CHECK(!is_present(b));
}

CASE(from_then_release) {
    int v = 0, *p = &v, *q = &v;
#pragma omp target enter data map(to : v)
    set_device_int(&v, 1);
#pragma omp target exit data map(from : p[0 : 1]) map(release : q[0 : 1])
    CHECK_EQ(v, 1);
}

CASE(release_then_from) {
    int v = 0, *p = &v, *q = &v;
#pragma omp target enter data map(to : v)
    set_device_int(&v, 1);
#pragma omp target exit data map(release : p[0 : 1]) map(from : q[0 : 1])
    CHECK_EQ(v, 1);
}

CASE(from_then_delete) {
    int v = 0, *p = &v, *q = &v;
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v)
    set_device_int(&v, 1);
#pragma omp target exit data map(from : p[0 : 1]) map(delete : q[0 : 1])
    CHECK_EQ(v, 1);
    CHECK(!is_present(&v));
}

CASE(delete_then_from) {
    int v = 0, *p = &v, *q = &v;
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v)
    set_device_int(&v, 1);
#pragma omp target exit data map(delete : p[0 : 1]) map(from : q[0 : 1])
    CHECK_EQ(v, 1);
    CHECK(!is_present(&v));
}

CASE(aliases_raise_the_count_once) {
    int v = 0, *p = &v, *q = &v;
#pragma omp target enter data map(to : p[0 : 1], q[0 : 1])
#pragma omp target exit data map(release : v)
    CHECK(!is_present(&v));
}

CASE(aliases_lower_the_count_once) {
    int v = 0, *p = &v, *q = &v;
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v)
#pragma omp target exit data map(release : p[0 : 1], q[0 : 1])
    CHECK(is_present(&v));
#pragma omp target exit data map(release : v)
    CHECK(!is_present(&v));
}

CASE(pointer_captured_before_its_target_is_mapped) {
    int a[4] = {0}, *early = &a[1];
#pragma omp target map(tofrom : a)
    {
        *early = 1;
        a[2] = a[1] + 1;
    }
    CHECK(a[1] == 1 && a[2] == 2);
}

CASE(pointer_captured_after_its_target_is_mapped) {
    int a[4] = {0}, *late = &a[1];
#pragma omp target map(tofrom : a)
    {
        a[2] = 2;
        *late = late[1] - 1;
    }
    CHECK(a[1] == 1 && a[2] == 2);
}
