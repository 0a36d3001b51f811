//! Times kernels and copies on a GPU with pairs of device events, without waiting for them.
//!
//! A pair is read later, mostly just after more work has been enqueued, while the host would otherwise be idle.

use super::Device;
use super::queue::Queue;
use crate::backend::{NativeEvent, NativeStream, Streams};
use crate::error::Result;
use crate::event::{self, Event};
use crate::os::sync::BlockingMutex;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Drivers return an interval as a 32-bit float, and the two clocks drift apart, so an anchor is renewed this often.
const ANCHOR_LIFETIME: Duration = Duration::from_secs(1);
/// A construct whose first step is older than this reads its timers as it ends, where that no longer adds 1%.
const LONG_STEP: Duration = Duration::from_millis(1);

/// An event whose time is known on the host's clock.
#[derive(Clone, Copy)]
struct Anchor {
    event: NativeEvent,
    time: Instant,
}

pub struct Timer {
    id: u64,
    events: [NativeEvent; 2],
    stream_index: usize,
    anchor: Anchor,
    /// Just before the first event was recorded.
    host_start: Instant,
}

#[derive(Default)]
struct TimerState {
    /// An otherwise unused stream, on which an event completes at once.
    anchor_stream: Option<NativeStream>,
    /// The newest last. An older one is kept until no timer refers to it.
    anchors: VecDeque<Anchor>,
    spare_events: Vec<NativeEvent>,
    /// By stream index, oldest first.
    pending: Vec<VecDeque<Timer>>,
    /// Timers that have begun, and are neither pending nor read.
    open_count: usize,
    /// By stream index: when its last operation ended.
    end_times: Vec<Option<Instant>>,
}

#[derive(Default)]
pub struct Timers {
    state: BlockingMutex<TimerState>,
    /// The process that uses them. A forked child must not call the driver.
    process_id: AtomicU32,
}

impl TimerState {
    fn take_event(&mut self, streams: &dyn Streams) -> Result<NativeEvent> {
        self.spare_events.pop().map_or_else(|| streams.create_timing_event(), Ok)
    }

    fn get_anchor(&mut self, streams: &dyn Streams, now: Instant) -> Result<Anchor> {
        if let Some(&anchor) = self.anchors.back().filter(|anchor| now < anchor.time + ANCHOR_LIFETIME) {
            return Ok(anchor);
        }
        let oldest_used = self.pending.iter().flatten().map(|timer| timer.anchor.time).min().unwrap_or(now);
        while let Some(unused) = self.anchors.pop_front_if(|anchor| self.open_count == 0 && anchor.time < oldest_used) {
            self.spare_events.push(unused.event);
        }
        let stream = self.anchor_stream.map_or_else(|| streams.create_stream(), Ok)?;
        let (event, mut time) = (self.take_event(streams)?, now);
        self.anchor_stream = Some(stream);
        // The first use of a stream or an event is slow, which would blur the time.
        for _attempt in 0..2 {
            streams.record_event(event, stream)?;
            time = Instant::now();
            // Streams can share a hardware queue, so this one may be behind a long kernel.
            while !streams.query_event(event)? {
                time = Instant::now();
                if let Some(&stale) = self.anchors.back().filter(|_| time > now + LONG_STEP) {
                    self.spare_events.push(event);
                    return Ok(stale);
                }
            }
        }
        self.anchors.push_back(Anchor { event, time });
        Ok(Anchor { event, time })
    }

    /// The timer's events must be complete.
    fn read_timer(&mut self, streams: &dyn Streams, timer: Timer) -> Result<Event<'static>> {
        let Timer { id, events: [first, last], stream_index, anchor, host_start } = timer;
        self.spare_events.extend([first, last]);
        let (offset, duration) =
            (streams.get_elapsed_time(anchor.event, first)?, streams.get_elapsed_time(first, last)?);
        // The anchor's error must not make work start before it was enqueued, or before its predecessor ended.
        let previous_end = &mut self.end_times[stream_index];
        let latest_start = Instant::now().checked_sub(duration).unwrap_or(host_start);
        let start = (anchor.time + offset).min(latest_start).max(host_start).max(previous_end.unwrap_or(host_start));
        *previous_end = Some(start + duration);
        Ok(Event::Timed { timer: id, stream: stream_index, start, end: start + duration })
    }
}

