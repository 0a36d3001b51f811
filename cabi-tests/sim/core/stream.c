// Streams and events. Work runs as late as possible: only when it is synchronized or queried.
#include "sim.h"
#include <errno.h>
#include <stdlib.h>
#include <time.h>

// Handles are never freed, so that the use of a destroyed handle is always detected.
enum { LIVE_STREAM = 0x5354524d, LIVE_EVENT = 0x45564e54 };

// Positions count work items since the stream was created: completed <= requested <= enqueued.
struct Stream {
    unsigned tag;
    Device *device;
    Work *first, *last;
    uint64_t enqueued, requested, completed;
    bool running;
    long not_ready_count;
    Stream *next;
};

struct Event {
    unsigned tag;
    Device *device;
    Stream *stream; // null until recorded
    uint64_t position;
    bool has_timing;
    double milliseconds;
};

static Stream *all_streams;
static pthread_cond_t progress_condition = PTHREAD_COND_INITIALIZER;
static bool is_paused;

static bool can_run(const Stream *stream) {
    return !stream->running && stream->device->fault == OK && stream->completed < stream->requested &&
           !(is_paused && stream->first->is_kernel);
}

static void run_next_work(Stream *stream) {
    Work *work = stream->first;
    stream->running = true;
    work->run(work);
    stream->first = work->next;
    free(work);
    stream->completed++;
    stream->running = false;
}

static void run_requested_work(void *argument) {
    Stream *stream = argument;
    arena_begin_access();
    do
        run_next_work(stream);
    while (can_run(stream));
    arena_end_access();
    pthread_cond_broadcast(&progress_condition);
}

// Copies run on the calling thread. From the first kernel on, a worker thread runs the stream.
static void advance_stream(Stream *stream) {
    if (!can_run(stream))
        return;
    arena_begin_access();
    while (can_run(stream) && !stream->first->is_kernel)
        run_next_work(stream);
    arena_end_access();
    if (can_run(stream)) {
        stream->running = true;
        worker_start_job(run_requested_work, stream);
    }
    pthread_cond_broadcast(&progress_condition);
}

static Status wait_until(Stream *stream, uint64_t position, const struct timespec *deadline) {
    if (stream->requested < position)
        stream->requested = position;
    while (advance_stream(stream), stream->completed < position && stream->device->fault == OK) {
        if (!deadline)
            pthread_cond_wait(&progress_condition, &sim_mutex);
        else if (pthread_cond_clockwait(&progress_condition, &sim_mutex, CLOCK_MONOTONIC, deadline) == ETIMEDOUT)
            return stream->device->fault ?: stream->completed < position ? NOT_READY : OK;
    }
    stream->not_ready_count = 0;
    return stream->device->fault;
}

// The query that starts work waits up to 2 s for it, so that call counts do not depend on machine load.
static Status query_position(Stream *stream, uint64_t position) {
    if (stream->completed >= position)
        return stream->device->fault;
    if (stream->not_ready_count++ < get_number_setting("NOT_READY", 0))
        return NOT_READY;
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += stream->requested < position && !is_paused ? 2 : 0;
    return wait_until(stream, position, &deadline);
}

Status stream_create(Stream **stream) {
    TRY(device_require_current());
    *stream = allocate_zeroed(sizeof **stream);
    **stream = (Stream){.tag = LIVE_STREAM, .device = current_device, .next = all_streams};
    all_streams = *stream;
    return OK;
}

Status stream_resolve(Stream **stream) {
    if (!*stream) {
        TRY(device_require_current());
        if (!current_device->default_stream)
            TRY(stream_create(&current_device->default_stream));
        *stream = current_device->default_stream;
    }
    if ((*stream)->tag != LIVE_STREAM)
        report_misuse("%p is not a live stream", (void *)*stream);
    return (*stream)->device->fault;
}

Device *stream_get_device(const Stream *stream) { return stream->device; }

void stream_enqueue(Stream *stream, Work *work) {
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    stream->enqueued++;
    if (get_number_setting("EAGER", 0)) {
        stream->requested = stream->enqueued;
        advance_stream(stream);
    }
}

Status stream_synchronize(Stream *stream) {
    TRY(stream_resolve(&stream));
    return wait_until(stream, stream->enqueued, NULL);
}

Status stream_query(Stream *stream) {
    TRY(stream_resolve(&stream));
    return query_position(stream, stream->enqueued);
}

Status stream_destroy(Stream *stream) {
    if (!stream)
        return INVALID_HANDLE;
    TRY(stream_resolve(&stream));
    if (stream->completed < stream->enqueued)
        report_misuse("a stream is destroyed with unsynchronized work (%lu items)",
                      stream->enqueued - stream->completed);
    stream->tag = 0;
    return OK;
}

