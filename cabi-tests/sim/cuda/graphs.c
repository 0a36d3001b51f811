// CUDA's graphs of kernels.
#include "driver.h"

static Status read_node(const CUDA_KERNEL_NODE_PARAMS *node, Launch *launch) {
    *launch = (Launch){{node->gridDimX, node->gridDimY, node->gridDimZ},
                       {node->blockDimX, node->blockDimY, node->blockDimZ},
                       node->sharedMemBytes,
                       .parameters = node->kernelParams};
    return node->blockDimZ > 64 ? INVALID_VALUE : read_extra(node->extra, launch);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) { return CUDA_CALL(graph_create((Graph **)graph, flags)); }

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *parameters) {
    Launch launch;
    return CUDA_CALL(read_node(parameters, &launch)
                         ?: graph_add_kernel((GraphNode **)node, (Graph *)graph, (GraphNode *const *)dependencies,
                                             count, (Kernel *)parameters->func, &launch));
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue *value) {
    return CUDA_CALL(read_launch_attribute(id, value, graph_get_node_launch((GraphNode *)node)));
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    return CUDA_CALL(graph_instantiate((Executable **)executable, (Graph *)graph, flags));
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *parameters) {
    Launch launch;
    return CUDA_CALL(
        read_node(parameters, &launch)
            ?: graph_update_kernel((Executable *)executable, (GraphNode *)node, (Kernel *)parameters->func, &launch));
}

CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned is_enabled) {
    return CUDA_CALL(graph_set_enabled((Executable *)executable, (GraphNode *)node, is_enabled));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return CUDA_CALL(graph_launch((Executable *)executable, (Stream *)stream));
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return CUDA_CALL(graph_destroy_executable((Executable *)executable));
}

CUresult cuGraphDestroy(CUgraph graph) { return CUDA_CALL(graph_destroy((Graph *)graph)); }
