// Copies and fills.
#include "sim.h"
#include <stdlib.h>
#include <string.h>

#define MAX_PITCH 0x7fffffff

typedef struct {
    Work work;
    Copy copy;
    Device *device;
    bool host_is_pinned;
    _Alignas(max_align_t) char staged[]; // a snapshot of a pageable source, taken during the call
} CopyWork;

typedef struct {
    Work work;
    char *to;
    size_t size;
    unsigned char value;
    Device *device;
} FillWork;

static long pageable_bytes;

static size_t get_extent(const Copy *copy, const CopyEndpoint *endpoint) {
    return (copy->slices - 1) * endpoint->slice_pitch + (copy->rows - 1) * endpoint->row_pitch + copy->width;
}

// A null `device` accepts memory of any device.
static void check_device_range(const Device *device, const char *start, size_t size) {
    const Region *region = memory_find(start);
    if (!region)
        report_misuse("%p is used as device memory, but is in no live allocation", start);
    if (!memory_is_on_device(region->device, start, size))
        report_misuse("%zu bytes at %p run past the end of the allocation at %p (%zu bytes)", size, start,
                      region->start, region->size);
    if (device && !memory_is_on_device(device, start, size))
        report_misuse("%p is memory of device %d, but the stream belongs to device %d", start, region->device->ordinal,
                      device->ordinal);
}

static void check_device_endpoints(const Copy *copy, const Device *device) {
    if (copy->to.on_device && copy->from.on_device)
        device = NULL;
    if (copy->to.on_device)
        check_device_range(device, copy->to.start, get_extent(copy, &copy->to));
    if (copy->from.on_device)
        check_device_range(device, copy->from.start, get_extent(copy, &copy->from));
}

static Status check_host_endpoint(const Copy *copy, const CopyEndpoint *endpoint, bool *pinned) {
    const Region *region = memory_find(endpoint->start);
    if (memory_is_device_only(endpoint->start))
        report_misuse("%p is used as host memory, but is device memory", endpoint->start);
    // Both drivers classify a range by its first byte, and reject one that extends past pinned memory.
    if (!endpoint->start ||
        (region && !memory_is_on_device(region->device, endpoint->start, get_extent(copy, endpoint))))
        return INVALID_VALUE;
    *pinned = region;
    return OK;
}

static Status check_pitches(const Copy *copy, const CopyEndpoint *endpoint) {
    if (copy->rows == 1 && copy->slices == 1)
        return OK;
    if (endpoint->row_pitch < copy->width || endpoint->row_pitch > MAX_PITCH)
        return INVALID_PITCH;
    return copy->slices > 1 && endpoint->slice_pitch < copy->rows * endpoint->row_pitch ? INVALID_PITCH : OK;
}

static void copy_rows(const Copy *copy) {
    for (size_t slice = 0; slice < copy->slices; slice++)
        for (size_t row = 0; row < copy->rows; row++)
            memcpy(copy->to.start + slice * copy->to.slice_pitch + row * copy->to.row_pitch,
                   copy->from.start + slice * copy->from.slice_pitch + row * copy->from.row_pitch, copy->width);
}

static void run_copy(Work *work) {
    const CopyWork *pending = (CopyWork *)work;
    const Copy *copy = &pending->copy;
    const char *host = copy->to.on_device ? copy->from.start : copy->to.start;
    check_device_endpoints(copy, pending->device);
    if (pending->host_is_pinned && !memory_find(host))
        report_misuse("the pinned memory at %p was released before the copy that uses it had run", host);
    sim_unlock();
    copy_rows(copy);
    sim_lock();
}

Status copy_pitched(Copy copy, Stream *stream) {
    // A copy requires a current context, which may belong to any device.
    TRY(device_require_current());
    TRY(stream_resolve(&stream));
    size_t size = copy.width * copy.rows * copy.slices;
    if (size == 0)
        return OK;
    TRY(check_pitches(&copy, &copy.to));
    TRY(check_pitches(&copy, &copy.from));
    check_device_endpoints(&copy, stream_get_device(stream));
    bool pinned = false, is_upload = !copy.from.on_device, is_download = !copy.to.on_device;
    if (is_upload || is_download)
        TRY(check_host_endpoint(&copy, is_upload ? &copy.from : &copy.to, &pinned));
    else if (size == copy.width && (size_t)labs(copy.to.start - copy.from.start) < size)
        report_misuse("the destination %p and the source %p of a copy overlap", copy.to.start, copy.from.start);
    log_line("  copy device=%d direction=%s bytes=%zu pinned=%d", stream_get_device(stream)->ordinal,
             is_upload ? "in" : is_download ? "out" : "across", size, pinned);
    pageable_bytes += (is_upload || is_download) && !pinned ? size : 0;

    bool staged = is_upload && !pinned;
    CopyWork *pending = allocate_zeroed(sizeof *pending + (staged ? size : 0));
    if (staged) {
        CopyEndpoint staging = {pending->staged, copy.width, copy.width * copy.rows, false};
        copy_rows(&(Copy){staging, copy.from, copy.width, copy.rows, copy.slices});
        copy.from = staging;
    }
    *pending = (CopyWork){{.run = run_copy}, copy, stream_get_device(stream), pinned};
    stream_enqueue(stream, &pending->work);
    if (is_download && !pinned && get_number_setting("BLOCKING_COPIES", vendor.pageable_downloads_block))
        return stream_synchronize(stream);
    return OK;
}

Status copy_bytes(Direction direction, void *to, const void *from, size_t size, Stream *stream) {
    CopyEndpoint target = {.start = to, .on_device = direction != DEVICE_TO_HOST};
    CopyEndpoint source = {.start = (char *)from, .on_device = direction != HOST_TO_DEVICE};
    return copy_pitched((Copy){target, source, size, 1, 1}, stream);
}

Status copy_between_devices(void *to, Device *to_device, const void *from, Device *from_device, size_t size,
                            Stream *stream) {
    if (!to_device || !from_device)
        return INVALID_CONTEXT;
    // LLVM libomptarget swaps the two contexts, which is harmless with unified addressing.
    if (size && !(memory_is_on_device(to_device, to, size) && memory_is_on_device(from_device, from, size)) &&
        !(memory_is_on_device(from_device, to, size) && memory_is_on_device(to_device, from, size)))
        report_misuse("a peer copy from %p to %p is outside the memory of devices %d and %d", from, to,
                      from_device->ordinal, to_device->ordinal);
    return copy_bytes(DEVICE_TO_DEVICE, to, from, size, stream);
}

static void run_fill(Work *work) {
    const FillWork *fill = (FillWork *)work;
    check_device_range(fill->device, fill->to, fill->size);
    memset(fill->to, fill->value, fill->size);
}

Status fill_bytes(void *to, unsigned char value, size_t size, Stream *stream) {
    TRY(device_require_current());
    TRY(stream_resolve(&stream));
    if (size == 0)
        return OK;
    check_device_range(stream_get_device(stream), to, size);
    FillWork *fill = allocate_zeroed(sizeof *fill);
    *fill = (FillWork){{.run = run_fill}, to, size, value, stream_get_device(stream)};
    stream_enqueue(stream, &fill->work);
    return OK;
}

long offramp_sim_get_pageable_bytes(void) {
    sim_lock();
    long bytes = pageable_bytes;
    sim_unlock();
    return bytes;
}
