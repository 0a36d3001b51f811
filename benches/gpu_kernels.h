// The parameters of the kernels in gpu_kernels.c.
#pragma once

enum { PAYLOAD_WORDS = 16 };

// `source`, `destination` and `flag` may be in pinned host memory. A non-null `flag` is set to `sequence` last.
typedef struct {
  long *destination;
  const long *source;
  volatile unsigned *flag;
  unsigned word_count, sequence;
} kernel_parameters;

typedef struct {
  long *destination, words[PAYLOAD_WORDS];
} payload_parameters;
