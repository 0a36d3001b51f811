// Worker threads for kernels. A host build must not fork teams from the waiting thread, which may be executing a libomp
// task, and a thread that faults cannot be resumed.
#include "sim.h"
#include <string.h>

typedef struct Worker {
    void (*job)(void *);
    void *argument;
    pthread_cond_t job_available;
    struct Worker *next_idle;
} Worker;

// Idle workers are reused in LIFO order, since libomp keeps a thread team for each worker.
static Worker *idle_workers;

static void *run_worker_loop(void *argument) {
    Worker *self = argument;
    sim_lock();
    for (;;) {
        while (!self->job)
            pthread_cond_wait(&self->job_available, &sim_mutex);
        self->job(self->argument);
        self->job = NULL;
        self->next_idle = idle_workers;
        idle_workers = self;
    }
    return NULL;
}

// The job runs with the lock held.
void worker_start_job(void (*job)(void *), void *argument) {
    Worker *worker = idle_workers;
    if (worker) {
        idle_workers = worker->next_idle;
    } else {
        worker = allocate_zeroed(sizeof *worker);
        pthread_cond_init(&worker->job_available, NULL);
        pthread_t thread;
        int error = pthread_create(&thread, NULL, run_worker_loop, worker);
        if (error)
            report_misuse("cannot start a thread for a kernel: %s", strerror(error));
        pthread_detach(thread);
    }
    worker->job = job;
    worker->argument = argument;
    pthread_cond_signal(&worker->job_available);
}
