// Map types, their modifiers and the reference counts, on plain arrays and scalars.
#include "../support/cases.h"
#include "../support/device.h"

CASE(to_copies_in_only) {
    int x = 1, observed = 0;
#pragma omp target map(to : x) map(from : observed)
    {
        observed = x;
        x = 2;
    }
    CHECK_EQ(observed, 1);
    CHECK_EQ(x, 1);
}

CASE(from_copies_out_only) {
    int a[4] = {0};
#pragma omp target data map(from : a)
    {
#pragma omp target
        fill_sequence(a, 4, 10);
        CHECK_EQ(a[3], 0);
    }
    CHECK(is_sequence(a, 4, 10));
}

CASE(tofrom_copies_both_ways) {
    int a[100];
    fill_sequence(a, 100, 0);
#pragma omp target map(tofrom : a)
    for (int i = 0; i < 100; i++)
        a[i] += 5;
    CHECK(is_sequence(a, 100, 5));
    CHECK(!is_present(a));
}

CASE(alloc_copies_nothing_back) {
    int x = 1;
#pragma omp target data map(alloc : x)
    {
        CHECK(get_mapped_ptr(&x) != NULL && get_mapped_ptr(&x) != &x);
        set_device_int(&x, 2);
    }
    CHECK_EQ(x, 1);
}

// Sizes on both sides of every likely threshold between coalesced, staged and direct transfers.
CASE(every_size_makes_the_round_trip) {
    for (size_t power = 1; power <= 16 << 20; power *= 4)
        for (size_t size = power; size <= power + 1; size++) {
            unsigned char *bytes = malloc(size + 2);
            memset(bytes, 7, size + 2);
#pragma omp target teams distribute parallel for map(tofrom : bytes[1 : size])
            for (size_t i = 1; i <= size; i++)
                bytes[i] += i % 251;
            size_t error_count = 0;
            for (size_t i = 1; i <= size; i++)
                error_count += bytes[i] != (unsigned char)(7 + i % 251);
            CHECK_EQ(error_count, 0);
            CHECK(bytes[0] == 7 && bytes[size + 1] == 7);
            free(bytes);
        }
}

CASE(host_bytes_between_items_are_not_written) {
    int a[5] = {0}, *first = &a[0], *middle = &a[2], *last = &a[4];
#pragma omp target data map(tofrom : first[0 : 1], middle[0 : 1], last[0 : 1])
    {
        CHECK(!is_present(&a[1]) && !is_present(&a[3]));
        for (int i = 0; i < 5; i += 2)
            set_device_int(&a[i], 10 + i);
        a[1] = 11;
        a[3] = 13;
    }
    CHECK(is_sequence(a, 5, 10));
}

CASE(items_mapped_together_are_unmapped_separately) {
    int x = 1, y = 2, z = 3, later_item = 4;
#pragma omp target enter data map(to : x, y, z)
#pragma omp target exit data map(release : x, z)
#pragma omp target data map(to : later_item)
    CHECK_EQ(get_device_int(&later_item), 4);
    CHECK_EQ(get_device_int(&y), 2);
    CHECK(!is_present(&x) && !is_present(&z));
#pragma omp target exit data map(release : y)
}

CASE(present_data_is_not_copied_again) {
    int x = 1, observed = 0;
#pragma omp target data map(tofrom : x)
    {
        x = 2;
#pragma omp target map(tofrom : x) map(from : observed)
        {
            observed = x;
            x = 3;
        }
        CHECK_EQ(observed, 1);
        CHECK_EQ(x, 2);
    }
    CHECK_EQ(x, 3);
}

CASE(only_the_last_exit_copies_back) {
    int x = 1;
    for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : x)
    }
    set_device_int(&x, 2);
    for (int remaining = 2; remaining >= 0; remaining--) {
#pragma omp target exit data map(from : x)
        CHECK_EQ(is_present(&x), remaining > 0);
        CHECK_EQ(x, remaining > 0 ? 1 : 2);
    }
}

