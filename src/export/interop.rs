//! The `interop` directive and the routines that read its objects. `nowait` is allowed to wait, and does.

use super::{FAILURE, convert_to_status, unwrap_or_abort, unwrap_or_report};
use crate::abi::{Dependence, DependencePack, Ident, InteropContext, borrow_c_array};
use crate::error::Result;
use crate::runtime::interop::{self, PROPERTIES, PropertyValue};
use crate::runtime::target_tasks;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

/// `omp_interop_rc_t`.
#[derive(Clone, Copy)]
enum ReturnCode {
    NoValue = 1,
    Success = 0,
    Empty = -1,
    OutOfRange = -2,
    TypeInt = -3,
    TypePointer = -4,
    TypeText = -5,
    Other = -6,
}

const DEVICE_PROPERTY: i32 = -7;

/// # Safety
/// `list` must be null or point at `count` of libomp's dependence records.
unsafe fn wait_for_dependences(count: i32, list: *const Dependence) -> Result<()> {
    // SAFETY: `list` is null or holds `count` dependence records.
    unsafe {
        borrow_c_array(list, count.max(0) as usize, "dependences").map(|list| target_tasks::wait_for_dependences(list))
    }
}

/// # Safety
/// `pack` must be null, or each of its lists must have the length that it gives.
unsafe fn wait_for_pack(pack: *const DependencePack) -> Result<()> {
    // SAFETY: `pack` is null or valid, and so are its lists.
    unsafe {
        pack.as_ref().map_or(Ok(()), |p| {
            wait_for_dependences(p.count, p.list).and_then(|()| wait_for_dependences(p.noalias_count, p.noalias_list))
        })
    }
}

/// # Safety
/// `object` must be null or writable for `'a`.
unsafe fn get_object_slot<'a>(object: *mut *mut c_void) -> Result<&'a mut *mut c_void> {
    // SAFETY: `object` is null or writable.
    unsafe { object.as_mut().ok_or_else(|| error!("the object's address is null")) }
}

/// `omp_interop_none` is what the host gets, and using or destroying it does nothing.
fn apply_to_object(object: *mut c_void, action: impl FnOnce(&interop::Interop) -> Result<()>) -> Result<()> {
    if object.is_null() { Ok(()) } else { action(&*interop::find_object(object)?) }
}

/// # Safety
/// `object` must be null or writable, and `dependences` must be null or have `count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_interop_init(
    _location: *const Ident,
    _thread: i32,
    object: *mut *mut c_void,
    _interop_type: i32,
    device: i32,
    count: i32,
    dependences: *const Dependence,
    _nowait: i32,
) {
    // SAFETY: `object` is null or writable, and `dependences` is null or has `count` elements.
    unsafe {
        let init = || {
            wait_for_dependences(count, dependences)?;
            *get_object_slot(object)? = interop::create_object(device.into(), None)?;
            Ok(())
        };
        unwrap_or_abort("interop init", init());
    }
}

/// # Safety
/// `object` must be null or writable, and `dependences` must be null or have `count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_interop_use(
    _location: *const Ident,
    _thread: i32,
    object: *mut *mut c_void,
    _device: i32,
    count: i32,
    dependences: *const Dependence,
    _nowait: i32,
) {
    // SAFETY: `object` is null or writable, and `dependences` is null or has `count` elements.
    unsafe {
        unwrap_or_abort(
            "interop use",
            wait_for_dependences(count, dependences)
                .and_then(|()| apply_to_object(*get_object_slot(object)?, |object| object.synchronize_stream())),
        );
    }
}

/// # Safety
/// `object` must be null or writable, and `dependences` must be null or have `count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_interop_destroy(
    _location: *const Ident,
    _thread: i32,
    object: *mut *mut c_void,
    _device: i32,
    count: i32,
    dependences: *const Dependence,
    _nowait: i32,
) {
    // SAFETY: `object` is null or writable, and `dependences` is null or has `count` elements.
    unsafe {
        let destroy = |()| {
            apply_to_object(std::mem::replace(get_object_slot(object)?, null_mut()), |object| object.destroy_object())
        };
        unwrap_or_abort("interop destroy", wait_for_dependences(count, dependences).and_then(destroy));
    }
}

/// A device has one foreign runtime, so the preferences choose nothing.
///
/// # Safety
/// `context` and `dependences` must each be null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_interop_get(
    _location: *const Ident,
    _interop_type: i32,
    device: i64,
    _preference_count: i32,
    _preferences: *const c_void,
    context: *const InteropContext,
    dependences: *const DependencePack,
) -> *mut c_void {
    // SAFETY: `context` and `dependences` are null or valid.
    unsafe {
        let owner = context.as_ref().filter(|context| context.flags & 1 != 0).map(|context| context.gtid);
        unwrap_or_report(
            "interop init",
            null_mut(),
            wait_for_pack(dependences).and_then(|()| interop::create_object(device, owner)),
        )
    }
}

/// # Safety
/// `dependences` must be null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_interop_use60(
    _location: *const Ident,
    object: *mut c_void,
    _context: *const InteropContext,
    dependences: *const DependencePack,
) -> i32 {
    // SAFETY: `dependences` is null or valid, and `object` is looked up before it is used.
    unsafe {
        convert_to_status(
            "interop use",
            wait_for_pack(dependences).and_then(|()| interop::find_object(object)?.synchronize_stream()),
        )
    }
}

