// An offloading program that loads and unloads an offloading library.
#include "../support/cases.h"
#include "../support/device.h"
#include "../support/footprint.h"
#include "../support/worker_threads.h"
#include "plugin.h"

CASE(reloading_resets_device_state) {
    for (int i = 0; i < 3; i++)
        load_use_and_unload_plugin();
}

CASE(unloading_removes_only_the_librarys_mappings) {
    int x = 1;
#pragma omp target data map(to : x)
    {
        struct plugin plugin = open_plugin();
        const int *global = plugin.global();
        CHECK_EQ(plugin.count(), 1);
        CHECK_EQ(get_device_int(global), 2);
        dlclose(plugin.handle);
        CHECK(!is_present(global));
        CHECK_EQ(get_device_int(&x), 1);
        CHECK(run_test_region());
    }
}

CASE(library_may_be_unloaded_unused) {
    CHECK_EQ(dlclose(open_plugin().handle), 0);
    load_use_and_unload_plugin();
}

CASE_IF(unloading_frees_every_devices_copy, IS_CPU_DEVICE) {
    for (int iteration = 0; iteration < 2; iteration++) {
        struct plugin plugin = open_plugin();
        for (int device = omp_get_num_devices() - 1; device >= 0; device--) {
            omp_set_default_device(device);
            CHECK_EQ(plugin.count(), 1);
        }
        dlclose(plugin.handle);
    }
}

// On a simulated GPU, the driver's own allocations would be counted too.
CASE_IF(loading_in_a_loop_does_not_leak, IS_CPU_DEVICE) {
    check_constant_footprint(load_use_and_unload_plugin, 200);
}

CASE(loading_while_other_threads_offload) {
    struct background_thread *first = start_background_thread(run_test_region),
                             *second = start_background_thread(run_test_region);
    for (int i = 0; i < 100; i++)
        load_use_and_unload_plugin();
    stop_background_thread(first);
    stop_background_thread(second);
}

static int reload_plugin(void) {
    load_use_and_unload_plugin();
    return 1;
}

// Initializing a device loads this program's image, which needs the loader lock that the other thread repeatedly takes.
CASE(starting_devices_while_another_thread_loads) {
    int devices = omp_get_num_devices();
    struct background_thread *loader = start_background_thread(reload_plugin);
    for (int device = devices - 1; device >= 0; device--) {
        omp_set_default_device(device);
        CHECK(run_test_region());
    }
    stop_background_thread(loader);
}
