// Graphs of kernels. A launch enqueues them by depth, and at one depth the last first, so that a missing edge shows.
#include "image.h"
#include <stdlib.h>
#include <string.h>

// Handles are never freed, so that the use of a destroyed handle is always detected.
enum { LIVE_GRAPH = 0x47525048, LIVE_EXECUTABLE = 0x45584543 };

struct GraphNode {
    Graph *graph;
    size_t index, depth;
    Kernel *kernel;
    const Module *module; // unlike the kernel, it stays readable once it is unloaded
    Launch launch;        // `parameters` is one allocation, which holds the values too
    bool is_disabled;
};

struct Graph {
    unsigned tag;
    GraphNode **nodes;
    size_t node_count, capacity;
};

struct Executable {
    unsigned tag;
    Graph *graph;
    GraphNode *nodes, **order;
    size_t node_count;
    Event *last_launch;
};

static long live_count;

static void check_tag(const void *handle, unsigned tag) {
    if (*(const unsigned *)handle != tag)
        report_misuse("%p is not a live %s", handle, tag == LIVE_GRAPH ? "graph" : "executable graph");
}

// The driver copies the arguments during the call.
static void set_launch(GraphNode *node, Kernel *kernel, const Launch *launch) {
    size_t count = kernel->parameter_count;
    void **pointers = allocate_zeroed(count * sizeof *pointers + kernel_get_parameter_bytes(kernel));
    for (size_t i = 0; i < count; i++) {
        Parameter parameter = kernel->parameters[i];
        const void *value = launch->parameters ? launch->parameters[i] : launch->buffer + parameter.offset;
        pointers[i] = memcpy((char *)(pointers + count) + parameter.offset, value, parameter.size);
    }
    node->kernel = kernel, node->module = kernel->module, node->launch = *launch;
    node->launch.parameters = pointers, node->launch.buffer = NULL;
}

static Status check_node_launch(const Kernel *kernel, const Launch *launch) {
    TRY(device_require_current());
    return kernel && kernel->module->device == current_device ? check_launch(kernel, launch) : INVALID_VALUE;
}

Status graph_create(Graph **graph, unsigned flags) {
    if (flags)
        return INVALID_VALUE;
    *graph = allocate_zeroed(sizeof **graph);
    (*graph)->tag = LIVE_GRAPH, live_count++;
    return OK;
}

Status graph_add_kernel(GraphNode **added, Graph *graph, GraphNode *const *dependencies, size_t count, Kernel *kernel,
                        const Launch *launch) {
    check_tag(graph, LIVE_GRAPH);
    TRY(check_node_launch(kernel, launch));
    size_t depth = 0;
    for (size_t i = 0; i < count; i++) {
        if (!dependencies || !dependencies[i] || dependencies[i]->graph != graph)
            return INVALID_VALUE;
        for (size_t j = 0; j < i; j++)
            if (dependencies[j] == dependencies[i])
                return INVALID_VALUE;
        depth = depth > dependencies[i]->depth ? depth : dependencies[i]->depth + 1;
    }
    if (graph->node_count == graph->capacity)
        graph->nodes = reallocarray(graph->nodes, graph->capacity = 2 * graph->capacity + 8, sizeof *graph->nodes);
    GraphNode *node = allocate_zeroed(sizeof *node);
    *node = (GraphNode){.graph = graph, .index = graph->node_count, .depth = depth};
    set_launch(node, kernel, launch);
    *added = graph->nodes[graph->node_count++] = node;
    return OK;
}

Launch *graph_get_node_launch(GraphNode *node) {
    check_tag(node->graph, LIVE_GRAPH);
    return &node->launch;
}

static int compare_nodes(const void *left, const void *right) {
    const GraphNode *a = *(GraphNode *const *)left, *b = *(GraphNode *const *)right;
    return a->depth != b->depth ? (a->depth > b->depth ? 1 : -1) : (a->index < b->index ? 1 : -1);
}

Status graph_instantiate(Executable **created, Graph *graph, unsigned long long flags) {
    check_tag(graph, LIVE_GRAPH);
    if (flags)
        report_misuse("the instantiation flags %#llx are not simulated", flags);
    size_t count = graph->node_count;
    for (size_t i = 0; i < count; i++)
        TRY(check_node_launch(graph->nodes[i]->kernel, &graph->nodes[i]->launch));
    Executable *executable = allocate_zeroed(sizeof *executable);
    *executable = (Executable){LIVE_EXECUTABLE,
                               graph,
                               allocate_zeroed(count * sizeof(GraphNode)),
                               allocate_zeroed(count * sizeof(GraphNode *)),
                               count,
                               NULL};
    for (size_t i = 0; i < count; i++) {
        GraphNode *node = executable->order[i] = &executable->nodes[i];
        *node = *graph->nodes[i];
        set_launch(node, node->kernel, &graph->nodes[i]->launch);
    }
    qsort(executable->order, count, sizeof *executable->order, compare_nodes);
    *created = executable, live_count++;
    return event_create(&executable->last_launch, false);
}

static Status find_node(Executable *executable, const GraphNode *original, GraphNode **node) {
    check_tag(executable, LIVE_EXECUTABLE);
    check_tag(executable->graph, LIVE_GRAPH);
    if (!original || original->graph != executable->graph || original->index >= executable->node_count)
        return INVALID_VALUE;
    *node = &executable->nodes[original->index];
    return OK;
}

Status graph_update_kernel(Executable *executable, GraphNode *original, Kernel *kernel, const Launch *launch) {
    GraphNode *node;
    TRY(find_node(executable, original, &node));
    TRY(check_node_launch(kernel, launch));
    if (node->launch.cooperative || node->launch.cluster[0])
        report_misuse("a node of %s is updated, which may or may not keep its attributes", node->kernel->name);
    free(node->launch.parameters);
    set_launch(node, kernel, launch);
    return OK;
}

Status graph_set_enabled(Executable *executable, GraphNode *original, bool is_enabled) {
    GraphNode *node;
    TRY(find_node(executable, original, &node));
    node->is_disabled = !is_enabled;
    return OK;
}

Status graph_launch(Executable *executable, Stream *stream) {
    check_tag(executable, LIVE_EXECUTABLE);
    if (vendor.tracks_graph_launches)
        TRY(stream_wait_event(stream, executable->last_launch));
    for (size_t i = 0; i < executable->node_count; i++) {
        GraphNode *node = executable->order[i];
        if (!node->module->loaded)
            report_misuse("a graph is launched after its module was unloaded");
        if (!node->is_disabled)
            TRY(launch_kernel(node->kernel, &node->launch, stream));
    }
    return event_record(executable->last_launch, stream);
}

Status graph_destroy_executable(Executable *executable) {
    check_tag(executable, LIVE_EXECUTABLE);
    if (!vendor.tracks_graph_launches && event_is_pending(executable->last_launch))
        report_misuse("an executable graph is destroyed before its launch has run");
    for (size_t i = 0; i < executable->node_count; i++)
        free(executable->nodes[i].launch.parameters);
    free(executable->nodes), free(executable->order);
    executable->tag = 0, live_count--;
    return OK;
}

Status graph_destroy(Graph *graph) {
    check_tag(graph, LIVE_GRAPH);
    for (size_t i = 0; i < graph->node_count; i++)
        free(graph->nodes[i]->launch.parameters);
    graph->tag = 0, live_count--;
    return OK;
}

long offramp_sim_count_live_graphs(void) {
    sim_lock();
    long count = live_count;
    sim_unlock();
    return count;
}
