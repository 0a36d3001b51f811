// Constructs and routines that generate OMPT events.
#include "cases.h"
#include <omp.h>

static int a[100] = {1}, b[200] = {2};

CASE(one_item_at_a_time) {
#pragma omp target map(tofrom : a)
    a[0] += 10;
#pragma omp target enter data map(to : b) device(1)
#pragma omp target teams num_teams(3) device(1)
    b[1] = 5;
#pragma omp target update from(b[0 : 50]) device(1)
#pragma omp target update to(b[1 : 20]) device(1)
#pragma omp target exit data map(from : b) device(1)
}

CASE(routines) {
    int host = omp_get_initial_device();
    void *first = omp_target_alloc(sizeof a, 0);
    omp_target_memcpy(first, a, sizeof a, 0, 0, 0, host);
    omp_target_memcpy(b, first, sizeof a, 0, 0, host, 0);
    omp_target_associate_ptr(a, first, sizeof a, 0, 0);
    omp_target_disassociate_ptr(a, 0);
    omp_target_free(first, 0);
}

CASE(between_devices) {
    omp_target_memcpy(omp_target_alloc(sizeof a, 1), omp_target_alloc(sizeof a, 0), sizeof a, 0, 0, 1, 0);
}

CASE(several_items) {
#pragma omp target map(tofrom : a, b)
    a[0] = b[0]++;
    int c[30] = {3}, d[40];
#pragma omp target map(from : d) map(tofrom : b) map(to : c) map(tofrom : a)
    d[0] = a[0] = b[0] + c[0];
#pragma omp target data map(to : b, a)
    {
#pragma omp target update from(a) to(b)
    }
}

CASE(copy_of_an_attached_pointer) {
    struct {
        int *pointer;
    } container = {a};
#pragma omp target data map(to : container, container.pointer[0 : 100])
    {
#pragma omp target update to(container)
#pragma omp target map(always, tofrom : container)
        container.pointer[0]++;
    }
}

CASE(deferred) {
#pragma omp target map(tofrom : a) nowait
    a[0]++;
#pragma omp taskwait
    CHECK_EQ(a[0], 2);
}