impl Device {
    /// Emits `Timed` for the work that has run, except for `skipped`, which has only just been enqueued. A failure is
    /// left for the program's own next wait to report.
    fn collect_times(&self, skipped: Option<u64>) {
        let Some(streams) = self.streams else { return };
        let (mut state, mut events) = (self.timers.state.lock(), SmallVec::<_, 4>::new());
        let has_run =
            |timer: &mut Timer| Some(timer.id) != skipped && streams.query_event(timer.events[1]).unwrap_or(false);
        for index in 0..state.pending.len() {
            while let Some(timer) = state.pending[index].pop_front_if(has_run) {
                events.extend(state.read_timer(streams, timer));
            }
        }
        drop(state);
        events.into_iter().for_each(|timed| event::emit_event(self.number, || timed));
    }

    /// Call this at the end of a construct, so that a process that is killed later has reported its long kernels.
    pub fn collect_overdue_times(&self) {
        let oldest =
            self.timers.state.lock().pending.iter().filter_map(|timers| Some(timers.front()?.host_start)).min();
        if oldest.is_some_and(|start| start.elapsed() > LONG_STEP) {
            self.collect_times(None);
        }
    }
}

/// The exit handler is registered after the driver has started, so that it runs before the driver's own.
fn collect_at_exit(device: &'static Device) {
    extern "C" fn collect_final_times(device: *mut std::ffi::c_void) {
        // SAFETY: the argument is a device, which lasts for the process lifetime.
        let device = unsafe { &*device.cast::<Device>() };
        if device.timers.process_id.load(Relaxed) == std::process::id() {
            let _ = device.drain_deferred_work();
            device.collect_times(None);
        }
    }
    device.timers.process_id.store(std::process::id(), Relaxed);
    // SAFETY: the handler takes that argument, and belongs to a library that is never unloaded.
    unsafe {
        crate::os::exit::__cxa_atexit(
            collect_final_times,
            std::ptr::from_ref(device).cast_mut().cast(),
            std::ptr::null_mut(),
        )
    };
}

impl Queue {
    /// Call this before enqueueing a kernel or some copies, and [`Queue::end_step`] afterwards.
    #[inline]
    pub fn begin_step(&mut self) -> Result<Option<Timer>> {
        if event::has_listeners() && event::needs_device_times() { self.start_timer() } else { Ok(None) }
    }

    #[cold]
    fn start_timer(&mut self) -> Result<Option<Timer>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (device, Some(streams)) = (self.device, self.device.streams) else { return Ok(None) };
        let (stream, mut state) = (self.prepare_enqueue()?.stream, device.timers.state.lock());
        if state.pending.is_empty() {
            collect_at_exit(device);
        }
        let stream_count = state.pending.len().max(stream.index + 1);
        state.pending.resize_with(stream_count, Default::default);
        state.end_times.resize(stream_count, None);
        let (anchor, events) =
            (state.get_anchor(streams, Instant::now())?, [state.take_event(streams)?, state.take_event(streams)?]);
        state.open_count += 1;
        drop(state);
        let host_start = Instant::now();
        streams.record_event(events[0], stream.native)?;
        Ok(Some(Timer { id: NEXT_ID.fetch_add(1, Relaxed), events, stream_index: stream.index, anchor, host_start }))
    }

    /// Tells the listeners of the step. `completion` is emitted only if the work is over, or a listener needs it to be.
    #[inline]
    pub fn end_step(&mut self, timer: Option<Timer>, completion: Event<'static>) -> Result<()> {
        if event::has_listeners() { self.emit_step_events(timer, completion) } else { Ok(()) }
    }

    #[cold]
    fn emit_step_events(&mut self, mut timer: Option<Timer>, completion: Event<'static>) -> Result<()> {
        let (device, must_wait) = (self.device, event::needs_waits() || self.device.streams.is_none());
        if let Some(&Timer { id, events, stream_index, .. }) = timer.as_ref() {
            device.require_streams().record_event(events[1], self.get_stream()?)?;
            event::emit_event(device.number, || Event::Enqueued { timer: id });
            if let Some(timer) = timer.take_if(|_| !must_wait) {
                let mut state = device.timers.state.lock();
                state.pending[stream_index].push_back(timer);
                state.open_count -= 1;
                drop(state);
                device.collect_times(Some(id));
            }
        }
        if must_wait {
            self.synchronize_stream()?;
            if let Some(timer) = timer {
                let mut state = device.timers.state.lock();
                state.open_count -= 1;
                let timed = state.read_timer(device.require_streams(), timer)?;
                drop(state);
                event::emit_event(device.number, || timed);
            }
            event::emit_event(device.number, || completion);
        }
        Ok(())
    }
}
