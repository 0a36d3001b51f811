// Correct programs that resemble a bug, or that stress one of the checker's mechanisms.
#include "variants.h"
#include <csetjmp>
#include <csignal>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

CASE(host_buffer_is_reused_after_its_last_kernel) {
    int *a = allocate_sequence(N), sum = 0;
#pragma omp target enter data map(to : a[0 : N])
#pragma omp target map(sum)
    sum = a[7];
    memset(a, 0, N * sizeof *a);
#pragma omp target exit data map(release : a[0 : N])
    free(a);
    CHECK_EQ(sum, 7);
}

CASE(results_are_scaled_on_the_host_and_recomputed) {
    double total = 0, *a = new double[100 * N]();
#pragma omp target data map(alloc : total, a[0 : 100 * N])
    for (int iteration = 0; iteration < 300; iteration++) {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < 100 * N; i++)
            a[i] = i;
#pragma omp target map(total)
        total = a[10] + a[100 * N - 1];
#pragma omp target update from(total, a[0 : 100 * N])
        total /= 2, a[10] = a[100 * N - 1] = -iteration;
    }
    CHECK(total == (100 * N + 9) / 2.0);
}

CASE(terminated_string_is_followed_by_changed_bytes) {
    char text[256] = "short";
    size_t length = 0;
#pragma omp target data map(to : text)
    {
        strcpy(text + 8, "changed");
#pragma omp target map(from : length)
        length = strlen(text);
    }
    CHECK_EQ(length, 5);
}

CASE(partly_filled_scratch_is_used_in_part) {
    float *scratch = new float[N], best = 0;
    int used = 37 + BUG;
#pragma omp target data map(alloc : scratch[0 : N])
    {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < used; i++)
            scratch[i] = i;
#pragma omp target teams distribute parallel for reduction(max : best)
        for (int i = 0; i < used; i++)
            best = scratch[i] > best ? scratch[i] : best;
#pragma omp target update from(scratch[0 : used])
    }
    CHECK(best == 36);
}

CASE(only_some_members_are_mapped) {
    struct { int first; double unmapped[20]; char *name; int last; } s = {1, {}, strdup("s"), 0};
#pragma omp target data map(to : s.first) map(from : s.last)
    {
        s.unmapped[3] = 1;
#pragma omp target map(s.first, s.last)
        s.last = s.first + 1;
    }
    CHECK_EQ(s.last, 2);
}

CASE(pointer_is_dereferenced_conditionally) {
    int *optional = allocate_sequence(N), condition = BUG, result = 0;
#pragma omp target teams distribute parallel for reduction(+ : result)
    for (int i = 0; i < N; i++)
        result += condition && optional ? optional[i] : 1;
    CHECK_EQ(result, N);
}

CASE(host_pointer_is_rebased_onto_the_device_copy) {
    struct { int *origin, *cursor; } view = {allocate_sequence(N), nullptr};
    int *data = view.origin, result = 0;
    view.cursor = data + 5;
#pragma omp target map(to : view, data[0 : N]) map(from : result)
    result = data[view.cursor - view.origin];
    CHECK_EQ(result, 5);
}

CASE(device_pointers_are_linked_by_a_kernel) {
    int *rows[64], *cells = allocate_sequence(64), sum = 0;
#pragma omp target data map(alloc : rows) map(cells[0 : 64])
    {
#pragma omp target
        for (int i = 0; i < 64; i++)
            rows[i] = cells + i;
        memset(cells, 0, 64 * sizeof *cells);
#pragma omp target
        for (int i = 0; i < 64; i++)
            *rows[i] = 2;
#pragma omp target map(sum)
        sum = cells[9];
    }
    CHECK_EQ(sum + cells[63], 4);
}

CASE(routines_move_mapped_data) {
    int *a = allocate_sequence(N), *staged = allocate_sequence(N), device = omp_get_default_device(),
        host = omp_get_initial_device();
#pragma omp target data map(from : a[0 : N])
    {
        a[3] = -1;
        omp_target_memcpy(omp_get_mapped_ptr(a, device), staged, N * sizeof *a, 0, 0, device, host);
#pragma omp target
        a[0] = a[3];
    }
    CHECK_EQ(a[0], 3);
}

CASE(device_only_memory_has_no_host_pages) {
    auto *a = (int *)mmap(nullptr, 1 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int result = 0;
#pragma omp target data map(alloc : a[0 : N])
    {
#pragma omp target
        a[1] = 8;
#pragma omp target map(from : result)
        result = a[1];
    }
    CHECK_EQ(result, 8);
}

static sigjmp_buf recovery;

CASE(program_handles_its_own_faults_and_children) {
    auto *protected_page = (volatile int *)mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int *a = allocate_sequence(N), status = 0;
    signal(SIGSEGV, [](int) { siglongjmp(recovery, 1); });
#pragma omp target data map(to : a[0 : N])
    for (int iteration = 0; iteration < 2; iteration++) {
        a[500] = -iteration - 1;
#pragma omp target map(from : status)
        status = a[1] + (protected_page == nullptr);
        if (!sigsetjmp(recovery, 1))
            CHECK(*protected_page && false);
        if (fork() == 0)
            free(a), exit(3);
        CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 3);
    }
}
