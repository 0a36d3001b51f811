// Seeded random constructs on a few variables, and a model that applies them in program order.
#pragma once

#include "../support/cases.h"
#include <omp.h>

enum { VARIABLE_COUNT = 6, MAX_DEVICES = 2 };

// Only the first and last elements are used. The lengths cover each way of copying.
static const int VARIABLE_LENGTHS[VARIABLE_COUNT] = {2, 3, 100, 5000, 2, 150000};

typedef struct {
    unsigned *data;
    int length;
    // The model: the value that each copy must have once all constructs so far are complete.
    unsigned host_value, device_values[MAX_DEVICES];
    int is_present[MAX_DEVICES];
} Variable;

typedef struct {
    Variable variables[VARIABLE_COUNT];
    unsigned long random_state;
} Model;

static inline unsigned get_random(Model *model, unsigned limit) {
    model->random_state = model->random_state * 6364136223846793005 + 1442695040888963407;
    return (model->random_state >> 33) % limit;
}

static inline int get_random_device(Model *model) {
    return omp_get_num_devices() > 1 && get_random(model, 8) == 0;
}

#pragma omp begin declare target
static inline unsigned mix_values(unsigned output, unsigned input, unsigned salt) { return output * 31 + input + salt; }

// A torn or stale copy of either end changes the result.
static inline void mix_arrays(unsigned *output, int output_length, const unsigned *input, int input_length,
                              unsigned salt) {
    output[0] = mix_values(output[0], input[input_length - 1], salt);
    output[output_length - 1] = mix_values(output[output_length - 1], input[0], salt);
}
#pragma omp end declare target

// The copy that a region on `device` uses, given that it maps the variable.
static inline unsigned *get_region_value(Variable *variable, int device) {
    return variable->is_present[device] ? &variable->device_values[device] : &variable->host_value;
}

static inline void check_host_value(const Variable *variable) {
    CHECK_EQ(variable->data[0], variable->host_value);
    CHECK_EQ(variable->data[variable->length - 1], variable->host_value);
}

static inline void create_model(Model *model, unsigned long seed) {
    *model = (Model){.random_state = seed};
    for (int i = 0; i < VARIABLE_COUNT; i++)
        model->variables[i] = (Variable){calloc(VARIABLE_LENGTHS[i], sizeof(unsigned)), VARIABLE_LENGTHS[i]};
}

// Checks every copy. No construct may be unfinished.
static inline void check_and_destroy_model(Model *model) {
    for (Variable *variable = model->variables; variable < model->variables + VARIABLE_COUNT; variable++) {
        check_host_value(variable);
        for (int device = 0; device < MAX_DEVICES && device < omp_get_num_devices(); device++) {
            CHECK_EQ(omp_target_is_present(variable->data, device), variable->is_present[device]);
            unsigned *data = variable->data;
            variable->host_value = *get_region_value(variable, device);
#pragma omp target exit data map(from : data[0 : variable->length]) device(device)
            check_host_value(variable);
        }
        free(variable->data);
    }
}
