// A program and the library it is linked to each register an image, and share the devices and their mappings.
#include "../../support/cases.h"
#include "../../support/device.h"
#include "library.h"

int launches = 1000;
#pragma omp declare target to(launches)

CASE(library_runs_its_own_kernel) {
    int a[4] = {0, 1, 2, 3};
    library_add_values(a, 4, 10);
    CHECK(is_sequence(a, 4, 10));
}

CASE(kernels_of_both_images_share_a_mapping) {
    int a[4] = {0, 1, 2, 3};
    library_enter_data(a, 4);
#pragma omp target map(present, alloc : a)
    for (int i = 0; i < 4; i++)
        a[i] += 100;
    library_add_values(a, 4, 10);
    CHECK(is_sequence(a, 4, 0));
#pragma omp target exit data map(from : a)
    CHECK(is_sequence(a, 4, 110));
}

CASE(each_image_has_its_own_globals) {
    int x = 0, before = library_get_launch_count();
    library_add_values(&x, 1, 1);
#pragma omp target
    launches++;
    CHECK_EQ(library_get_launch_count(), before + 1);
    CHECK_EQ(get_device_int(&launches), 1001);
}

CASE(library_global_is_present_before_its_first_kernel) { CHECK(is_present(library_get_global())); }

CASE_IF(second_image_adds_no_devices, IS_CPU_DEVICE) { CHECK_EQ(omp_get_num_devices(), 4); }