CASE(delete_ignores_the_count) {
    int x = 1;
#pragma omp target enter data map(to : x)
#pragma omp target enter data map(to : x)
    set_device_int(&x, 2);
#pragma omp target exit data map(delete : x)
    CHECK(!is_present(&x));
    CHECK_EQ(x, 1);
}

CASE(absent_data_is_ignored_by_exit_and_update) {
    int x = 1;
#pragma omp target exit data map(from : x)
#pragma omp target exit data map(delete : x)
#pragma omp target update from(x)
#pragma omp target update to(x)
    CHECK_EQ(x, 1);
    CHECK(!is_present(&x));
}

CASE(always_copies_present_data) {
    int x = 1;
#pragma omp target data map(to : x)
    {
        x = 10;
#pragma omp target map(always, tofrom : x)
        x++;
        CHECK_EQ(x, 11);
    }
}

CASE(always_copies_only_its_own_section) {
    int a[4] = {0};
#pragma omp target data map(to : a)
    {
        fill_sequence(a, 4, 1);
#pragma omp target data map(always, to : a[1 : 2])
        CHECK(get_device_int(&a[0]) == 0 && get_device_int(&a[1]) == 2 && get_device_int(&a[2]) == 3 &&
              get_device_int(&a[3]) == 0);
    }
}

CASE(present_accepts_mapped_data) {
    int a[8] = {0};
#pragma omp target data map(to : a)
    {
#pragma omp target map(present, alloc : a[2 : 3])
        a[3] = 5;
#pragma omp target update from(present : a[3 : 1])
    }
    CHECK_EQ(a[3], 5);
}

CASE(close_maps_as_usual) {
    int x = 1;
#pragma omp target map(close, tofrom : x)
    x++;
    CHECK_EQ(x, 2);
}

CASE(held_data_survives_release_and_delete) {
    int x = 1;
#pragma omp target data map(ompx_hold, tofrom : x)
    {
        set_device_int(&x, 2);
#pragma omp target exit data map(from : x)
#pragma omp target exit data map(delete : x)
        CHECK_EQ(x, 1);
        CHECK_EQ(get_device_int(&x), 2);
    }
    CHECK_EQ(x, 2);
    CHECK(!is_present(&x));
}

CASE(dynamic_count_outlives_a_hold) {
    int x = 1;
#pragma omp target data map(ompx_hold, tofrom : x)
    {
#pragma omp target enter data map(to : x)
        set_device_int(&x, 2);
    }
    CHECK_EQ(x, 1);
#pragma omp target exit data map(from : x)
    CHECK_EQ(x, 2);
    CHECK(!is_present(&x));
}

CASE(delete_inside_a_data_region_ends_the_mapping) {
    int x = 1;
#pragma omp target data map(tofrom : x)
    {
        set_device_int(&x, 2);
#pragma omp target exit data map(delete : x)
    }
    CHECK_EQ(x, 1);
}

CASE(section_keeps_its_indexes) {
    int a[32] = {0}, *p = a;
#pragma omp target map(from : p[10 : 5])
    for (int i = 10; i < 15; i++)
        p[i] = i;
    CHECK(is_sequence(a + 10, 5, 10));
    CHECK(a[9] == 0 && a[15] == 0);
}

CASE(rows_of_a_matrix) {
    int m[4][3] = {{0}};
#pragma omp target map(tofrom : m[1 : 2][0 : 3])
    m[1][0] = m[2][2] = 7;
    CHECK(m[1][0] == 7 && m[2][2] == 7 && m[0][2] == 0 && m[3][0] == 0);
}

CASE(part_of_a_mapping_shares_its_count) {
    int a[8] = {0};
#pragma omp target enter data map(to : a)
#pragma omp target enter data map(to : a[2 : 2])
    set_device_int(&a[0], 1);
    set_device_int(&a[7], 2);
#pragma omp target exit data map(from : a)
    CHECK(is_present(&a[0]));
#pragma omp target exit data map(from : a[6 : 2])
    CHECK(!is_present(&a[0]));
    CHECK(a[0] == 0 && a[7] == 2);
}

