// HIP's graphs of kernels.
#include "driver.h"

static Status read_node(const hipKernelNodeParams *node, Launch *launch) {
    *launch = (Launch){{node->gridDim.x, node->gridDim.y, node->gridDim.z},
                       {node->blockDim.x, node->blockDim.y, node->blockDim.z},
                       node->sharedMemBytes,
                       .parameters = node->kernelParams};
    if (get_number_setting("HIP_VERSION", DEFAULT_HIP_VERSION) < 60000000)
        report_misuse("a node has a module's function, which not every release before ROCm 6 accepts");
    return read_extra(node->func, node->extra, launch);
}

hipError_t hipGraphCreate(hipGraph_t *graph, unsigned flags) { return HIP_CALL(graph_create((Graph **)graph, flags)); }

hipError_t hipGraphAddKernelNode(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *dependencies,
                                 size_t count, const hipKernelNodeParams *parameters) {
    Launch launch;
    return HIP_CALL(read_node(parameters, &launch)
                        ?: graph_add_kernel((GraphNode **)node, (Graph *)graph, (GraphNode *const *)dependencies, count,
                                            parameters->func, &launch));
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph, unsigned long long flags) {
    return HIP_CALL(graph_instantiate((Executable **)executable, (Graph *)graph, flags));
}

hipError_t hipGraphExecKernelNodeSetParams(hipGraphExec_t executable, hipGraphNode_t node,
                                           const hipKernelNodeParams *parameters) {
    Launch launch;
    return HIP_CALL(read_node(parameters, &launch)
                        ?: graph_update_kernel((Executable *)executable, (GraphNode *)node, parameters->func, &launch));
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
    return HIP_CALL(graph_launch((Executable *)executable, (Stream *)stream));
}

hipError_t hipGraphExecDestroy(hipGraphExec_t executable) {
    return HIP_CALL(graph_destroy_executable((Executable *)executable));
}

hipError_t hipGraphDestroy(hipGraph_t graph) { return HIP_CALL(graph_destroy((Graph *)graph)); }