/// # Safety
/// `dependences` must be null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_interop_release(
    _location: *const Ident,
    object: *mut c_void,
    _context: *const InteropContext,
    dependences: *const DependencePack,
) -> i32 {
    // SAFETY: `dependences` is null or valid, and `object` is looked up before it is used.
    unsafe {
        convert_to_status(
            "interop destroy",
            wait_for_pack(dependences).and_then(|()| interop::find_object(object)?.destroy_object()),
        )
    }
}

/// What libomp calls at a `taskwait` or barrier: drains the objects made for this thread's `dispatch` constructs.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_target_sync(_location: *const Ident, thread: i32, _task: *mut c_void, _event: *mut c_void) {
    unwrap_or_abort("waiting for interop objects", interop::synchronize_owned_objects(thread));
}

/// Calls `callback(object, data)` when the object is next used or destroyed, after its stream has drained.
#[unsafe(no_mangle)]
pub extern "C" fn ompx_interop_add_completion_callback(
    object: *mut c_void,
    callback: Option<unsafe extern "C" fn(object: *mut c_void, data: *mut c_void)>,
    data: *mut c_void,
) -> i32 {
    let callback = callback.ok_or_else(|| error!("the callback is null"));
    let added = callback
        .and_then(|callback| interop::find_object(object).map(|object| object.add_completion_callback(callback, data)));
    if convert_to_status("ompx_interop_add_completion_callback", added) == FAILURE {
        ReturnCode::Other as i32
    } else {
        ReturnCode::Success as i32
    }
}

fn get_property_index(property: i32) -> Option<usize> {
    usize::try_from(!property).ok().filter(|&index| index < PROPERTIES.len())
}

/// `extract` takes the value if it has the caller's type.
///
/// # Safety
/// `code` must be null or writable.
unsafe fn get_property<T>(
    object: *const c_void,
    property: i32,
    code: *mut i32,
    extract: impl Fn(&PropertyValue) -> Option<T>,
) -> Option<T> {
    // SAFETY: `code` is null or writable, and `object` is looked up before it is used.
    unsafe {
        let value = match get_property_index(property) {
            _ if object.is_null() => Err(ReturnCode::Empty),
            None => Err(ReturnCode::OutOfRange),
            Some(index) => unwrap_or_report(
                "reading an interop property",
                Err(ReturnCode::Other),
                interop::find_object(object).map(|object| Ok(object.get_property(index))),
            ),
        };
        let result = value.and_then(|value| {
            extract(&value).ok_or(match value {
                PropertyValue::Int(_) => ReturnCode::TypeInt,
                PropertyValue::Pointer(_) => ReturnCode::TypePointer,
                PropertyValue::Text(_) => ReturnCode::TypeText,
                PropertyValue::Missing => ReturnCode::NoValue,
            })
        });
        if let Some(code) = code.as_mut() {
            *code = result.as_ref().err().copied().unwrap_or(ReturnCode::Success) as i32;
        }
        result.ok()
    }
}

/// # Safety
/// `code` must be null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_get_interop_int(object: *const c_void, property: i32, code: *mut i32) -> isize {
    // SAFETY: `code` is null or writable, and `object` is looked up before it is used.
    unsafe {
        let extract = |value: &PropertyValue| match *value {
            PropertyValue::Int(value) => Some(value),
            // CUDA's and HIP's device handles are integers, which LLVM's runtime gives as pointers.
            PropertyValue::Pointer(device) if property == DEVICE_PROPERTY => Some(device as isize),
            _ => None,
        };
        get_property(object, property, code, extract).unwrap_or(0)
    }
}

/// # Safety
/// `code` must be null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_get_interop_ptr(object: *const c_void, property: i32, code: *mut i32) -> *mut c_void {
    // SAFETY: `code` is null or writable, and `object` is looked up before it is used.
    unsafe {
        get_property(
            object,
            property,
            code,
            |value| if let PropertyValue::Pointer(p) = *value { Some(p) } else { None },
        )
        .unwrap_or(null_mut())
    }
}

/// # Safety
/// `code` must be null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_get_interop_str(object: *const c_void, property: i32, code: *mut i32) -> *const c_char {
    // SAFETY: `code` is null or writable, and `object` is looked up before it is used.
    unsafe {
        get_property(
            object,
            property,
            code,
            |value| if let PropertyValue::Text(t) = value { Some(t.as_ptr()) } else { None },
        )
        .unwrap_or(null())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_name(_object: *const c_void, property: i32) -> *const c_char {
    get_property_index(property).map_or(null(), |index| PROPERTIES[index].0.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_type_desc(_object: *const c_void, property: i32) -> *const c_char {
    get_property_index(property).map_or(null(), |index| PROPERTIES[index].1.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_rc_desc(_object: *const c_void, code: i32) -> *const c_char {
    const DESCRIPTIONS: [&CStr; 8] = [
        c"no meaningful value is available",
        c"successful",
        c"the object is omp_interop_none",
        c"the property is out of range",
        c"the property is an integer; use omp_get_interop_int",
        c"the property is a pointer; use omp_get_interop_ptr",
        c"the property is a string; use omp_get_interop_str",
        c"another error occurred",
    ];
    DESCRIPTIONS.get((ReturnCode::NoValue as i64 - i64::from(code)) as usize).map_or(null(), |meaning| meaning.as_ptr())
}

/// There are only the standard properties.
#[unsafe(no_mangle)]
pub extern "C" fn omp_get_num_interop_properties(_object: *const c_void) -> i32 {
    0
}
