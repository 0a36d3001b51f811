// The memory that offload costs. Usage: footprint [mapping_bytes | peak_rss]; prints "case bytes".
// It builds without an offload target too, as the same program without the runtime.
#include "bench.h"

// Read here rather than by the parent: the peak that wait4 reports includes the parent's own from before exec.
static double read_status_bytes(const char *field) {
  FILE *status = fopen("/proc/self/status", "r");
  CHECK(status);
  char line[256];
  double kibibytes = 0;
  while (fgets(line, sizeof line, status))
    if (!strncmp(line, field, strlen(field))) kibibytes = atof(line + strlen(field));
  fclose(status);
  return kibibytes * 1024;
}

// Resident bytes for each of a million live mappings, beyond the device copy of its data.
static double measure_mapping_bytes(void) {
  size_t mapping_count = select_size(1000000, 1000);
  double *elements = allocate_ones(4 * mapping_count), before = read_status_bytes("VmRSS:"), last = 0;
  for (size_t i = 0; i < mapping_count; i++) {
#pragma omp target enter data map(to: elements[4 * i:2])
  }
  double added_bytes = read_status_bytes("VmRSS:") - before;
#pragma omp target map(from: last) map(present, alloc: elements[4 * mapping_count - 4:2])
  last = elements[4 * mapping_count - 3];
  CHECK(last == 1);
  return added_bytes / mapping_count - 2 * sizeof *elements;
}

int main(int argc, char **argv) {
  int regions = 0;
#pragma omp target map(tofrom: regions)
  regions++;
  CHECK(regions == 1);
  if (argc == 1 || !strcmp(argv[1], "peak_rss")) printf("peak_rss %.0f\n", read_status_bytes("VmHWM:"));
  if (argc == 1 || !strcmp(argv[1], "mapping_bytes")) printf("mapping_bytes %.1f\n", measure_mapping_bytes());
}
