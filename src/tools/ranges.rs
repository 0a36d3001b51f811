//! Marks each construct as an NVTX or ROCTx range, with its source line, when a vendor's profiler is attached.

use crate::error::write_diagnostic;
use crate::event::{self, Event};
use crate::os::loader::{Library, find_global_function};
use offramp_formats::kernel::format_kernel_name;
use once_cell::race::OnceBox;
use std::cell::Cell;
use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

struct RangeFunctions {
    push: unsafe extern "C" fn(*const c_char) -> c_int,
    pop: extern "C" fn() -> c_int,
}

static FUNCTIONS: OnceBox<RangeFunctions> = OnceBox::new();

// The numbers and structs of NVTX 3's `nvtxTypes.h`.
const CALLBACKS_TABLE_ID: u32 = 1;
const VERSION_TABLE_ID: u32 = 3;
const CORE_MODULE: usize = 1;
const RANGE_PUSH_A: usize = 9;
const RANGE_POP: usize = 11;
/// The number of callback ids in each module, the invalid id 0 included.
const MODULE_SIZES: [usize; 7] = [0, 16, 9, 15, 7, 16, 7];

#[repr(C)]
struct CallbacksTable(usize, unsafe extern "C" fn(c_int, *mut *const AtomicPtr<AtomicUsize>, *mut c_uint) -> c_int);
#[repr(C)]
struct VersionTable(usize, u32, u32, extern "C" fn(u32));

/// The profiler stores its functions here.
static SLOTS: [[AtomicUsize; 16]; 7] = [const { [const { AtomicUsize::new(0) }; _] }; _];
static SLOT_POINTERS: [[AtomicPtr<AtomicUsize>; 17]; 7] =
    [const { [const { AtomicPtr::new(std::ptr::null_mut()) }; _] }; _];

/// # Safety
/// `table` and `size` must each be null or writable.
unsafe extern "C" fn get_module_table(
    module: c_int,
    table: *mut *const AtomicPtr<AtomicUsize>,
    size: *mut c_uint,
) -> c_int {
    let module = module as usize;
    let Some(&count) = MODULE_SIZES.get(module).filter(|&&count| count > 0) else { return 0 };
    (1..count)
        .for_each(|id| SLOT_POINTERS[module][id].store(std::ptr::from_ref(&SLOTS[module][id]).cast_mut(), Relaxed));
    // SAFETY: `table` and `size` are each null or writable.
    unsafe {
        table.as_mut().into_iter().for_each(|table| *table = SLOT_POINTERS[module].as_ptr());
        size.as_mut().into_iter().for_each(|size| *size = count as c_uint);
    }
    1
}

extern "C" fn get_export_table(id: u32) -> *const c_void {
    extern "C" fn ignore_profiler_version(_: u32) {}
    static CALLBACKS: CallbacksTable = CallbacksTable(size_of::<CallbacksTable>(), get_module_table);
    static VERSION: VersionTable = VersionTable(size_of::<VersionTable>(), 3, 0, ignore_profiler_version);
    match id {
        CALLBACKS_TABLE_ID => (&raw const CALLBACKS).cast(),
        VERSION_TABLE_ID => (&raw const VERSION).cast(),
        _ => std::ptr::null(),
    }
}

/// NVTX has no library of its own: a profiler names one that fills in each client's tables.
fn connect_nvtx() -> Option<RangeFunctions> {
    type Initialize = extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    let path =
        CString::new(std::env::var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty())?.into_vec()).ok()?;
    let warn = |error| write_diagnostic(format_args!("offramp: warning: NVTX_INJECTION64_PATH: {error}"));
    let library = std::mem::ManuallyDrop::new(Library::open(&path).map_err(warn).ok()?);
    // SAFETY: the types are those of `nvtxTypes.h`, a slot holds null or a function, and the library stays open.
    unsafe {
        (library.find_function::<Initialize>(c"InitializeInjectionNvtx2")?(get_export_table) != 0).then_some(())?;
        let [push, pop] = [RANGE_PUSH_A, RANGE_POP].map(|id| SLOTS[CORE_MODULE][id].load(Relaxed));
        Some(RangeFunctions {
            push: std::mem::transmute::<usize, Option<_>>(push)?,
            pop: std::mem::transmute::<usize, Option<_>>(pop)?,
        })
    }
}

/// ROCm's profilers preload the ROCTx library when they trace markers.
fn find_roctx() -> Option<RangeFunctions> {
    // SAFETY: the types are those of `roctx.h`.
    unsafe {
        Some(RangeFunctions {
            push: find_global_function(c"roctxRangePushA")?,
            pop: find_global_function(c"roctxRangePop")?,
        })
    }
}

pub fn start_ranges() {
    if let Some(functions) = connect_nvtx().or_else(find_roctx) {
        FUNCTIONS.get_or_init(|| Box::new(functions));
        event::add_passive_listener(handle_event);
    }
}

fn handle_event(_device: usize, event: &Event) {
    thread_local!(static HAS_KERNEL_RANGE: Cell<bool> = const { Cell::new(false) });
    let Some(functions) = FUNCTIONS.get() else { return };
    // SAFETY: the message is a C string, which the profiler copies.
    let push = |message: String| _ = unsafe { (functions.push)(CString::new(message).unwrap_or_default().as_ptr()) };
    if matches!(event, Event::Launch(_) | Event::Copy { .. } | Event::Finished | Event::End) && HAS_KERNEL_RANGE.take()
    {
        (functions.pop)();
    }
    match *event {
        Event::Begin { kind, location, .. } => {
            let source = location.with_fields(|fields| format!(" {}:{}", fields.file, fields.line));
            push(format!("omp {}{}", kind.get_directive_name(), source.unwrap_or_default()));
        }
        Event::Launch(launch) => {
            push(format_kernel_name(launch.kernel));
            HAS_KERNEL_RANGE.set(true);
        }
        Event::End => _ = (functions.pop)(),
        _ => {}
    }
}