Status streams_synchronize(Device *device) {
    for (Stream *stream = all_streams; stream; stream = stream->next)
        if (stream->device == device)
            TRY(wait_until(stream, stream->enqueued, NULL));
    return device->fault;
}

void streams_fail(Device *device, Status fault) {
    device->fault = device->fault ?: fault;
    pthread_cond_broadcast(&progress_condition);
}

long offramp_sim_count_pending_work(void) {
    long count = 0;
    sim_lock();
    for (Stream *stream = all_streams; stream; stream = stream->next)
        count += stream->enqueued - stream->completed;
    sim_unlock();
    return count;
}

void offramp_sim_pause_kernels(int paused) {
    sim_lock();
    is_paused = paused;
    pthread_cond_broadcast(&progress_condition);
    sim_unlock();
}

static Status check_event(const Event *event) {
    if (!event)
        return INVALID_HANDLE;
    if (event->tag != LIVE_EVENT)
        report_misuse("%p is not a live event", (void *)event);
    return event->device->fault;
}

static double modeled_milliseconds;

static double get_ratio(double a, double b) { return a > b ? a / b : b / a; }

// The model's time grows with the distance from the best sizes, and has up to 1% of noise.
void clock_add_kernel(unsigned teams, unsigned threads) {
    static unsigned seed;
    long best_teams = get_number_setting("BEST_TEAMS", 0), best_threads = get_number_setting("BEST_THREADS", threads);
    if (best_teams)
        modeled_milliseconds +=
            0.01 * (8 + get_ratio(teams, best_teams) + get_ratio(threads, best_threads)) * (1 + rand_r(&seed) % 100 / 1e4);
}

typedef struct {
    Work work;
    Event *event;
} Timestamp;

static void run_timestamp(Work *work) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    ((Timestamp *)work)->event->milliseconds =
        get_number_setting("BEST_TEAMS", 0) ? modeled_milliseconds : now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

Status event_get_elapsed_time(float *milliseconds, Event *start, Event *end) {
    TRY(check_event(start));
    TRY(check_event(end));
    if (!start->has_timing || !end->has_timing || !start->stream || !end->stream || start->device != end->device)
        return INVALID_HANDLE;
    if (start->stream->completed < start->position || end->stream->completed < end->position)
        report_misuse("the elapsed time of an event that is not complete is requested");
    *milliseconds = end->milliseconds - start->milliseconds;
    return OK;
}

Status event_create(Event **event, bool has_timing) {
    TRY(device_require_current());
    *event = allocate_zeroed(sizeof **event);
    **event = (Event){.tag = LIVE_EVENT, .device = current_device, .has_timing = has_timing};
    return OK;
}

Status event_record(Event *event, Stream *stream) {
    TRY(check_event(event));
    TRY(stream_resolve(&stream));
    if (event->device != stream->device)
        return INVALID_HANDLE;
    if (event->has_timing) {
        Timestamp *timestamp = allocate_zeroed(sizeof *timestamp);
        *timestamp = (Timestamp){{.run = run_timestamp}, event};
        stream_enqueue(stream, &timestamp->work);
    }
    event->stream = stream;
    event->position = stream->enqueued;
    return OK;
}

Status event_synchronize(Event *event) {
    TRY(check_event(event));
    return event->stream ? wait_until(event->stream, event->position, NULL) : OK;
}

Status event_query(Event *event) {
    TRY(check_event(event));
    return event->stream ? query_position(event->stream, event->position) : OK;
}

bool event_is_pending(const Event *event) {
    return event->stream && event->stream->completed < event->position && event->device->fault == OK;
}

Status event_destroy(Event *event) {
    TRY(check_event(event));
    event->tag = 0;
    return OK;
}

typedef struct {
    Work work;
    Event recorded;
} EventWait;

static void run_event_wait(Work *work) {
    const Event *event = &((EventWait *)work)->recorded;
    // The other stream may be waiting for the work that this one has just run.
    pthread_cond_broadcast(&progress_condition);
    wait_until(event->stream, event->position, NULL);
}

Status stream_wait_event(Stream *stream, Event *event) {
    TRY(check_event(event));
    TRY(stream_resolve(&stream));
    if (event_is_pending(event) && event->stream != stream) {
        EventWait *wait = allocate_zeroed(sizeof *wait);
        *wait = (EventWait){{.run = run_event_wait, .is_kernel = true}, *event};
        stream_enqueue(stream, &wait->work);
    }
    return OK;
}
