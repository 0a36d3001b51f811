//! Stores the times of constructs and device operations in the rows, the time split and the trace.

use super::async_model::{AsyncModel, Execution};
use super::file::{ProfileFile, Row};
use super::format::{Activity, LaunchSizes};
use super::rows::Entry;
use super::time_split::TimeSplit;
use super::trace::{Details, Span, Trace, Track};
use crate::address::Direction;
use crate::error::write_diagnostic;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct CopyPart {
    pub entry: Arc<Entry>,
    pub direction: Direction,
    pub bytes: usize,
}

/// Work on a device that is timed as a whole.
pub enum Operation {
    Kernel(Arc<Entry>, LaunchSizes),
    Copies(SmallVec<CopyPart, 4>),
}

/// An execution of a construct, until it has ended and the device has reported the times of all its operations.
struct OpenExecution {
    row: Row,
    execution: Execution,
    has_ended: bool,
    pending_count: usize,
}

pub struct Accounts {
    pub file: ProfileFile,
    pub split: TimeSplit,
    trace: Option<Trace>,
    /// By a serial number, which rises with the start time.
    executions: BTreeMap<u64, OpenExecution>,
    /// By timer id: the operation, and its execution's serial number.
    enqueued: BTreeMap<u64, (Operation, u64)>,
    async_model: AsyncModel,
}

impl Accounts {
    pub fn new(file: ProfileFile, trace: Option<Trace>) -> Self {
        let (split, executions, enqueued, async_model) = Default::default();
        Self { file, split, trace, executions, enqueued, async_model }
    }

    pub fn begin_execution(&mut self, serial: u64, row: Row, start: u64) {
        let execution = Execution { start, end: start, wait_time: 0, device_time: 0, is_deferrable: false };
        self.executions.insert(serial, OpenExecution { row, execution, has_ended: false, pending_count: 0 });
    }

    pub fn add_wait(&mut self, serial: u64, start: u64, end: u64) {
        self.split.add_interval(Activity::Waiting, start, end);
        self.executions.entry(serial).and_modify(|open| open.execution.wait_time += end - start);
    }

    pub fn end_execution(&mut self, serial: u64, end: u64, is_deferrable: bool) {
        let Some(open) = self.executions.get_mut(&serial) else { return };
        (open.execution.end, open.execution.is_deferrable, open.has_ended) = (end, is_deferrable, true);
        self.split.add_interval(Activity::Runtime, open.execution.start, end);
        self.close_if_complete(serial);
        self.update_totals(end);
    }

    pub fn add_enqueued(&mut self, timer: u64, operation: Operation, serial: u64) {
        self.executions.entry(serial).and_modify(|open| open.pending_count += 1);
        self.enqueued.insert(timer, (operation, serial));
    }

    pub fn complete_enqueued(&mut self, timer: u64, track: Track, start: u64, end: u64) {
        let Some((operation, serial)) = self.enqueued.remove(&timer) else { return };
        self.add_operation(&operation, track, start, end);
        if let Some(open) = self.executions.get_mut(&serial) {
            open.execution.device_time += end - start;
            open.pending_count -= 1;
            self.close_if_complete(serial);
        }
    }

    fn close_if_complete(&mut self, serial: u64) {
        let OpenExecution { row, execution, has_ended: true, pending_count: 0 } = self.executions[&serial] else {
            return;
        };
        self.executions.remove(&serial);
        // A construct that does not wait costs its device time, and not only the time to enqueue it.
        self.file.get_counters(row).durations.add_sample(execution.device_time.max(execution.end - execution.start));
        if execution.device_time > 0 {
            self.file.get_totals().async_saving = self.async_model.add_execution(execution);
        }
    }

    pub fn update_totals(&mut self, now: u64) {
        let limit = self.executions.values().next().map_or(now, |oldest| oldest.execution.start);
        self.split.account_until(limit, &mut self.file.get_totals().activity_times);
        self.file.get_totals().elapsed = now;
    }

    pub fn record_exit(&mut self, now: u64) {
        self.executions.clear();
        self.update_totals(now);
        self.file.get_header().exited = 1;
    }

    pub fn add_operation(&mut self, operation: &Operation, track: Track, mut start: u64, end: u64) {
        match operation {
            Operation::Kernel(entry, sizes) => {
                self.split.add_interval(Activity::Kernel, start, end);
                let counters = self.file.get_counters(entry.row);
                counters.kernels.nanoseconds += end - start;
                counters.durations.add_sample(end - start);
                self.add_span(Span {
                    track,
                    category: "kernel",
                    label: &entry.span_label,
                    start,
                    end,
                    details: Details::Kernel(*sizes),
                });
            }
            Operation::Copies(parts) => {
                self.split.add_interval(Activity::Copy, start, end);
                // The copies are coalesced, so their time is apportioned by size.
                let per_byte = (end - start) as f64 / parts.iter().map(|part| part.bytes).sum::<usize>().max(1) as f64;
                for &CopyPart { ref entry, direction, bytes } in parts {
                    let (end, counters) =
                        (end.min(start + (per_byte * bytes as f64) as u64), self.file.get_counters(entry.row));
                    let (counter, category) = match direction {
                        Direction::ToDevice => (&mut counters.to_device, "to device"),
                        Direction::FromDevice => (&mut counters.from_device, "from device"),
                    };
                    counter.nanoseconds += end - start;
                    self.add_span(Span {
                        track,
                        category,
                        label: &entry.span_label,
                        start,
                        end,
                        details: Details::Copy { bytes },
                    });
                    start = end;
                }
            }
        }
    }

    pub fn add_span(&mut self, span: Span) {
        self.write_trace(|trace| trace.add_span(span));
    }

    /// A full disk ends the trace, and not the program.
    pub fn write_trace(&mut self, write: impl FnOnce(&mut Trace) -> std::io::Result<()>) {
        if let Some(trace) = &mut self.trace
            && let Err(cause) = write(trace)
        {
            write_diagnostic(format_args!(
                "offramp: warning: the trace {} ends here: {cause}",
                trace.get_path().display()
            ));
            self.trace = None;
        }
    }
}