CASE(neighbouring_sections_are_separate_mappings) {
    int a[8] = {0};
#pragma omp target enter data map(to : a[0 : 4])
#pragma omp target enter data map(to : a[4 : 4])
#pragma omp target exit data map(release : a[0 : 4])
    CHECK(!is_present(&a[3]) && is_present(&a[4]));
#pragma omp target exit data map(release : a[4 : 4])
}

CASE(empty_section_maps_nothing) {
    int a[4] = {0}, *p = a;
    volatile int none = 0;
#pragma omp target data map(tofrom : p[0 : none])
    CHECK(!is_present(a));
}

CASE(implicit_map_uses_the_part_that_is_present) {
    int a[16] = {0};
#pragma omp target data map(tofrom : a[4 : 4])
    {
#pragma omp target
        a[5] = 1;
        CHECK_EQ(a[5], 0);
        CHECK(!is_present(&a[0]));
    }
    CHECK_EQ(a[5], 1);
    CHECK(!is_present(&a[4]));
}

CASE(implicit_scalars_are_firstprivate_and_arrays_tofrom) {
    int scalar = 1, array[1] = {1};
#pragma omp target
    array[0] += ++scalar;
    CHECK_EQ(scalar, 1);
    CHECK_EQ(array[0], 3);
#pragma omp target defaultmap(tofrom : scalar)
    scalar++;
    CHECK_EQ(scalar, 2);
}

CASE(update_moves_only_its_section) {
    int a[6] = {0};
#pragma omp target data map(to : a)
    {
        fill_sequence(a, 6, 1);
#pragma omp target update to(a[1 : 2])
#pragma omp target update from(a[0 : 4])
    }
    CHECK(a[0] == 0 && a[1] == 2 && a[2] == 3 && a[3] == 0 && a[4] == 5);
}

CASE(one_update_moves_both_ways) {
    int up = 1, down = 1;
#pragma omp target data map(to : up, down)
    {
        up = down = 2;
#pragma omp target update to(up) from(down)
        CHECK_EQ(get_device_int(&up), 2);
        CHECK_EQ(down, 1);
    }
}

CASE(host_may_change_data_right_after_it_was_sent) {
    int a[64];
    fill_sequence(a, 64, 0);
#pragma omp target enter data map(to : a)
    fill_sequence(a, 64, 100);
    CHECK_EQ(get_device_int(&a[63]), 63);
#pragma omp target update to(a)
    fill_sequence(a, 64, 200);
#pragma omp target exit data map(from : a)
    CHECK(is_sequence(a, 64, 100));
}

CASE(thousands_of_live_mappings) {
    enum { COUNT = 5000 };
    static int a[COUNT];
    fill_sequence(a, COUNT, 0);
    for (int i = 0; i < COUNT; i++) {
        int scattered = i * 7919 % COUNT;
#pragma omp target enter data map(to : a[scattered : 1])
    }
    memset(a, 0, sizeof a);
    for (int i = 0; i < COUNT; i++) {
#pragma omp target exit data map(from : a[i : 1])
    }
    CHECK(is_sequence(a, COUNT, 0));
    CHECK(!is_present(&a[COUNT / 2]));
}

CASE(an_item_that_is_only_partly_present_at_the_end_is_ignored) {
    int a[8] = {0};
#pragma omp target data map(tofrom : a)
    {
#pragma omp target exit data map(delete : a)
#pragma omp target enter data map(to : a[6 : 2])
        set_device_int(&a[7], 5);
    }
    CHECK(a[7] == 0 && get_device_int(&a[7]) == 5);
#pragma omp target exit data map(release : a[6 : 2])
    CHECK(!is_present(&a[7]));
}
