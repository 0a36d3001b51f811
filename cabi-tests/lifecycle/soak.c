// Eight threads run mixed work on all devices, with correct results and constant memory usage.
#include "../support/cases.h"
#include "../support/device.h"
#include "../support/footprint.h"
#include "../support/worker_threads.h"

enum { THREAD_COUNT = 8, STEP_COUNT = 1000, MAX_COUNT = 8192, TABLE_COUNT = 100 };

typedef struct {
    int length, *data;
} row;
#pragma omp declare mapper(row r) map(r, r.data[0 : r.length])

static int shared_table[TABLE_COUNT];

// Each kind of work adds 1 to every value.

static void run_plain_region(int *values, int count, int device) {
#pragma omp target map(tofrom : values[0 : count]) map(to : shared_table) device(device)
    for (int i = 0; i < count; i++)
        values[i] += shared_table[i % TABLE_COUNT] - i % TABLE_COUNT;
}

static void run_data_region_with_updates(int *values, int count, int device) {
#pragma omp target enter data map(alloc : values[0 : count]) device(device)
#pragma omp target update to(values[0 : count]) device(device)
    run_plain_region(values, count, device);
#pragma omp target update from(values[0 : count]) device(device)
#pragma omp target exit data map(delete : values[0 : count]) device(device)
}

static void run_mapper_and_firstprivate(int *values, int count, int device) {
    row r = {count, values};
    int amounts[2] = {1, 1};
#pragma omp target map(tofrom : r) firstprivate(amounts) device(device)
    for (int i = 0; i < r.length; i++)
        r.data[i] += amounts[i % 2];
}

static void run_memory_routines(int *values, int count, int device) {
    size_t size = count * sizeof *values;
    int *block = omp_target_alloc(size, device), host = omp_get_initial_device();
    CHECK_EQ(omp_target_memcpy(block, values, size, 0, 0, device, host), 0);
#pragma omp target is_device_ptr(block) device(device)
    for (int i = 0; i < count; i++)
        block[i]++;
    CHECK_EQ(omp_target_memcpy(values, block, size, 0, 0, host, device), 0);
    omp_target_free(block, device);
}

static void run_with_associated_memory(int *values, int count, int device) {
    size_t size = count * sizeof *values;
    int *block = omp_target_alloc(size, device);
    CHECK_EQ(omp_target_associate_ptr(values, block, size, 0, device), 0);
#pragma omp target map(always, tofrom : values[0 : count]) device(device)
    for (int i = 0; i < count; i++)
        values[i]++;
    CHECK_EQ(omp_target_disassociate_ptr(values, device), 0);
    omp_target_free(block, device);
}

static void (*const workloads[])(int *, int, int) = {run_plain_region, run_data_region_with_updates,
                                                     run_mapper_and_firstprivate, run_memory_routines,
                                                     run_with_associated_memory};

static void *do_mixed_work(void *index) {
    int values[MAX_COUNT];
    unsigned seed = (intptr_t)index;
    for (int step = 0; step < STEP_COUNT; step++) {
        int count = MAX_COUNT >> rand_r(&seed) % 14, device = rand_r(&seed) % omp_get_num_devices();
        fill_sequence(values, count, step);
        workloads[rand_r(&seed) % (sizeof workloads / sizeof *workloads)](values, count, device);
        CHECK(is_sequence(values, count, step + 1));
        CHECK(!omp_target_is_present(values, device));
    }
    return NULL;
}

static void run_all_threads(void) { run_on_threads(THREAD_COUNT, do_mixed_work); }

CASE(mixed_work_on_eight_threads) {
    fill_sequence(shared_table, TABLE_COUNT, 1);
    check_constant_footprint(run_all_threads, 1);
    for (int device = 0; device < omp_get_num_devices(); device++)
        CHECK(!omp_target_is_present(shared_table, device));
}
