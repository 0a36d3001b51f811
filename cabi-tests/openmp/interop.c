// Interop objects: lifetime, properties and dependences.
#include "../support/cases.h"
#include "../support/device.h"

#include <unistd.h>

enum { DELAY_MICROSECONDS = 20000 };

CASE(object_lives_from_init_to_destroy) {
    omp_interop_t object = omp_interop_none;
#pragma omp interop init(target : object)
    CHECK(object != omp_interop_none);
#pragma omp interop destroy(object)
    CHECK(object == omp_interop_none);
}

CASE(object_reports_its_device) {
    for (int device = 0; device < omp_get_num_devices(); device++) {
        omp_interop_t object = omp_interop_none;
        int status = omp_irc_other;
#pragma omp interop init(targetsync : object) device(device)
        CHECK_EQ(omp_get_interop_int(object, omp_ipr_device_num, &status), device);
        CHECK_EQ(status, omp_irc_success);
#pragma omp interop destroy(object) device(device)
    }
}

CASE(invalid_queries_return_their_error_codes) {
    omp_interop_t object = omp_interop_none;
    int status = omp_irc_success;
#pragma omp interop init(targetsync : object)
    CHECK(omp_get_interop_ptr(object, omp_ipr_device_num, &status) == NULL);
    CHECK_EQ(status, omp_irc_type_int);
    CHECK(omp_get_interop_str(object, omp_ipr_device_num, &status) == NULL);
    CHECK_EQ(status, omp_irc_type_int);
    CHECK_EQ(omp_get_interop_int(object, (omp_interop_property_t)(omp_ipr_first - 1), &status), 0);
    CHECK_EQ(status, omp_irc_out_of_range);
#pragma omp interop destroy(object)
}

CASE(no_object_has_no_properties) {
    int status = omp_irc_success;
    CHECK_EQ(omp_get_interop_int(omp_interop_none, omp_ipr_device_num, &status), 0);
    CHECK_EQ(status, omp_irc_empty);
}

CASE_IF(gpu_object_has_a_stream_and_names_its_runtime, !IS_CPU_DEVICE) {
    omp_interop_t object = omp_interop_none;
    int status = omp_irc_other;
#pragma omp interop init(targetsync : object)
    CHECK(omp_get_interop_ptr(object, omp_ipr_targetsync, &status) != NULL);
    CHECK_EQ(status, omp_irc_success);
    omp_intptr_t runtime = omp_get_interop_int(object, omp_ipr_fr_id, &status);
    CHECK(runtime == omp_ifr_cuda || runtime == omp_ifr_cuda_driver || runtime == omp_ifr_hip);
    CHECK(omp_get_interop_str(object, omp_ipr_vendor_name, &status) != NULL);
#pragma omp interop destroy(object)
}

static void advance_after_delay(int *stage) {
#pragma omp task depend(out : stage[0])
    {
        usleep(DELAY_MICROSECONDS);
        ++*stage;
    }
}

CASE(use_and_destroy_wait_for_their_dependences) {
    omp_interop_t object = omp_interop_none;
    int stage = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
    {
#pragma omp interop init(targetsync : object)
        advance_after_delay(&stage);
#pragma omp interop use(object) depend(in : stage)
        CHECK_EQ(stage, 1);
        advance_after_delay(&stage);
#pragma omp interop destroy(object) depend(in : stage)
        CHECK_EQ(stage, 2);
    }
}

// clang 16 writes invalid bitcode for this directive.
#if __clang_major__ > 16
CASE(init_waits_for_its_dependences) {
    omp_interop_t object = omp_interop_none;
    int stage = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
    {
        advance_after_delay(&stage);
#pragma omp interop init(targetsync : object) depend(in : stage)
        CHECK_EQ(stage, 1);
#pragma omp interop destroy(object)
    }
}
#endif

CASE(use_waits_for_a_deferred_region) {
    omp_interop_t object = omp_interop_none;
    int x = 1;
#pragma omp interop init(targetsync : object)
#pragma omp target map(tofrom : x) depend(out : x) nowait
    x++;
#pragma omp interop use(object) depend(in : x)
    CHECK_EQ(x, 2);
#pragma omp interop destroy(object)
#pragma omp taskwait
}

#if __clang_major__ >= 22
int ompx_interop_add_completion_callback(omp_interop_t, void (*)(omp_interop_t, void *), void *);

static void count_call(omp_interop_t object, void *calls) { ++*(int *)calls; }

CASE(completion_callback_runs_once) {
    omp_interop_t object = omp_interop_none;
    int calls = 0;
#pragma omp interop init(targetsync : object)
    CHECK_EQ(ompx_interop_add_completion_callback(object, count_call, &calls), 0);
#pragma omp interop use(object)
#pragma omp interop destroy(object)
    CHECK_EQ(calls, 1);
}
#endif
