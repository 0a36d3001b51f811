// Host code that reads an old copy, an unfinished download, or bytes that the device never wrote.
#include "variants.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static double send_buffer[N], receive_buffer[4 * N], field[4 * N];

static void fill_on_device(int *a, int count, int value) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < count; i++)
        a[i] = value;
}

CASE(update_from_is_missing) {
    double sum = 0;
#pragma omp target data map(alloc : send_buffer)
    for (int step = 1; step <= 10; step++) {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < N; i++)
            send_buffer[i] = step;
#pragma omp target update from(send_buffer) if (!BUG)
        sum += send_buffer[0]; // expect: stale-host-read send_buffer
    }
    CHECK(sum == 55);
}

CASE(update_from_misses_the_last_element) {
    int n = 1 << 18, *a = allocate_sequence(n), count = BUG ? n - 1 : n;
    long sum = 0;
#pragma omp target data map(a[0 : n])
    {
        fill_on_device(a, n, 1);
#pragma omp target update from(a[0 : count])
#pragma omp parallel for reduction(+ : sum) num_threads(4)
        for (int i = 0; i < n; i += 1024)
            sum += a[i + 1023]; // expect: stale-host-read a[0:n]
    }
    CHECK_EQ(sum, n / 1024);
}

CASE(scalar_on_the_stack_is_not_updated) {
    double residual = 1;
    int iteration_count = 0;
#pragma omp target data map(to : residual)
    while (iteration_count < 20 && residual > 0.1) { // expect: stale-host-read residual
#pragma omp target map(residual)
        residual /= 2;
#pragma omp target update from(residual) if (!BUG)
        iteration_count++;
    }
    CHECK_EQ(iteration_count, 4);
}

CASE(results_are_unmapped_without_a_copy) {
    int *a = allocate_sequence(N), *b = allocate_sequence(N);
#pragma omp target enter data map(to : a[0 : N], b[0 : N])
    fill_on_device(a, N, 7);
#pragma omp target update from(a[0 : N]) if (!BUG)
#pragma omp target exit data map(release : a[0 : N])
#pragma omp target exit data map(release : b[0 : N])
    puts("done");
    fflush(stdout);
    CHECK_EQ(a[N / 2], 7); // expect: stale-host-read a[0:N]
}

CASE(half_is_copied_back) {
    int *a = allocate_sequence(N), count = BUG ? N / 2 : N;
#pragma omp target enter data map(to : a[0 : N])
    fill_on_device(a, N, 7);
#pragma omp target exit data map(from : a[0 : count])
    CHECK_EQ(a[0], 7);
    CHECK_EQ(a[N - 1], 7); // expect: stale-host-read a[0:N]
}

CASE(old_copy_goes_to_a_system_call) {
    int *a = allocate_sequence(N), ends[2], received[N];
    CHECK(pipe(ends) == 0);
#pragma omp target data map(a[0 : N])
    {
        fill_on_device(a, N, 7);
#pragma omp target update from(a[0 : N]) if (!BUG)
        ssize_t size = write(ends[1], a, sizeof received); // expect: stale-host-read a[0:N]
        // The call must work, and must run only once.
        close(ends[1]);
        if (size != sizeof received || read(ends[0], received, size) != size || read(ends[0], received, 1) != 0)
            abort();
    }
}

CASE(old_copy_goes_to_a_new_file) {
    int *a = allocate_sequence(N);
#pragma omp target data map(a[0 : N])
    {
        fill_on_device(a, N, 7);
#pragma omp target update from(a[0 : N]) if (!BUG)
        FILE *file = fopen("/dev/null", "w");
        fprintf(file, "header\n");
        fwrite(a, sizeof *a, 10, file); // expect: stale-host-read a[0:N]
        fclose(file);
    }
}

CASE(periodic_output_lacks_an_update) {
    int *a = allocate_sequence(N);
#pragma omp target data map(a[0 : N])
    for (int step = 1; step <= 3000; step++) {
        fill_on_device(a, N, -step);
        if (step == 2999) {
#pragma omp target update from(a[0 : N]) if (!BUG)
            FILE *file = fopen("/dev/null", "w");
            fprintf(file, "%d\n", a[N / 2]); // expect: stale-host-read a[0:N]
            fclose(file);
        }
    }
}

int step_count;
#pragma omp declare target to(step_count)

CASE(variable_is_not_updated) {
#pragma omp target
    step_count = 3;
    if (!BUG) {
#pragma omp target update from(step_count)
    }
    CHECK_EQ(step_count, 3); // expect: stale-host-read step_count
}

