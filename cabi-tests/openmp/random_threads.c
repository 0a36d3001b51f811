// Threads run seeded random blocking constructs on shared variables, which they hand over through mutexes that the
// runtime cannot see. The results must be those of the order in which they took the mutexes.
#include "random_constructs.h"
#include <pthread.h>

enum { THREAD_COUNT = 4, CONSTRUCT_COUNT = 600 };

static Model shared_model;
static pthread_mutex_t mutexes[VARIABLE_COUNT];

static void run_data_construct(Model *random, Variable *variable, int device) {
    unsigned *data = variable->data, *device_value = &variable->device_values[device];
    int length = variable->length, kind = get_random(random, 6);
    if (!variable->is_present[device]) {
#pragma omp target enter data map(to : data[0 : length]) device(device)
        variable->is_present[device] = 1, *device_value = variable->host_value;
    } else if (kind < 3) {
#pragma omp target update to(data[0 : length]) device(device)
        *device_value = variable->host_value;
    } else if (kind == 3) {
#pragma omp target update from(data[0 : length]) device(device)
        variable->host_value = *device_value;
    } else if (kind == 4) {
#pragma omp target exit data map(from : data[0 : length]) device(device)
        variable->is_present[device] = 0, variable->host_value = *device_value;
    } else {
#pragma omp target exit data map(delete : data[0 : length]) device(device)
        variable->is_present[device] = 0;
    }
}

static void run_construct(Model *random, Variable *output, Variable *input) {
    unsigned *out = output->data, *in = input->data, salt = get_random(random, 1000);
    int out_length = output->length, in_length = input->length;
    int device = get_random_device(random), kind = get_random(random, 10);
    if (kind < 3) {
        run_data_construct(random, output, device);
    } else if (kind == 3) {
        mix_arrays(out, out_length, in, in_length, salt);
        output->host_value = mix_values(output->host_value, input->host_value, salt);
    } else {
        if (kind == 4) {
#pragma omp target map(tofrom : out[0 : out_length]) map(to : in[0 : in_length]) device(device) nowait
            mix_arrays(out, out_length, in, in_length, salt);
#pragma omp taskwait
        } else {
#pragma omp target map(tofrom : out[0 : out_length]) map(to : in[0 : in_length]) device(device)
            mix_arrays(out, out_length, in, in_length, salt);
        }
        unsigned *value = get_region_value(output, device);
        *value = mix_values(*value, *get_region_value(input, device), salt);
    }
    check_host_value(output);
}

static void *run_thread(void *seed) {
    Model random = {.random_state = (unsigned long)seed};
    for (int i = 0; i < CONSTRUCT_COUNT; i++) {
        int low = get_random(&random, VARIABLE_COUNT - 1), high = low + 1 + get_random(&random, VARIABLE_COUNT - 1 - low);
        int output = get_random(&random, 2) ? low : high;
        pthread_mutex_lock(&mutexes[low]), pthread_mutex_lock(&mutexes[high]);
        run_construct(&random, &shared_model.variables[output], &shared_model.variables[low + high - output]);
        pthread_mutex_unlock(&mutexes[high]), pthread_mutex_unlock(&mutexes[low]);
    }
    return NULL;
}

CASE(threads_observe_constructs_in_lock_order) {
    pthread_t threads[THREAD_COUNT];
    create_model(&shared_model, 0);
    for (int i = 0; i < VARIABLE_COUNT; i++)
        pthread_mutex_init(&mutexes[i], NULL);
    for (long i = 0; i < THREAD_COUNT; i++)
        pthread_create(&threads[i], NULL, run_thread, (void *)(i + 1));
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
    check_and_destroy_model(&shared_model);
}
