// Errors that hardware would accept, or fail on without a diagnostic. Each case prints the expected misuse report, and
// then commits the error.
#include "driver.h"

#define MISUSE_IF(condition, name, message, ...)                                                                       \
    CASE_IF(name, condition) {                                                                                         \
        puts(message), fflush(stdout);                                                                                 \
        __VA_ARGS__;                                                                                                   \
        synchronize_stream(stream);                                                                                    \
    }
#define MISUSE(...) MISUSE_IF(1, __VA_ARGS__)

static long host[8], *block;
static Function function;

static void initialize_with_block(void) { initialize_device(), block = allocate_device_words(2); }

static void prepare_with_block(void) { prepare_launch(), block = allocate_device_words(2); }

static BY_VENDOR(CUgraph, hipGraph_t) graph;
static BY_VENDOR(CUgraphExec, hipGraphExec_t) executable;

#define launch_graph() BY_VENDOR(cuGraphLaunch, hipGraphLaunch)(executable, stream)
#define destroy_executable() BY_VENDOR(cuGraphExecDestroy, hipGraphExecDestroy)(executable)

static void prepare_graph(void) {
    prepare_with_block();
    void *arguments[] = {&host[0], &block, &host[1]}, *node;
#ifdef HIP
    hipKernelNodeParams kernel = {{1, 1, 1}, NULL, KERNEL(store_value), {1, 1, 1}, arguments};
#else
    CUDA_KERNEL_NODE_PARAMS kernel = {KERNEL(store_value), 1, 1, 1, 1, 1, 1, 0, arguments};
#endif
    REQUIRE_SUCCESS(BY_VENDOR(cuGraphCreate, hipGraphCreate)(&graph, 0));
    REQUIRE_SUCCESS(BY_VENDOR(cuGraphAddKernelNode, hipGraphAddKernelNode)((void *)&node, graph, NULL, 0, &kernel));
    REQUIRE_SUCCESS(BY_VENDOR(cuGraphInstantiate, hipGraphInstantiateWithFlags)(&executable, graph, 0));
}

MISUSE(launch_of_a_destroyed_graph, "not a live executable graph", prepare_graph(), destroy_executable(), launch_graph())
MISUSE(graph_of_an_unloaded_module, "after its module was unloaded", prepare_graph(), unload_module(module),
       launch_graph())
MISUSE_IF(IS_HIP, running_graph_destroyed, "before its launch has run", prepare_graph(), launch_graph(),
          destroy_executable())
MISUSE(copy_past_the_end, "run past the end", initialize_with_block(), enqueue_upload(block + 1, host, 9))
MISUSE(rows_past_the_end, "run past the end", initialize_device(),
       enqueue_row_upload(allocate_device_words(7), 24, host, 16, 3))
MISUSE(copy_after_free, "in no live allocation", initialize_with_block(), free_device(block),
       enqueue_upload(block, host, 8))
MISUSE(copy_to_the_host_as_device, "in no live allocation", initialize_device(), enqueue_upload(host, host + 1, 8))
MISUSE(copy_from_the_device_as_host, "used as host memory", initialize_with_block(),
       enqueue_upload(block, block + 1, 8))
MISUSE(copy_on_another_device, "the stream belongs to device 0", initialize_device(), select_device(1),
       enqueue_upload(allocate_device_words(1), host, 8))
MISUSE(overlapping_copy, "overlap", initialize_with_block(),
       BY_VENDOR(cuMemcpyDtoDAsync, hipMemcpyDtoDAsync)(DEVICE(block), DEVICE((char *)block + 4), 8, stream))
MISUSE(host_reads_device_memory, "the host accesses device memory", initialize_with_block(),
       host[0] = *(volatile long *)block)
MISUSE(double_free, "not the start of a live allocation", initialize_with_block(), free_device(block),
       free_device(block))
MISUSE(free_of_the_wrong_kind, "freed as pinned memory", initialize_with_block(), free_pinned(block))
MISUSE_IF(!IS_HIP, free_before_the_copy_runs, "in no live allocation", initialize_with_block(),
          enqueue_upload(block, host, 8), free_device(block))
