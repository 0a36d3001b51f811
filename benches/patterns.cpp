// The ways in which ported codes use offload. One operation is one time step or one call of the pattern.
#include "bench.h"
#include <omp.h>
#include <thread>
#include <vector>

namespace {

// A solver's state behind a pointer, with the members that each kernel needs named again at every launch.
struct Fluid {
  int cells;
  double dt, *density, *momentum, *energy, *pressure;
};

void compute_pressure(Fluid *f) {
#pragma omp target map(to: f->cells, f->density[0:f->cells], f->energy[0:f->cells]) map(from: f->pressure[0:f->cells])
  for (int i = 0; i < f->cells; i++) f->pressure[i] = f->density[i] * f->energy[i];
}

void update_momentum(Fluid *f) {
#pragma omp target map(to: f->cells, f->dt, f->pressure[0:f->cells]) map(tofrom: f->momentum[0:f->cells])
  for (int i = 0; i < f->cells; i++) f->momentum[i] += f->dt * f->pressure[i];
}

double time_state_struct(long iterations) {
  constexpr int cells = 128;
  std::vector<double> density(cells, 1), momentum(cells), energy(cells, 2), pressure(cells);
  Fluid f = {cells, 0.5, density.data(), momentum.data(), energy.data(), pressure.data()};
  double seconds;
#pragma omp target data map(to: f, f.density[0:cells], f.energy[0:cells], f.pressure[0:cells])                       \
    map(tofrom: f.momentum[0:cells])
  seconds = TIME_LOOP(iterations, compute_pressure(&f), update_momentum(&f));
  CHECK(momentum.back() == iterations);
  return seconds;
}

// An array that lives on the device for as long as its owner, with kernels in member functions.
class Field {
public:
  Field(int size, double value) : size(size), values(new double[size]) {
    for (int i = 0; i < size; i++) values[i] = value;
#pragma omp target enter data map(to: this[0:1], values[0:size])
  }
  Field(const Field &) = delete;
  ~Field() {
#pragma omp target exit data map(release: values[0:size], this[0:1])
    delete[] values;
  }

  void add_field(const Field &other) {
    const double *addend = other.values;
#pragma omp target
    for (int i = 0; i < size; i++) values[i] += addend[i];
  }

