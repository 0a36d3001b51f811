//! Tracing on a device: the entry points that `device_initialize` offers, and the buffers of records.
//!
//! A device's handle points to its [`DeviceTrace`]. Device time is in nanoseconds since an arbitrary origin.

use super::interface::{Address, DataOp};
use crate::os::loader::find_global_function;
use once_cell::race::OnceBox;
use parking_lot::ReentrantMutex;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::null;
use std::time::Instant;

/// `ompt_callbacks_t` of the target, data operation and kernel records. Their EMI forms are `EMI_OFFSET` higher.
const RECORD_TYPES: [c_uint; 3] = [8, 9, 10];
const EMI_OFFSET: c_uint = 25;
// From `ompt_set_result_t` and `ompt_record_t`.
const SET_ERROR: c_int = 0;
const SET_NEVER: c_int = 1;
const SET_ALWAYS: c_int = 5;
const RECORD_OMPT: c_int = 1;

/// `ompt_record_ompt_t`.
#[repr(C)]
struct Record {
    kind: c_uint,
    time: u64,
    thread_id: u64,
    target_id: u64,
    details: Details,
}

/// The members of the record's union. The tag is not stored.
#[derive(Clone, Copy)]
pub enum RecordDetails {
    Target(TargetRecord),
    DataOp(DataOpRecord),
    Kernel(KernelRecord),
}

