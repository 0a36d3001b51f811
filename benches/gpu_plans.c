// Many small tasks on an NVIDIA GPU, each iteration with one wait. BENCH_METHOD selects how they are launched: as a
// plan (the default), as a `list` given to offramp_submit, or as a raw CUDA `graph`.
#include "../include/offramp.h"
#include "cuda_driver.h"
#include "gpu_kernels.h"

enum { MAX_TASKS = 200, MAX_GROUPS = 4 };

// Task i increments its group's word. In each iteration the first `changed_count` tasks get a new argument.
typedef struct {
  int task_count, group_count, changed_count;
} workload;

#define CHECK_API(call) ((call) == OFFRAMP_OK ? (void)0 : (fprintf(stderr, "%s\n", offramp_last_error()), exit(1)))

// The first launch is not timed, since it builds or uploads a graph.
#define TIME_LAUNCHES(iterations, ...) (TIME_LOOP(1, __VA_ARGS__), TIME_LOOP(iterations, sequence++, __VA_ARGS__))

static unsigned sequence;

static kernel_parameters get_parameters(workload work, int index) {
  return (kernel_parameters){(long *)device_scratch + index % work.group_count,
                             .sequence = index < work.changed_count ? sequence : 0};
}

static void launch_graph(workload work, CUgraphExec executable, CUgraphNode *nodes, CUDA_KERNEL_NODE_PARAMS *node) {
  for (int i = 0; i < work.changed_count; i++) {
    *(kernel_parameters *)node->kernelParams[0] = get_parameters(work, i);
    CALL(cuGraphExecKernelNodeSetParams, executable, nodes[i], node);
  }
  CALL(cuGraphLaunch, executable, streams[0]);
  while (driver.cuStreamQuery(streams[0]) == CUDA_ERROR_NOT_READY) {}
}

static double time_raw_graph(long iterations, workload work) {
  CUgraph graph;
  CUgraphExec executable;
  CUgraphNode nodes[MAX_TASKS];
  kernel_parameters parameters;
  CUDA_KERNEL_NODE_PARAMS node = {get_kernel("increment_word"), 1, 1, 1, 128, 1, 1, 0, (void *[]){&parameters}};
  CALL(cuGraphCreate, &graph, 0);
  for (int i = 0; i < work.task_count; i++) {
    bool is_root = i < work.group_count;
    parameters = get_parameters(work, i);
    CALL(cuGraphAddKernelNode, &nodes[i], graph, is_root ? NULL : &nodes[i - work.group_count], !is_root, &node);
  }
  CALL(cuGraphInstantiate, &executable, graph, 0);
  double seconds = TIME_LAUNCHES(iterations, launch_graph(work, executable, nodes, &node));
  CALL(cuGraphExecDestroy, executable), CALL(cuGraphDestroy, graph);
  return seconds;
}

static void update_parameters(workload work, kernel_parameters *parameters) {
  for (int i = 0; i < work.changed_count; i++) parameters[i] = get_parameters(work, i);
}

static double time_tasks(long iterations, workload work, bool as_plan) {
  static const offramp_module *loaded;
  const offramp_kernel *kernel;
  if (!loaded) CHECK_API(offramp_module_load(OFFRAMP_ANY_DEVICE, KERNELS_PTX, strlen(KERNELS_PTX), &loaded));
  CHECK_API(offramp_module_kernel(loaded, "increment_word", &kernel));
  kernel_parameters parameters[MAX_TASKS];
  offramp_argument values[MAX_TASKS], slots[MAX_TASKS];
  offramp_task tasks[MAX_TASKS];
  for (int i = 0; i < work.task_count; i++) {
    parameters[i] = get_parameters(work, i);
    values[i] = (offramp_argument)OFFRAMP_VALUE(parameters[i]), slots[i] = (offramp_argument)OFFRAMP_SLOT(i);
    tasks[i] = (offramp_task)OFFRAMP_TASK(.kernel = kernel, .argument_count = 1, .grid = {1}, .block = {128},
                                          .arguments = as_plan && i < work.changed_count ? &slots[i] : &values[i],
                                          .group = work.group_count > 1 ? 1 + i % work.group_count : 0);
  }
  if (!as_plan)
    return TIME_LAUNCHES(iterations, update_parameters(work, parameters),
                         CHECK_API(offramp_submit(tasks, work.task_count, NULL)));
  offramp_plan *plan;
  CHECK_API(offramp_plan_create(tasks, work.task_count, values, work.changed_count, &plan));
  double seconds = TIME_LAUNCHES(iterations, update_parameters(work, parameters),
                                 CHECK_API(offramp_plan_launch(plan, values, work.changed_count, NULL, NULL)));
  CHECK_API(offramp_plan_destroy(plan));
  return seconds;
}

static double time_workload(long iterations, workload work) {
  const char *method = getenv("BENCH_METHOD") ?: "plan";
  long *words = memset(pinned_scratch, 0, MAX_GROUPS * sizeof *words);
  CHECK(!strcmp(method, "plan") || !strcmp(method, "list") || !strcmp(method, "graph"));
  enqueue_upload(device_scratch, words, MAX_GROUPS * sizeof *words), synchronize_stream();
  double seconds =
      strcmp(method, "graph") ? time_tasks(iterations, work, !strcmp(method, "plan")) : time_raw_graph(iterations, work);
  enqueue_download(words, device_scratch, MAX_GROUPS * sizeof *words), synchronize_stream();
  for (int group = 0; group < work.group_count; group++)
    CHECK(words[group] == (iterations + 1) * work.task_count / work.group_count);
  return seconds;
}

#define WORKLOADS(X)                                                                                                  \
  X(tasks_20, 20, 1, 0) X(tasks_20_changed_1, 20, 1, 1) X(tasks_20_changed_20, 20, 1, 20)                             \
  X(tasks_20_groups_4, 20, 4, 0) X(tasks_200, 200, 1, 0)
#define DEFINE_CASE(name, ...)                                                                                        \
  static double time_##name(long iterations) { return time_workload(iterations, (workload){__VA_ARGS__}); }
#define LIST_CASE(name, ...) CASE(name),

WORKLOADS(DEFINE_CASE)
static const bench_case cases[] = {WORKLOADS(LIST_CASE)};

int main(int argc, char **argv) {
  if (!is_list_request(argc, argv)) initialize_device();
  return RUN_CASES(cases, argc, argv);
}
