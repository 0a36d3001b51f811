// The kernels of the raw driver benchmarks. Each runs as one block. Compiled for the host, this file gives the
// simulated driver its versions of them, which have one thread and take their parameters by address.
#include "gpu_kernels.h"

#ifdef __NVPTX__
#define KERNEL(name, type) __attribute__((nvptx_kernel)) void name(type parameters)
#define KERNEL_WITHOUT_PARAMETERS(name) __attribute__((nvptx_kernel)) void name(void)
#define THREAD_INDEX __nvvm_read_ptx_sreg_tid_x()
#define THREAD_COUNT __nvvm_read_ptx_sreg_ntid_x()
#define PUBLISH_BLOCK_WRITES() (__nvvm_membar_sys(), __syncthreads())
#else
#define KERNEL(name, type)                                                                                            \
  static void name##_body(type parameters);                                                                           \
  void name(const type *parameters) { name##_body(*parameters); }                                                     \
  static void name##_body(type parameters)
#define KERNEL_WITHOUT_PARAMETERS(name) void name(void)
#define THREAD_INDEX 0
#define THREAD_COUNT 1
#define PUBLISH_BLOCK_WRITES() __sync_synchronize()
#endif

KERNEL_WITHOUT_PARAMETERS(run_empty) {}

KERNEL(increment_word, kernel_parameters) {
  if (THREAD_INDEX == 0) *parameters.destination += 1;
}

KERNEL(set_flag, kernel_parameters) { *parameters.flag = parameters.sequence; }

KERNEL(store_payload, payload_parameters) {
  // Unrolled, since a variable index would copy the parameters to local memory.
#pragma unroll
  for (int i = 0; i < PAYLOAD_WORDS; i++)
    if (THREAD_INDEX == 0) parameters.destination[i] = parameters.words[i];
}

KERNEL(copy_words, kernel_parameters) {
#if defined(__NVPTX__) && SM_VERSION >= 90
  // A programmatic dependent launch may start before the previous kernel has ended.
  __asm__ volatile("griddepcontrol.wait;" ::: "memory");
#endif
  for (unsigned i = THREAD_INDEX; i < parameters.word_count; i += THREAD_COUNT)
    parameters.destination[i] = parameters.source[i];
  if (!parameters.flag) return;
  PUBLISH_BLOCK_WRITES();
  if (THREAD_INDEX == 0) *parameters.flag = parameters.sequence;
}