CASE(read_precedes_the_taskwait) {
    double sum = 0;
    int has_bug = BUG;
#pragma omp target data map(alloc : send_buffer)
    for (int step = 1; step <= 20; step++) {
#pragma omp target depend(out : send_buffer) nowait
        for (int i = 0; i < N; i++)
            send_buffer[i] = step;
#pragma omp target update from(send_buffer) depend(inout : send_buffer) nowait
        if (!has_bug) {
#pragma omp taskwait
        }
        sum += ((volatile double *)send_buffer)[0]; // expect: unsynchronized-read send_buffer
#pragma omp taskwait
    }
    CHECK(sum == 210);
}

CASE(first_construct_is_not_waited_for) {
    int result = 0, has_bug = BUG;
#pragma omp target map(from : result) nowait
    result = 1;
    if (!has_bug) {
#pragma omp taskwait
    }
    CHECK_EQ(*(volatile int *)&result, 1); // expect: unsynchronized-read result
#pragma omp taskwait
}

CASE(each_kind_of_wait_orders_a_download) {
    int value = 0, seen = 0;
#pragma omp taskgroup
    {
#pragma omp target map(value) nowait
        value++;
    }
    CHECK_EQ(value, 1);
#pragma omp target map(value) depend(out : value) nowait
    value++;
#pragma omp taskwait depend(in : value)
    CHECK_EQ(value, 2);
#pragma omp target map(value) depend(out : value) nowait
    value++;
#pragma omp task shared(value, seen) depend(in : value)
    seen = value;
#pragma omp taskwait
    CHECK_EQ(seen, 3);
    for (int thread_count = 1; thread_count <= 2; thread_count++) {
#pragma omp parallel num_threads(thread_count)
#pragma omp masked
#pragma omp target map(value) nowait
        value++;
        CHECK_EQ(value, 3 + thread_count);
    }
}

CASE(unwritten_tail_is_copied_back) {
#pragma omp target data map(alloc : send_buffer)
    {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < N - 24; i++)
            send_buffer[i] = i;
        int count = BUG ? N : N - 24;
#pragma omp target update from(send_buffer[0 : count]) // note: uninitialized-copy send_buffer[0:count]
    }
    memcpy(receive_buffer, send_buffer, sizeof send_buffer);
    CHECK(send_buffer[N - 25] == N - 25);
}

CASE(upload_is_missing_once_late_in_the_run) {
    int defect_step = BUG ? 1501 : -1;
    for (int i = 0; i < 4 * N; i++)
        field[i] = receive_buffer[i] = 0;
#pragma omp target enter data map(to : field)
    for (int step = 0; step < 2000; step++) {
#pragma omp target enter data map(alloc : receive_buffer)
#pragma omp target update to(receive_buffer[0 : 2 * N]) if (step != defect_step)
#pragma omp target // or: uninitialized-read receive_buffer
        for (int i = 0; i < 2 * N; i++)
            field[i] += receive_buffer[i];
#pragma omp target exit data map(release : receive_buffer)
    }
#pragma omp target exit data map(from : field) // expect: uninitialized-result field
}

CASE(host_reads_only_the_updated_rows) {
    int n = 1 << 16, *a = allocate_sequence(n);
#pragma omp target data map(a[0 : n])
    for (int step = 1; step < 6; step++) {
        fill_on_device(a, n, step);
#pragma omp target update from(a[100 : 3000])
        for (int i = 100; i < 3100; i++)
            CHECK_EQ(a[i], step);
    }
}

CASE(both_sides_use_a_buffer_as_scratch) {
    int *scratch = calloc(N, sizeof *scratch), sum = 0;
#pragma omp target data map(alloc : scratch[0 : N])
    for (int round = 0; round < 50; round++) {
        fill_on_device(scratch, N, 5);
        for (int i = 0; i < N; i++)
            ((volatile int *)scratch)[i] = 0;
#pragma omp target map(sum)
        sum++;
        CHECK_EQ(scratch[N / 2], 0);
    }
}

CASE(dry_runs_have_no_side_effects) {
    int *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int *a = allocate_sequence(N);
    sigset_t child_signal, pending;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &child_signal, NULL);
    char path[] = "/tmp/offramp-check-XXXXXX";
    int file = mkstemp(path);
#pragma omp target data map(a[0 : N])
    {
        fill_on_device(a, N, 1);
        CHECK_EQ(write(file, "x", 1), 1);
        CHECK_EQ(unlink(path), 0);
        fill_on_device(a, N, 2);
        ++*shared;
    }
    sigpending(&pending);
    CHECK(*shared == 1 && lseek(file, 0, SEEK_END) == 1 && !sigismember(&pending, SIGCHLD));
}

CASE(kernel_writes_shared_memory_once) {
    int *counter = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int *option = malloc(sizeof *option);
    CHECK(omp_target_is_accessible(counter, sizeof *counter, 0));
#pragma omp target is_device_ptr(counter)
    *counter += option != NULL;
    CHECK_EQ(*counter, 1);
}
