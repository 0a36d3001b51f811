// Real GPU code for the tests that call a simulated driver directly. It is never run as a program.
#include <stdlib.h>

extern "C" {
#pragma omp begin declare target
volatile int constructions;
static volatile int unexported;

struct Counted {
    Counted() { constructions = constructions + 1; }
    ~Counted() { constructions = constructions - 1; }
} counted;

// Its address is taken, which keeps it in the image.
long device_function(long value) { return value + unexported++; }
long (*volatile function_pointer)(long) = device_function;
#pragma omp end declare target

void store_value(long *to, long value) {
#pragma omp target is_device_ptr(to)
    *to = value;
}

void call_indirectly(long *to) {
#pragma omp target is_device_ptr(to)
    *to = function_pointer(*to);
}

void wait_for_peer(volatile long *own_flag, volatile long *other) {
#pragma omp target is_device_ptr(own_flag, other)
    for (*own_flag = 1; !*other;) {
    }
}

void raise_trap() {
#pragma omp target
    __builtin_trap();
}

void allocate_block(void **to) {
#pragma omp target is_device_ptr(to)
    *to = malloc(8);
}

void reduce_sum(long &sum) {
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < 100; i++)
        sum += i;
}
}

int main() {}
