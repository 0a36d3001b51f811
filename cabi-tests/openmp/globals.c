// Variables and functions that are declared for the device.
#include "../support/cases.h"
#include "../support/device.h"

#pragma omp begin declare target
int initialized[3] = {1, 2, 3};
int zeroed;
int counter;
int persistent = 5;
int *global_pointer;
static int file_local = 9;
struct {
    int length, *data;
} global_vector;

static int increment_counter(void) { return ++counter; }
#pragma omp end declare target

int linked[4];
#pragma omp declare target link(linked)

#pragma omp begin declare target
static void add_to_linked(int amount) { linked[2] += amount; }
#pragma omp end declare target

CASE(device_starts_from_the_initializer) {
    int observed[2];
    initialized[1] = zeroed = -1;
#pragma omp target map(from : observed)
    {
        observed[0] = initialized[1];
        observed[1] = zeroed;
    }
    CHECK(observed[0] == 2 && observed[1] == 0);
}

CASE(global_is_present_before_any_region) {
    CHECK(is_present(&initialized[2]));
    CHECK_EQ(get_device_int(&initialized[2]), 3);
}

CASE(device_value_lasts_between_regions) {
    int observed = 0;
    counter = 100;
#pragma omp target update to(counter)
    for (int i = 0; i < 3; i++) {
#pragma omp target map(from : observed)
        observed = increment_counter();
    }
    CHECK(observed == 103 && counter == 100);
#pragma omp target update from(counter)
    CHECK_EQ(counter, 103);
}

CASE(map_copies_a_global_only_with_always) {
    counter = 1;
#pragma omp target update to(counter)
    counter = 10;
#pragma omp target map(tofrom : counter)
    counter++;
    CHECK(counter == 10 && get_device_int(&counter) == 2);
#pragma omp target map(always, tofrom : counter)
    counter++;
    CHECK_EQ(counter, 11);
}

CASE(global_survives_delete) {
#pragma omp target exit data map(release : persistent)
#pragma omp target exit data map(delete : persistent)
    CHECK_EQ(get_device_int(&persistent), 5);
}

CASE(static_global) {
    int observed = 0;
#pragma omp target map(from : observed)
    observed = file_local;
    CHECK_EQ(observed, 9);
}

CASE(pointer_to_a_global_is_translated) {
    int *p = &counter, same = 0;
#pragma omp target map(from : same)
    same = p == &counter;
    CHECK(same);
}

#pragma omp begin declare target
static void write_through_global_pointer(void) { global_pointer[1] = 7; }
#pragma omp end declare target

CASE(global_pointer_is_attached) {
    int a[2] = {0};
    global_pointer = a;
#pragma omp target data map(tofrom : global_pointer[0 : 2])
    {
#pragma omp target
        write_through_global_pointer();
        CHECK_EQ(a[1], 0);
    }
    CHECK(a[1] == 7 && global_pointer == a);
}

CASE(pointer_in_a_global_struct_is_attached) {
    int a[2] = {0};
    global_vector.data = a;
#pragma omp target data map(to : global_vector.data[0 : 2])
    {
        CHECK(get_device_pointer(&global_vector.data) == get_mapped_ptr(a));
#pragma omp target update from(global_vector)
        CHECK(global_vector.data == a);
    }
}

CASE(link_variable_is_mapped_on_demand) {
    CHECK(!is_present(linked));
    for (int iteration = 1; iteration <= 3; iteration++) {
        linked[2] = 10 * iteration;
#pragma omp target map(tofrom : linked)
        add_to_linked(iteration);
        CHECK_EQ(linked[2], 11 * iteration);
        CHECK(!is_present(linked));
    }
}

CASE(link_variable_in_a_data_region) {
    linked[2] = 1;
#pragma omp target data map(tofrom : linked)
    {
#pragma omp target
        add_to_linked(1);
        CHECK_EQ(linked[2], 1);
    }
    CHECK_EQ(linked[2], 2);
}

CASE_IF(each_device_has_its_own_globals, omp_get_num_devices() > 1) {
    for (int device = 0; device < omp_get_num_devices(); device++) {
#pragma omp target device(device)
        counter = 50 + device;
    }
    for (int device = 0; device < omp_get_num_devices(); device++) {
#pragma omp target update from(counter) device(device)
        CHECK_EQ(counter, 50 + device);
    }
}
