// POSIX threads for cases that call the runtime concurrently. Requires cases.h.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdint.h>

// Runs one target region that allocates, copies, launches and frees. Returns whether its result is correct.
static inline int run_test_region(void) {
    int a[64] = {[63] = 1};
#pragma omp target map(tofrom : a)
    a[0] = a[63] + 1;
    return a[0] == 2;
}

// Runs `work` on `count` concurrent threads, passing each its index.
static inline void run_on_threads(int count, void *(*work)(void *index)) {
    pthread_t threads[count];
    for (intptr_t i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, work, (void *)i))
            abort();
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

// A thread that repeats a step until it is stopped.
struct background_thread {
    int (*step)(void);
    pthread_t thread;
    int has_completed_step, stop_requested;
};

static inline void *repeat_step(void *argument) {
    struct background_thread *background = argument;
    while (!__atomic_load_n(&background->stop_requested, __ATOMIC_SEQ_CST)) {
        if (!CHECK(background->step()))
            abort();
        __atomic_store_n(&background->has_completed_step, 1, __ATOMIC_SEQ_CST);
    }
    return NULL;
}

// Returns after the first step has completed.
static inline struct background_thread *start_background_thread(int (*step)(void)) {
    struct background_thread *background = calloc(1, sizeof *background);
    background->step = step;
    if (pthread_create(&background->thread, NULL, repeat_step, background))
        abort();
    while (!__atomic_load_n(&background->has_completed_step, __ATOMIC_SEQ_CST))
        sched_yield();
    return background;
}

static inline void stop_background_thread(struct background_thread *background) {
    __atomic_store_n(&background->stop_requested, 1, __ATOMIC_SEQ_CST);
    pthread_join(background->thread, NULL);
    free(background);
}