MISUSE_IF(!IS_HIP, staging_freed_before_the_copy_runs, "released before the copy", initialize_device(),
          block = allocate_pinned_words(1), enqueue_upload(allocate_device_words(1), block, 8), free_pinned(block))
MISUSE(kernel_writes_past_the_end, "were overwritten", prepare_with_block(),
       LAUNCH(store_value, 0, (long)(block + 2), 1), synchronize_stream(stream), free_device(block))
MISUSE(kernel_writes_freed_memory, "written after it was freed", prepare_with_block(), free_device(block),
       LAUNCH(store_value, 0, (long)block, 1), synchronize_stream(stream);
       for (int i = 0; i < 300; i++) free_device(allocate_device_words(1)))
MISUSE(destroyed_stream, "not a live stream", initialize_device(), destroy_stream(stream))
MISUSE(stream_destroyed_with_pending_work, "unsynchronized work", initialize_with_block(),
       enqueue_upload(block, host, 8), destroy_stream(stream))
MISUSE(too_few_parameters, "takes 24 bytes of parameters, but is given 16", prepare_launch(), LAUNCH(store_value, 0, 0))
MISUSE(too_many_parameters, "takes 24 bytes of parameters, but is given 32", prepare_launch(),
       LAUNCH(store_value, 0, 0, 0, 0))
MISUSE(no_device_environment, "specifies device 0 of 0", load_image(), run_constructors(), LAUNCH(raise_trap, 0))
MISUSE(indirect_calls_on_the_host, "indirect calls is not in", prepare_launch(),
       write_synchronously(get_global("__omp_rtl_device_environment"),
                           WORDS(1L << 32, 0, 1000000000, (long)host, 1, 8448)),
       LAUNCH(raise_trap, 0))
MISUSE(no_launch_environment, "launch environment 0xffffffffffffffff", prepare_launch(), LAUNCH(reduce_sum, -1, 0))
MISUSE(dirty_reduction_counters, "are not zero", prepare_launch(),
       LAUNCH(reduce_sum, (long)create_launch_environment(1, 1024), 0))
MISUSE(short_reduction_buffer, "is not 8192 aligned bytes", prepare_launch(),
       launch_kernel(stream, KERNEL(reduce_sum), 2000, 32, WORDS((long)create_launch_environment(0, 1023), 0)))
MISUSE(shared_launch_environment, "two streams share", prepare_launch(), block = create_launch_environment(0, 1024),
       LAUNCH(reduce_sum, (long)block, 0),
       launch_kernel(create_stream(), KERNEL(reduce_sum), 1, 1, WORDS((long)block, 0)))
MISUSE(unload_with_work_pending, "unloaded before its kernels", prepare_launch(), LAUNCH(raise_trap, 0),
       unload_module(module))
MISUSE(lookup_from_another_device, "while device 1 is current", load_image(), select_device(1), KERNEL(raise_trap))
MISUSE(lookup_of_a_device_function, "is a device function", load_image(),
       get_function(&function, module, "device_function"))
MISUSE(missing_host_build, "has a .twin file", unsetenv("OFFRAMP_SIM_TWIN"), load_image())
MISUSE_IF(!IS_HIP, kernel_before_constructors, "before the constructors", load_image(), write_device_environment(),
          LAUNCH(raise_trap, 0))
MISUSE_IF(!IS_HIP, constructors_without_their_list, "the init list lacks", load_image(), run_constructor_kernel())
MISUSE_IF(!IS_HIP, constructors_twice, "runs twice", prepare_launch(), run_constructor_kernel())
MISUSE_IF(IS_HIP, constructors_again, "the driver runs it itself", load_image(), run_constructor_kernel())
MISUSE_IF(IS_HIP, lookup_of_a_local_variable, "does not export it", load_image(), get_global("_ZL10unexported"))
MISUSE_IF(IS_HIP, malloc_without_a_pool, "memory pool for malloc", load_image(), write_device_environment(),
          LAUNCH(allocate_block, 0, (long)allocate_device_words(1)))
