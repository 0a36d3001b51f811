//! Finds the call site in the program that called into this library.

use crate::address::{HostAddr, HostRange, WORD_SIZE};
use crate::os::loader::{find_in_objects, find_object_extent, find_object_path};
use offramp_formats::profile::CodeAddress;
use once_cell::race::OnceBox;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::os::unix::fs::MetadataExt;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

const CONTINUE: c_int = 0;
const STOP: c_int = 4;
const MAX_FRAMES: usize = 12;

fn get_own_extent() -> HostRange {
    static EXTENT: OnceBox<HostRange> = OnceBox::new();
    *EXTENT.get_or_init(|| Box::new(find_object_extent(&raw const EXTENT as usize).unwrap_or_default()))
}

/// A return address, and the stack word that holds it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ReturnSlot {
    pub value: HostAddr,
    pub slot: HostAddr,
}

/// One call path through this library's frames, which have fixed sizes.
#[derive(Clone, Copy)]
struct FramePath {
    /// Each return address and its distance up the stack, innermost first. The last is the caller's.
    frames: [(HostAddr, usize); MAX_FRAMES],
    len: usize,
}

const NO_PATH: FramePath = FramePath { frames: [(HostAddr(0), 0); _], len: 0 };

// On the heap, since thread-local variables take their room from the stack of every thread of the program.
thread_local!(static RECENT_PATHS: Box<[Cell<FramePath>; 8]> = Box::new([const { Cell::new(NO_PATH) }; _]));

struct Walk {
    base: usize,
    path: FramePath,
    callers: [ReturnSlot; 2],
}

/// Returns the two innermost return addresses outside this library as `Err`, or a result of `find_cached` as `Ok`.
///
/// Unwinding takes microseconds. So if the stack holds the return addresses of a recent path, the innermost caller's
/// is read from the same distance, and the stack is unwound only if `find_cached` does not know it.
#[inline(never)]
pub fn find_callers<T>(find_cached: impl FnOnce(ReturnSlot) -> Option<T>) -> Result<T, [ReturnSlot; 2]> {
    let mut walk = Walk { base: 0, path: NO_PATH, callers: Default::default() };
    walk.base = (&raw const walk).expose_provenance();
    let base = HostAddr(walk.base);
    let follow_path = |path: &Cell<FramePath>| {
        let path = path.get();
        // SAFETY: each address that matches shows that the next frame is live, and with it the word that is read.
        let read = |distance: usize| unsafe { (base + distance).as_ptr().cast::<HostAddr>().read_volatile() };
        let (&(_, last), inner) = path.frames.get(..path.len)?.split_last()?;
        let matches = inner.iter().all(|&(address, distance)| read(distance) == address);
        matches.then(|| ReturnSlot { value: read(last), slot: base + last })
    };
    let predicted = RECENT_PATHS.try_with(|paths| paths.iter().find_map(follow_path)).ok().flatten();
    if let Some(cached) = predicted.and_then(find_cached) {
        return Ok(cached);
    }
    // SAFETY: the callback uses the pointer only during the call.
    unsafe { _Unwind_Backtrace(visit_frame, (&raw mut walk).cast()) };
    if predicted.is_none() && walk.callers[0].value.0 != 0 {
        let _ = RECENT_PATHS.try_with(|paths| paths.iter().fold(walk.path, |newer, slot| slot.replace(newer)));
    }
    Err(walk.callers)
}

/// The innermost return address outside this library.
pub fn get_return_address() -> HostAddr {
    find_callers(|_| None).unwrap_or_else(|[caller, _]| caller.value)
}

/// # Safety
/// `frame` must be the unwinder's context, and `walk` must point to a [`Walk`].
unsafe extern "C" fn visit_frame(frame: *mut c_void, walk: *mut c_void) -> c_int {
    // SAFETY: `frame` is a live context, and `walk` points to a `Walk`.
    let (value, stack, walk) =
        unsafe { (HostAddr(_Unwind_GetIP(frame)), _Unwind_GetCFA(frame), &mut *walk.cast::<Walk>()) };
    // A call leaves its return address just below the caller's stack pointer.
    let found = ReturnSlot { value, slot: HostAddr(stack - WORD_SIZE) };
    if walk.callers[0].value.0 != 0 {
        walk.callers[1] = found;
        return STOP;
    }
    if let Some(distance) = found.slot.0.checked_sub(walk.base) {
        if let Some(frame) = walk.path.frames.get_mut(walk.path.len) {
            *frame = (value, distance);
        }
        walk.path.len += 1;
    }
    if !get_own_extent().contains(HostRange::new(value, 0)) {
        walk.callers[0] = found;
    }
    CONTINUE
}

/// The call before `return_address`. Takes the loader's lock.
pub fn locate_call(return_address: HostAddr) -> Option<CodeAddress> {
    let point = HostRange::new(return_address, 0);
    let load_bias = find_in_objects(|object| object.get_extent().contains(point).then_some(object.load_bias))?;
    let path = find_object_path(return_address.0)?;
    let modified = path.metadata().map_or(0, |metadata| metadata.mtime());
    let path = path.canonicalize().unwrap_or(path).to_string_lossy().into();
    Some(CodeAddress { path, offset: (return_address.0 - load_bias - 1) as u64, modified })
}
