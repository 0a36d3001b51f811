//! The one stream of typed events that tools listen to. With no listener, an event costs one predictable branch.
//!
//! A construct's events come in order on one thread:
//!
//! `Begin`, `Argument`..., `Mapped`..., `Attached`..., `Copy`..., `Copied`, `Launch`, `Finished`, `Copy`..., `Copied`,
//! `Unmapping`..., `End`
//!
//! A `Copy` of nothing but attached pointers gets no `Copied`, and a `Launch` that the device refuses no `Finished`.
//! On a GPU those two need a wait, so they come only if a listener was added with [`add_listener`]. Otherwise a step
//! ends with `Enqueued` if any listener needs device times, and its `Timed` comes later.

use crate::abi::CallingConvention;
use crate::address::{DeviceAddr, Direction, HostAddr, HostRange};
use crate::source::{SourceLocation, VariableName};
use once_cell::race::OnceBox;
use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConstructKind {
    Target,
    EnterData,
    ExitData,
    Update,
}

impl ConstructKind {
    pub fn get_directive_name(self) -> &'static str {
        match self {
            ConstructKind::Target => "target",
            ConstructKind::EnterData => "enter data",
            ConstructKind::ExitData => "exit data",
            ConstructKind::Update => "update",
        }
    }
}

impl fmt::Display for ConstructKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            ConstructKind::Target => "target region",
            ConstructKind::EnterData => "entering target data",
            ConstructKind::ExitData => "leaving target data",
            ConstructKind::Update => "target update",
        })
    }
}

/// Host bytes and where their device copy is.
#[derive(Clone, Copy, Debug)]
pub struct MappedRange {
    pub name: VariableName,
    pub host: HostRange,
    pub device: DeviceAddr,
}

/// Calls its argument with each contiguous row of a strided copy.
pub type RowVisitor<'a> = &'a dyn Fn(&mut dyn FnMut(MappedRange));

/// A kernel that is about to run, with its data in place.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub kernel: &'a str,
    /// The name of its execution mode.
    pub mode: &'static str,
    pub location: SourceLocation,
    pub image: &'a [u8],
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cluster: [u32; 3],
    pub cooperative: bool,
    /// `None` for a grid kernel.
    pub convention: Option<CallingConvention>,
    /// The teams that the program asked for, or 0.
    pub requested_teams: u32,
    /// The `KernelArgs` version.
    pub version: u32,
    /// The kernel gets whatever a listener leaves here.
    pub parameters: &'a [Cell<usize>],
    /// The private copies with the launch environment, and the reduction slots: an address and a size for each.
    pub scratch: [(DeviceAddr, usize); 2],
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Since `start`, this thread has been registering an image, starting a device or allocating, outside any construct.
    Setup {
        start: Instant,
    },
    DeviceStarted,
    /// An image is ready to run. Its bytes' address identifies it.
    ImageLoaded {
        image: &'a [u8],
        variables: &'a [MappedRange],
    },
    ImageUnloading {
        image: &'a [u8],
        variables: &'a [MappedRange],
    },
    Begin {
        kind: ConstructKind,
        location: SourceLocation,
        arguments: usize,
        nowait: bool,
    },
    /// A list item as the compiler gave it, before any mapper is expanded.
    Argument {
        name: VariableName,
        base: HostAddr,
        begin: HostAddr,
        size: i64,
        map_type: u64,
    },
    /// A new mapping, with nothing copied into it yet.
    Mapped(MappedRange),
    AlreadyMapped(MappedRange),
    /// An item that has no device copy and is not getting one.
    Absent {
        name: VariableName,
    },
    /// A pointer whose device copy is about to get `value`. From now on copies in both directions leave it alone.
    Attached {
        pointer: MappedRange,
        value: DeviceAddr,
    },
    /// Bytes that are about to move, in a construct or for an API routine. If strided, `data` gives the first byte and
    /// the total, and `rows` the rest. Between two devices, each reports its own end, with the other's as the host.
    Copy {
        direction: Direction,
        data: MappedRange,
        rows: Option<RowVisitor<'a>>,
    },
    /// Bytes that `omp_target_memset` is about to write.
    Fill {
        device: DeviceAddr,
        size: usize,
    },
    /// Every copy or fill that this thread has announced is done.
    Copied,
    Launch(Launch<'a>),
    /// The kernel is over.
    Finished,
    /// The kernel or the copies that this thread emitted last are enqueued on a GPU, between the two events of `timer`.
    Enqueued {
        timer: u64,
    },
    /// The work that was enqueued with `timer` has run, on the stream of this index. Any thread may emit it.
    Timed {
        timer: u64,
        stream: usize,
        start: Instant,
        end: Instant,
    },
    /// A mapping has left the table, and its memory is about to be freed.
    Unmapping(MappedRange),
    /// Just before the `End` of a blocking construct on a GPU: why `--async` would still wait for it, if it would.
    Deferral {
        blocker: Option<&'static str>,
    },
    End,
    /// Memory that the program allocates through the API.
    Allocated {
        device: DeviceAddr,
        size: usize,
    },
    Freed {
        device: DeviceAddr,
    },
    Associated(MappedRange),
    Disassociated(MappedRange),
}

pub type Listener = fn(device: usize, event: &Event);

static HAS_LISTENERS: AtomicBool = AtomicBool::new(false);
static NEEDS_WAITS: AtomicBool = AtomicBool::new(false);
static NEEDS_DEVICE_TIMES: AtomicBool = AtomicBool::new(false);
static LISTENERS: [OnceBox<Listener>; 8] = [const { OnceBox::new() }; _];

/// Adds a listener for which each construct waits after each step. Each tool adds at most one, for the process lifetime.
pub fn add_listener(listener: Listener) {
    NEEDS_WAITS.store(true, Ordering::Relaxed);
    add_passive_listener(listener);
}

/// From now on, steps on a GPU get `Enqueued` and `Timed`.
pub fn enable_device_times() {
    NEEDS_DEVICE_TIMES.store(true, Ordering::Relaxed);
}

#[inline]
pub fn needs_waits() -> bool {
    NEEDS_WAITS.load(Ordering::Relaxed)
}

#[inline]
pub fn needs_device_times() -> bool {
    NEEDS_DEVICE_TIMES.load(Ordering::Relaxed)
}

/// Adds a listener that leaves the program's waits and overlap as they are.
pub fn add_passive_listener(listener: Listener) {
    let added = LISTENERS.iter().any(|slot| slot.set(Box::new(listener)).is_ok());
    assert!(added, "more tools than listener slots");
    HAS_LISTENERS.store(true, Ordering::Release);
}

#[inline]
pub fn has_listeners() -> bool {
    HAS_LISTENERS.load(Ordering::Relaxed)
}

/// Listeners may call back into the runtime, so no lock may be held here.
#[inline]
pub fn emit_event<'a>(device: usize, event: impl FnOnce() -> Event<'a>) {
    if has_listeners() {
        call_listeners(device, &event());
    }
}

/// Runs `work`, and emits the time that it took as [`Event::Setup`].
#[inline]
pub fn time_setup<T>(work: impl FnOnce() -> T) -> T {
    let start = has_listeners().then(Instant::now);
    let result = work();
    if let Some(start) = start {
        call_listeners(0, &Event::Setup { start });
    }
    result
}

#[cold]
#[inline(never)]
fn call_listeners(device: usize, event: &Event) {
    LISTENERS.iter().map_while(OnceBox::get).for_each(|listener| listener(device, event));
}
