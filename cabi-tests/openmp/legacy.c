// The entry points that compilers before clang 16 call, and that libomptarget still exports.
#include "../support/cases.h"
#include "../support/device.h"
#include "../support/offload_entries.h"

static int value;
static void *addresses[] = {&value};
static int64_t sizes[] = {sizeof value};

#define ITEM(type) 1, addresses, addresses, sizes, (int64_t[]){type}
#define NO_DEPENDENCES 0, NULL, 0, NULL

CASE(data_begin_update_and_end) {
    value = 1;
    __tgt_target_data_begin(DEFAULT_DEVICE, ITEM(MAP_TO));
    CHECK_EQ(get_device_int(&value), 1);
    value = 2;
    __tgt_target_data_update(DEFAULT_DEVICE, ITEM(MAP_TO));
    CHECK_EQ(get_device_int(&value), 2);
    set_device_int(&value, 3);
    __tgt_target_data_end(DEFAULT_DEVICE, ITEM(MAP_FROM));
    CHECK(value == 3 && !is_present(&value));
}

// Outside a task these have nothing to defer to, so they must finish before they return.
CASE(data_begin_update_and_end_nowait) {
    value = 1;
    __tgt_target_data_begin_nowait(DEFAULT_DEVICE, ITEM(MAP_TO), NO_DEPENDENCES);
    CHECK_EQ(get_device_int(&value), 1);
    value = 2;
    __tgt_target_data_update_nowait(DEFAULT_DEVICE, ITEM(MAP_TO), NO_DEPENDENCES);
    CHECK_EQ(get_device_int(&value), 2);
    set_device_int(&value, 3);
    __tgt_target_data_end_nowait(DEFAULT_DEVICE, ITEM(MAP_FROM), NO_DEPENDENCES);
    CHECK(value == 3 && !is_present(&value));
}

CASE(runtime_init_and_deinit_nest) {
    int x = 1;
    __tgt_init_all_rtls();
#if __clang_major__ > 16
    __tgt_rtl_init();
    __tgt_rtl_deinit();
#endif
#pragma omp target map(tofrom : x)
    x++;
    CHECK_EQ(x, 2);
}

void define_doubling_kernel(int *argument) {
#pragma omp target map(tofrom : argument[0 : 1])
    *argument *= 2;
}

CASE(kernel_nowait) {
    void *key = find_kernel_in("define_doubling_kernel"), *items[] = {&value, NULL};
    int64_t item_sizes[] = {sizeof value, 0}, types[] = {MAP_TO | MAP_FROM | MAP_TARGET_PARAM, ENVIRONMENT_TYPE};
    struct kernel_arguments arguments = {
        KERNEL_ARGUMENTS_VERSION, 1 + ENVIRONMENT_ARGUMENTS, items, items, item_sizes, types, .teams = {-1}};
    value = 21;
    CHECK_EQ(__tgt_target_kernel_nowait(NULL, DEFAULT_DEVICE, -1, 0, key, &arguments, NO_DEPENDENCES), 0);
    CHECK_EQ(value, 42);
}

// These entry points pass no launch environment, which only clang 16's kernels accept.
#if __clang_major__ == 16
void define_increment_kernel(int *argument) {
#pragma omp target map(tofrom : argument[0 : 1])
    ++*argument;
}

CASE(every_launch_call) {
    void *key = find_kernel_in("define_increment_kernel");
    int64_t type = MAP_TO | MAP_FROM | MAP_TARGET_PARAM, device = DEFAULT_DEVICE;
    value = 0;
    __kmpc_push_target_tripcount(device, 1);
    __kmpc_push_target_tripcount_mapper(NULL, device, 1);
    CHECK_EQ(__tgt_target(device, key, ITEM(type)), 0);
    CHECK_EQ(__tgt_target_nowait(device, key, ITEM(type), NO_DEPENDENCES), 0);
    CHECK_EQ(__tgt_target_teams(device, key, ITEM(type), 1, 1), 0);
    CHECK_EQ(__tgt_target_teams_nowait(device, key, ITEM(type), 1, 1, NO_DEPENDENCES), 0);
    CHECK_EQ(__tgt_target_mapper(NULL, device, key, ITEM(type), NULL, NULL), 0);
    CHECK_EQ(__tgt_target_nowait_mapper(NULL, device, key, ITEM(type), NULL, NULL, NO_DEPENDENCES), 0);
    CHECK_EQ(__tgt_target_teams_mapper(NULL, device, key, ITEM(type), NULL, NULL, 1, 1), 0);
    CHECK_EQ(__tgt_target_teams_nowait_mapper(NULL, device, key, ITEM(type), NULL, NULL, 1, 1, NO_DEPENDENCES), 0);
    CHECK_EQ(value, 8);
}
#endif
