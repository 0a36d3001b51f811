// Filters the channels of a signal as independent pipelines; the size is the number of samples in a channel. In an
// iteration each of four channels gets an update, a kernel and an update, all `nowait depend`; then the host waits.
#include "application.h"

enum { CHANNEL_COUNT = 4, TAP_COUNT = 16 };

static int sample_count, input_count;
static long frame_count;
static double *inputs[CHANNEL_COUNT], *outputs[CHANNEL_COUNT];

static void create_state(int size) {
  sample_count = size, input_count = size + TAP_COUNT, frame_count = 0;
  for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
    inputs[channel] = allocate_ones(input_count), outputs[channel] = allocate_ones(sample_count);
    [[maybe_unused]] double *input = inputs[channel], *output = outputs[channel];
    for (int i = 0; i < input_count; i++) input[i] = (i + channel) % 13;
#pragma omp target enter data map(alloc: input[0:input_count], output[0:sample_count])
  }
}

#pragma omp begin declare target
static inline double filter_sample(const double *window) {
  double sum = 0;
  for (int tap = 0; tap < TAP_COUNT; tap++) sum += (tap + 1) * window[tap];
  return sum;
}
#pragma omp end declare target

static void submit_channel(const double *input, double *output) {
#pragma omp target update to(input[0:input_count]) nowait depend(out: input[0])
#pragma omp target teams distribute parallel for nowait depend(in: input[0]) depend(out: output[0])
  for (int i = 0; i < sample_count; i++) output[i] = filter_sample(input + i);
#pragma omp target update from(output[0:sample_count]) nowait depend(inout: output[0])
}

static void run_iterations(long iteration_count) {
  for (long iteration = 0; iteration < iteration_count; iteration++) {
    int changed_index = ++frame_count * 7919 % sample_count;
    for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
      inputs[channel][changed_index] += 1;
      submit_channel(inputs[channel], outputs[channel]);
    }
#pragma omp taskwait
    for (int channel = 0; channel < CHANNEL_COUNT; channel++)
      CHECK_CLOSE(outputs[channel][changed_index], filter_sample(inputs[channel] + changed_index), 0);
  }
}

static void verify_and_destroy_state(void) {
  for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
    double *input = inputs[channel], *output = outputs[channel];
    for (int i = 0; i < sample_count; i++) CHECK_CLOSE(output[i], filter_sample(input + i), 0);
#pragma omp target exit data map(release: input[0:input_count], output[0:sample_count])
    free(input), free(output);
  }
}

DEFINE_APPLICATION(pipeline, 1 << 10, 1 << 15, 1 << 20, 32);
