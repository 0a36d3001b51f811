// Introspection functions for test programs. Each of the two simulated drivers has its own state.
#pragma once

// The number of calls to the export `name`, or to all exports if `name` is NULL.
long offramp_sim_count_calls(const char *name);

// `kind` is "device", "pinned", "managed" or "registered".
long offramp_sim_count_live_allocations(const char *kind);
long offramp_sim_get_live_bytes(const char *kind);

// Graphs and executable graphs together.
long offramp_sim_count_live_graphs(void);

// The number of bytes copied directly to or from pageable host memory.
long offramp_sim_get_pageable_bytes(void);

// Bit N is set once physical device N, visible or not, has a context.
long offramp_sim_get_initialised_device_mask(void);

// The number of copies, kernels and event waits that are enqueued and have not run.
long offramp_sim_count_pending_work(void);

// While `paused` is nonzero, no kernel starts, nor any work queued after one: queries return "not ready" and waits
// block.
void offramp_sim_pause_kernels(int paused);

// The layout of a tensor map as a host build sees it. On hardware the bytes are opaque.
typedef struct {
    char *address;
    unsigned long rank, element_size, dimensions[5], strides[4];
    unsigned tile[5];
} offramp_sim_tensor_map;