#[repr(C)]
union Details {
    target: TargetRecord,
    data_op: DataOpRecord,
    kernel: KernelRecord,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TargetRecord {
    pub kind: c_int,
    pub endpoint: c_int,
    pub device: c_int,
    pub task_id: u64,
    pub target_id: u64,
    pub caller: Address,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DataOpRecord {
    pub operation_id: u64,
    pub kind: DataOp,
    pub source: Address,
    pub source_device: c_int,
    pub destination: Address,
    pub destination_device: c_int,
    pub bytes: usize,
    pub end_time: u64,
    pub caller: Address,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelRecord {
    pub operation_id: u64,
    pub requested_teams: u32,
    pub granted_teams: u32,
    pub end_time: u64,
}

const _: () = assert!(size_of::<Record>() == 104);

type RequestBuffer = unsafe extern "C" fn(c_int, &mut usize, &mut usize);
type CompleteBuffer = unsafe extern "C" fn(c_int, usize, usize, u64, c_int);

#[derive(Clone, Copy, Default)]
struct Buffer {
    address: usize,
    capacity: usize,
    used_bytes: usize,
}

#[derive(Default)]
struct TraceState {
    /// `None` unless a trace is started.
    callbacks: Cell<Option<(RequestBuffer, CompleteBuffer)>>,
    is_paused: Cell<bool>,
    /// A bit for each `ompt_callbacks_t`.
    enabled_types: Cell<u64>,
    buffer: Cell<Buffer>,
}

pub struct DeviceTrace {
    number: c_int,
    processor_count: c_int,
    /// Reentrant, since the tool's callbacks may flush or stop the trace.
    state: ReentrantMutex<TraceState>,
}

pub fn convert_time(time: Instant) -> u64 {
    static ORIGIN: OnceBox<Instant> = OnceBox::new();
    time.saturating_duration_since(*ORIGIN.get_or_init(|| Box::new(time))).as_nanos() as u64 + 1
}

impl DeviceTrace {
    pub fn new(number: c_int, processor_count: c_int) -> Self {
        convert_time(Instant::now());
        Self { number, processor_count, state: Default::default() }
    }

    pub fn add_record(&self, time: Instant, target_id: u64, details: RecordDetails) {
        let (plain_type, details) = match details {
            RecordDetails::Target(target) => (RECORD_TYPES[0], Details { target }),
            RecordDetails::DataOp(data_op) => (RECORD_TYPES[1], Details { data_op }),
            RecordDetails::Kernel(kernel) => (RECORD_TYPES[2], Details { kernel }),
        };
        let state = self.state.lock();
        let kind =
            [plain_type + EMI_OFFSET, plain_type].into_iter().find(|kind| state.enabled_types.get() >> kind & 1 == 1);
        let (Some(kind), false) = (kind, state.is_paused.get()) else { return };
        let has_room =
            |buffer: Buffer| buffer.address != 0 && buffer.used_bytes + size_of::<Record>() <= buffer.capacity;
        if !has_room(state.buffer.get()) {
            flush_trace(self);
            let (Some((request, _)), mut buffer) = (state.callbacks.get(), Buffer::default()) else { return };
            // SAFETY: the arguments are as the specification describes them.
            unsafe { request(self.number, &mut buffer.address, &mut buffer.capacity) };
            state.buffer.set(buffer);
        }
        // The specification lets a tool decline to provide a buffer, and then events are dropped.
        if let buffer = state.buffer.get()
            && has_room(buffer)
        {
            // SAFETY: the tool's buffer has room for the record, and `gettid` cannot fail.
            unsafe {
                let record =
                    Record { kind, time: convert_time(time), thread_id: libc::gettid() as u64, target_id, details };
                ((buffer.address + buffer.used_bytes) as *mut Record).write_unaligned(record);
            }
            state.buffer.set(Buffer { used_bytes: buffer.used_bytes + size_of::<Record>(), ..buffer });
        }
    }
}

extern "C" fn set_trace_ompt(device: &DeviceTrace, enable: c_uint, kind: c_uint) -> c_int {
    let all_types = RECORD_TYPES.iter().fold(0u64, |bits, kind| bits | 1 << kind);
    let bits = match kind {
        0 if enable != 0 => all_types,
        0 => u64::MAX,
        1..64 => 1 << kind & (all_types | all_types << EMI_OFFSET),
        _ => return SET_ERROR,
    };
    device.state.lock().enabled_types.update(|types| if enable != 0 { types | bits } else { types & !bits });
    if bits == 0 { SET_NEVER } else { SET_ALWAYS }
}

extern "C" fn start_trace(
    device: &DeviceTrace,
    request: Option<RequestBuffer>,
    complete: Option<CompleteBuffer>,
) -> c_int {
    let (state, Some(callbacks)) = (device.state.lock(), request.zip(complete)) else { return 0 };
    flush_trace(device);
    state.callbacks.set(Some(callbacks));
    state.is_paused.set(false);
    crate::event::enable_device_times();
    1
}

extern "C" fn pause_trace(device: &DeviceTrace, should_pause: c_int) -> c_int {
    device.state.lock().is_paused.set(should_pause != 0);
    1
}

extern "C" fn flush_trace(device: &DeviceTrace) -> c_int {
    let state = device.state.lock();
    if let (Buffer { address: address @ 1.., used_bytes, .. }, Some((_, complete))) =
        (state.buffer.take(), state.callbacks.get())
    {
        // SAFETY: the buffer is the tool's, and returns to it. A cursor is the address of a record.
        unsafe { complete(device.number, address, used_bytes, address as u64, 1) };
    }
    1
}

pub extern "C" fn stop_trace(device: &DeviceTrace) -> c_int {
    let state = device.state.lock();
    flush_trace(device);
    state.callbacks.set(None);
    1
}

/// Tools pass a null device here, since their buffer callback gets only its number.
extern "C" fn advance_cursor(
    _device: Address,
    buffer: usize,
    size: usize,
    cursor: usize,
    next: Option<&mut usize>,
) -> c_int {
    let advanced = cursor + size_of::<Record>();
    next.into_iter().for_each(|next| *next = advanced);
    (advanced + size_of::<Record>() <= buffer + size).into()
}

extern "C" fn translate_time(_device: Address, time: u64) -> f64 {
    // SAFETY: the type is that of `omp.h`.
    let host_time =
        unsafe { find_global_function::<extern "C" fn() -> f64>(c"omp_get_wtime") }.map_or(0.0, |get_time| get_time());
    host_time - (convert_time(Instant::now()) as f64 - time as f64) / 1e9
}

/// # Safety
/// `name` must be a C string.
pub unsafe extern "C" fn find_entry_point(name: *const c_char) -> Address {
    extern "C" fn get_processor_count(device: &DeviceTrace) -> c_int {
        device.processor_count
    }
    extern "C" fn get_device_time(_device: Address) -> u64 {
        convert_time(Instant::now())
    }
    extern "C" fn set_trace_native(_device: Address, _enable: c_int, _flags: c_int) -> c_int {
        SET_NEVER
    }
    extern "C" fn get_record_type(_buffer: Address, _cursor: usize) -> c_int {
        RECORD_OMPT
    }
    extern "C" fn get_record(_buffer: Address, cursor: usize) -> usize {
        cursor
    }
    extern "C" fn get_no_native_record() -> Address {
        null()
    }
    // SAFETY: `name` is a C string.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"ompt_get_device_num_procs" => get_processor_count as Address,
        b"ompt_get_device_time" => get_device_time as Address,
        b"ompt_translate_time" => translate_time as Address,
        b"ompt_set_trace_ompt" => set_trace_ompt as Address,
        b"ompt_set_trace_native" => set_trace_native as Address,
        b"ompt_start_trace" => start_trace as Address,
        b"ompt_pause_trace" => pause_trace as Address,
        b"ompt_flush_trace" => flush_trace as Address,
        b"ompt_stop_trace" => stop_trace as Address,
        b"ompt_advance_buffer_cursor" => advance_cursor as Address,
        b"ompt_get_record_type" => get_record_type as Address,
        b"ompt_get_record_ompt" => get_record as Address,
        b"ompt_get_record_native" | b"ompt_get_record_abstract" => get_no_native_record as Address,
        _ => null(),
    }
}