  double get_last() const {
    double value;
#pragma omp target map(from: value)
    value = values[size - 1];
    return value;
  }

private:
  int size;
  double *values;
};

double time_class_temporaries(long iterations) {
  Field total(256, 0);
  double seconds = TIME_LOOP(iterations, Field increment(256, 1); total.add_field(increment));
  CHECK(total.get_last() == iterations);
  return seconds;
}

// The loop abstraction of portability layers.
template <class Body> void for_each(int count, Body body) {
#pragma omp target
  for (int i = 0; i < count; i++) body(i);
}

double time_lambdas(long iterations) {
  constexpr int count = 128;
  double *x = allocate_ones(count), *y = allocate_ones(count), *z = allocate_ones(count), half = 0.5, seconds;
#pragma omp target data map(to: x[0:count], y[0:count]) map(tofrom: z[0:count])
  seconds = TIME_LOOP(iterations, {
    for_each(count, [=](int i) { y[i] = 2 * x[i]; });
    for_each(count, [=](int i) { z[i] += half * y[i] * x[i]; });
  });
  CHECK(z[count - 1] == iterations + 1);
  free(x), free(y), free(z);
  return seconds;
}

// An adaptive mesh: each step launches once for each block, then replaces one block in sixteen.
double time_ragged_blocks(long iterations) {
  std::vector<std::vector<double>> blocks(select_size(4000, 40));
  auto map_block = [](std::vector<double> &block) {
    [[maybe_unused]] double *cells = block.data();
#pragma omp target enter data map(to: cells[0:block.size()])
  };
  auto unmap_block = [](std::vector<double> &block) {
    [[maybe_unused]] double *cells = block.data();
#pragma omp target exit data map(from: cells[0:block.size()])
  };
  for (size_t b = 0; b < blocks.size(); b++) blocks[b].resize(4 + b * 37 % 61), map_block(blocks[b]);
  double seconds = TIME_LOOP(iterations, {
    for (size_t b = 0; b < blocks.size(); b++) {
      double *cells = blocks[b].data(), *next = blocks[(b + 1) % blocks.size()].data();
      size_t size = blocks[b].size();
      _Pragma("omp target") for (size_t i = 1; i < size; i++) cells[i] += 1 + next[0];
    }
    for (size_t b = iteration % 16; b < blocks.size(); b += 16)
      unmap_block(blocks[b]), blocks[b].resize(4 + (b + iteration) * 37 % 61), map_block(blocks[b]);
  });
  for (auto &block : blocks) unmap_block(block), CHECK(block[1] == iterations);
  return seconds;
}

struct Patch {
  int size;
  double *cells;
};
#pragma omp declare mapper(Patch p) map(p, p.cells[0:p.size])

struct Level {
  int count;
  Patch *patches;
};
#pragma omp declare mapper(Level l) map(l, l.patches[0:l.count])

double time_nested_mappers(long iterations) {
  constexpr int depth = 8, width = 24, size = 16;
  // Static, since LLVM's runtime leaves parts of a nested mapping in its table, and freed addresses get reused.
  static double cells[depth][width][size + 1];
  static Patch patches[depth][width + 1];
  static Level levels[depth];
  for (int l = 0; l < depth; l++) {
    levels[l] = {width, patches[l]};
    for (int p = 0; p < width; p++) patches[l][p] = {size, cells[l][p]};
  }
  double before = cells[depth - 1][width - 1][0];
  double seconds = TIME_LOOP(iterations, {
    _Pragma("omp target map(tofrom: levels[0:depth])")
    for (int l = 0; l < depth; l++)
      for (int p = 0; p < levels[l].count; p++) levels[l].patches[p].cells[0] += 1;
  });
  CHECK(cells[depth - 1][width - 1][0] == before + iterations);
  return seconds;
}

// A periodic boundary exchanged through the host, as a message-passing code does. The faces move by
// omp_target_memcpy_rect, since LLVM's runtime moves the wrong elements for a 3-D section in `target update`.
double time_halos_3d(long iterations) {
  constexpr size_t side = 34, inner = side - 2, count = side * side * side;
  int device = omp_get_default_device(), host = omp_get_initial_device();
  double *grid = allocate_ones(count), seconds;
  std::vector<double> message(inner * inner);
  auto exchange_face = [&](int axis, size_t from, size_t to) {
    void *device_block = omp_get_mapped_ptr(grid, device);
    size_t whole[] = {side, side, side}, face[] = {inner, inner, inner}, corner[] = {1, 1, 1}, origin[] = {0, 0, 0};
    face[axis] = 1, corner[axis] = from;
    omp_target_memcpy_rect(message.data(), device_block, sizeof(double), 3, face, origin, corner, face, whole, host,
                           device);
    corner[axis] = to;
    omp_target_memcpy_rect(device_block, message.data(), sizeof(double), 3, face, corner, origin, whole, face, device,
                           host);
  };
#pragma omp target data map(tofrom: grid[0:count])
  seconds = TIME_LOOP(iterations, {
    _Pragma("omp target") for (size_t i = 1; i <= inner; i++) grid[(i * side + i) * side + i] += 1;
    for (int axis = 0; axis < 3; axis++) exchange_face(axis, 1, side - 1), exchange_face(axis, inner, 0);
  });
  CHECK(grid[(side + 1) * side + side - 1] == iterations + 1 && grid[inner * side + inner] == iterations + 1);
  free(grid);
  return seconds;
}

// Threads serve requests from one mapped table, each mapping its own small input and output.
double time_shared_table(long iterations) {
  constexpr int entries = 4096, batch = 16, threads = 4;
  double *table = allocate_ones(entries), seconds;
  auto serve_requests = [=] {
    int keys[batch];
    for (long request = 0; request < iterations; request++) {
      double sum = 0;
      for (int k = 0; k < batch; k++) keys[k] = (request * 31 + k * 257) % entries;
#pragma omp target map(to: table[0:entries], keys) map(tofrom: sum)
      for (int k = 0; k < batch; k++) sum += table[keys[k]];
      CHECK(sum == batch);
    }
  };
#pragma omp target data map(to: table[0:entries])
  seconds = TIME_LOOP(1, {
    std::vector<std::thread> servers;
    for (int i = 0; i < threads; i++) servers.emplace_back(serve_requests);
    for (auto &server : servers) server.join();
  });
  free(table);
  return seconds / threads;
}

// A library routine that knows nothing of its caller's data regions, and so maps its arguments at every call.
void compute_triad(double *a, const double *b, const double *c, size_t count) {
#pragma omp target map(from: a[0:count]) map(to: b[0:count], c[0:count])
  for (size_t i = 0; i < count; i++) a[i] = b[i] + 2 * c[i];
}

double time_mapped_per_call(long iterations, size_t bytes) {
  size_t count = bytes / sizeof(double);
  std::vector<double> a(count), b(count, 1), c(count, 2);
  double seconds = TIME_LOOP(iterations, compute_triad(a.data(), b.data(), c.data(), count));
  CHECK(a.front() == 5 && a.back() == 5);
  return seconds;
}
double time_mapped_per_call_256k(long iterations) { return time_mapped_per_call(iterations, 256 << 10); }
double time_mapped_per_call_32m(long iterations) {
  return time_mapped_per_call(iterations, select_size(32 << 20, 1 << 20));
}

const bench_case cases[] = {CASE(state_struct), CASE(class_temporaries), CASE(lambdas), CASE(ragged_blocks),
                            CASE(nested_mappers), CASE(halos_3d), CASE(shared_table), CASE(mapped_per_call_256k),
                            CASE(mapped_per_call_32m)};

} // namespace

int main(int argc, char **argv) {
  REQUIRE_DEVICE();
  return RUN_CASES(cases, argc, argv);
}
