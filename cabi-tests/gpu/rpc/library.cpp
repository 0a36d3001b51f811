// A library whose device object prints in its constructor and destructor, and which offloads while it is being loaded.
#include "client.h"
#include <omp.h>

#pragma omp begin declare target
volatile int alive;

struct LifetimeLogger {
    LifetimeLogger() {
        alive = 1;
        IN_HOST_BUILD(if (!omp_is_initial_device()) write_text(PUTS, 0, "constructor");)
    }
    ~LifetimeLogger() {
        alive = 0;
        IN_HOST_BUILD(if (client.ports) write_text(PUTS, 0, "destructor");)
    }
} lifetime_logger;
#pragma omp end declare target

__attribute__((constructor)) static void offload_on_load() {
#pragma omp target
    { IN_HOST_BUILD(write_text(PUTS, 0, call_server(MALLOC, 8, 0, 0) ? "kernel" : "no memory");) }
}
