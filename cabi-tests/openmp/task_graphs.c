// Seeded random graphs of host and target tasks must give the results of their serial order.
#include "random_constructs.h"
#include <unistd.h>

enum { GRAPH_COUNT = 6, TASK_COUNT = 150 };

static void submit_data_task(Model *model, Variable *variable, int device) {
    unsigned *data = variable->data, *device_value = &variable->device_values[device];
    int length = variable->length, kind = get_random(model, 3);
    if (!variable->is_present[device]) {
#pragma omp target enter data map(to : data[0 : length]) depend(inout : data[0]) device(device) nowait
        variable->is_present[device] = 1, *device_value = variable->host_value;
    } else if (kind == 0) {
#pragma omp target update to(data[0 : length]) depend(inout : data[0]) device(device) nowait
        *device_value = variable->host_value;
    } else if (kind == 1) {
#pragma omp target update from(data[0 : length]) depend(inout : data[0]) device(device) nowait
        variable->host_value = *device_value;
    } else {
#pragma omp target exit data map(from : data[0 : length]) depend(inout : data[0]) device(device) nowait
        variable->is_present[device] = 0, variable->host_value = *device_value;
    }
}

#define MAPS map(tofrom : out[0 : out_length]) map(to : in[0 : in_length]) device(device)
#define DEPENDENCES depend(inout : out[0]) depend(in : in[0])
#define PRAGMA(...) PRAGMA_TEXT(__VA_ARGS__)
#define PRAGMA_TEXT(...) _Pragma(#__VA_ARGS__)

static void submit_region(Model *model, Variable *output, Variable *input, int device) {
    unsigned *out = output->data, *in = input->data, salt = get_random(model, 1000);
    int out_length = output->length, in_length = input->length, kind = get_random(model, 8), is_offloaded = 1;
    if (kind == 0) {
        PRAGMA(omp target MAPS DEPENDENCES)
        mix_arrays(out, out_length, in, in_length, salt);
    } else if (kind == 1) {
        PRAGMA(omp target teams distribute parallel for MAPS DEPENDENCES nowait)
        for (int i = 0; i < 8; i++)
            if (i == 5)
                mix_arrays(out, out_length, in, in_length, salt);
    } else {
        is_offloaded = kind > 2;
        PRAGMA(omp target MAPS DEPENDENCES if (is_offloaded) nowait)
        mix_arrays(out, out_length, in, in_length, salt);
    }
    unsigned *value = is_offloaded ? get_region_value(output, device) : &output->host_value;
    *value = mix_values(*value, is_offloaded ? *get_region_value(input, device) : input->host_value, salt);
}

// Additions commute, so the members of the set may run in any order.
static void submit_exclusive_set(Variable *output, int device) {
    unsigned *out = output->data;
    int last = output->length - 1;
    for (unsigned i = 1; i <= 2; i++) {
#pragma omp task depend(mutexinoutset : out[0])
        out[0] += i, out[last] += i;
#pragma omp target map(tofrom : out[0 : last + 1]) depend(mutexinoutset : out[0]) device(device) nowait
        out[0] += 10 * i, out[last] += 10 * i;
        output->host_value += i, *get_region_value(output, device) += 10 * i;
    }
}

static void submit_host_task(Model *model, Variable *output, Variable *input) {
    unsigned *out = output->data, *in = input->data, salt = get_random(model, 1000);
    int out_length = output->length, in_length = input->length, kind = get_random(model, 8);
    if (kind == 0) {
        omp_event_handle_t event = 0;
        PRAGMA(omp task DEPENDENCES detach(event)) {
            mix_arrays(out, out_length, in, in_length, salt);
            omp_fulfill_event(event);
        }
    } else if (kind == 1) {
        omp_depend_t object;
#pragma omp depobj(object) depend(inout : out[0])
#pragma omp task depend(depobj : object) depend(in : in[0])
        mix_arrays(out, out_length, in, in_length, salt);
#pragma omp depobj(object) destroy
    } else if (kind == 7) {
        PRAGMA(omp task DEPENDENCES untied) {
#pragma omp taskyield
            mix_arrays(out, out_length, in, in_length, salt);
        }
    } else if (kind == 2) {
#pragma omp task depend(inout : omp_all_memory)
        mix_arrays(out, out_length, in, in_length, salt);
    } else {
        PRAGMA(omp task DEPENDENCES if (kind > 3)) {
            usleep(salt % 8 ? 0 : 300);
            mix_arrays(out, out_length, in, in_length, salt);
        }
    }
    output->host_value = mix_values(output->host_value, input->host_value, salt);
}

static void submit_random_tasks(Model *model, int count) {
    for (int i = 0; i < count; i++) {
        int index = get_random(model, VARIABLE_COUNT), device = get_random_device(model), kind = get_random(model, 40);
        Variable *output = &model->variables[index];
        Variable *input = &model->variables[(index + 1 + get_random(model, VARIABLE_COUNT - 1)) % VARIABLE_COUNT];
        if (kind < 18) {
            submit_region(model, output, input, device);
        } else if (kind < 30) {
            submit_data_task(model, output, device);
        } else if (kind < 36) {
            submit_host_task(model, output, input);
        } else if (kind == 36) {
            submit_exclusive_set(output, device);
        } else if (kind < 39) {
#pragma omp taskwait depend(in : output->data[0])
            check_host_value(output);
        } else {
#pragma omp taskwait
            check_host_value(input);
        }
    }
}

CASE(graphs_outside_a_team_end_at_taskwait) {
    for (int seed = 0; seed < GRAPH_COUNT; seed++) {
        Model model;
        create_model(&model, seed);
        submit_random_tasks(&model, TASK_COUNT);
#pragma omp taskwait
        check_and_destroy_model(&model);
    }
}

CASE(graphs_end_at_taskgroup) {
    for (int seed = 100; seed < 100 + GRAPH_COUNT; seed++) {
        Model model;
        create_model(&model, seed);
#pragma omp parallel num_threads(1 + seed % 3)
#pragma omp masked
        {
#pragma omp taskgroup
            submit_random_tasks(&model, TASK_COUNT);
            check_and_destroy_model(&model);
        }
    }
}

CASE(graphs_of_each_thread_end_at_a_barrier) {
    for (int seed = 200; seed < 200 + GRAPH_COUNT; seed += 3) {
        Model models[3];
        for (int i = 0; i < 3; i++)
            create_model(&models[i], seed + i);
#pragma omp parallel num_threads(3)
        {
            Model *model = &models[omp_get_thread_num()];
            submit_random_tasks(model, TASK_COUNT / 2);
#pragma omp barrier
            check_host_value(&model->variables[0]);
            submit_random_tasks(model, TASK_COUNT / 2);
        }
        for (int i = 0; i < 3; i++)
            check_and_destroy_model(&models[i]);
    }
}

CASE(graphs_are_children_of_host_tasks) {
#pragma omp parallel num_threads(3)
#pragma omp single
    for (int seed = 300; seed < 300 + GRAPH_COUNT; seed++) {
#pragma omp task
        {
            Model model;
            create_model(&model, seed);
            submit_random_tasks(&model, TASK_COUNT);
#pragma omp taskwait
            check_and_destroy_model(&model);
        }
    }
}
