//! The types and numbers of `omp-tools.h`, and the handshake by which libomp shares a tool.

use crate::os::loader::{Library, find_global_function, find_in_objects};
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};

/// `ompt_data_t`: a word that belongs to the tool.
pub type ToolData = u64;
pub type Address = *const c_void;
pub type Lookup = unsafe extern "C" fn(*const c_char) -> Address;

pub const NO_ADDRESS: Address = usize::MAX as Address;
pub const BEGIN: c_int = 1;
pub const END: c_int = 2;
/// Added to an `ompt_target_t` for its `nowait` form.
pub const NOWAIT: c_int = 8;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataOp {
    Alloc = 1,
    ToDevice = 2,
    FromDevice = 3,
    Delete = 4,
    Associate = 5,
    Disassociate = 6,
}

/// `ompt_start_tool_result_t`.
#[repr(C)]
pub struct Connection {
    pub initialize: unsafe extern "C" fn(Lookup, c_int, *mut ToolData) -> c_int,
    pub finalize: extern "C" fn(*mut ToolData),
    pub tool_data: ToolData,
}

/// What libomp offers to an offload runtime.
pub struct Callbacks {
    callback: unsafe extern "C" fn(c_int, *mut Address) -> c_int,
    pub task_data: unsafe extern "C" fn() -> *mut ToolData,
    pub target_task_data: unsafe extern "C" fn() -> *mut ToolData,
}

macro_rules! callbacks {
    ($($name:ident = $code:literal ($($parameter:ty),*);)*) => {
        impl Callbacks {
            $(pub fn $name(&self) -> Option<unsafe extern "C" fn($($parameter),*)> {
                // SAFETY: the specification gives the callback of this number this type.
                unsafe { cast_function(self.get_registered($code)) }
            })*

            pub fn has_callbacks(&self) -> bool {
                [$($code),*].into_iter().any(|code| !self.get_registered(code).is_null())
            }
        }
    };
}

callbacks! {
    target = 8 (c_int, c_int, c_int, *mut ToolData, u64, Address);
    data_op = 9 (u64, u64, DataOp, Address, c_int, Address, c_int, usize, Address);
    submit = 10 (u64, u64, u32);
    target_map = 22 (u64, c_uint, *mut usize, *mut usize, *mut usize, *mut c_uint, Address);
    device_initialize = 12 (c_int, *const c_char, Address, Lookup, *const c_char);
    device_finalize = 13 (c_int);
    device_load = 14 (c_int, *const c_char, i64, Address, usize, Address, Address, u64);
    device_unload = 15 (c_int, u64);
    target_emi = 33 (c_int, c_int, c_int, *mut ToolData, *mut ToolData, *mut ToolData, Address);
    data_op_emi = 34 (
        c_int, *mut ToolData, *mut ToolData, *mut u64, DataOp, Address, c_int, Address, c_int, usize, Address
    );
    submit_emi = 35 (c_int, *mut ToolData, *mut u64, u32);
    target_map_emi = 36 (*mut ToolData, c_uint, *mut usize, *mut usize, *mut usize, *mut c_uint, Address);
}

/// # Safety
/// `F` must be the pointer type of the function at `address`.
unsafe fn cast_function<F: Copy>(address: Address) -> Option<F> {
    // SAFETY: `F` is the type of the function at `address`.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

impl Callbacks {
    /// Whether the tool has `task_create`, `task_schedule`, `dependences` or `task_dependence`.
    pub fn has_task_callbacks(&self) -> bool {
        [5, 6, 18, 19].into_iter().any(|code| !self.get_registered(code).is_null())
    }

    /// # Safety
    /// `lookup` must be the one that libomp passes to [`Connection::initialize`].
    pub unsafe fn new(lookup: Lookup) -> Option<Self> {
        // SAFETY: the fields' types follow libomp's `ompt-general.cpp`.
        unsafe {
            Some(Self {
                callback: cast_function(lookup(c"ompt_get_callback".as_ptr()))?,
                task_data: cast_function(lookup(c"ompt_get_task_data".as_ptr()))?,
                target_task_data: cast_function(lookup(c"ompt_get_target_task_data".as_ptr()))?,
            })
        }
    }

    /// Queried each time, since a tool may change its callbacks at any time.
    fn get_registered(&self, code: c_int) -> Address {
        let mut callback = std::ptr::null();
        // SAFETY: libomp only writes through the pointer.
        unsafe { (self.callback)(code, &mut callback) };
        callback
    }
}

pub type Connect = unsafe extern "C" fn(*const Connection);

/// libomp's end of the handshake, if this process has something that may be a tool.
///
/// Connecting starts libomp, which a program without a tool should not pay for before it needs it.
pub fn find_connect_function(libomp: &Library) -> Option<Connect> {
    // SAFETY: the type follows libomp's `ompt-general.cpp`, and libomp stays loaded.
    let connect = unsafe { libomp.find_function(c"ompt_libomp_connect") }?;
    (std::env::var_os("OMP_TOOL_LIBRARIES").is_some() || has_linked_tool(libomp)).then_some(connect)
}

fn has_linked_tool(libomp: &Library) -> bool {
    const ENTRY: &CStr = c"ompt_start_tool";
    // SAFETY: the addresses are only compared.
    let entry_of = |library: &Library| unsafe { library.find_function::<Address>(ENTRY) };
    // libomp has a weak definition, which hides that of any library after it.
    let placeholder = entry_of(libomp);
    let in_libraries = list_loaded_libraries().into_iter().filter_map(|path| entry_of(&Library::find_loaded(&path)?));
    // SAFETY: the address is only compared.
    unsafe { find_global_function::<Address>(ENTRY) }
        .into_iter()
        .chain(in_libraries)
        .any(|entry| Some(entry) != placeholder)
}

fn list_loaded_libraries() -> Vec<CString> {
    let mut paths: Vec<CString> = Vec::new();
    find_in_objects(|object| {
        paths.push(object.path.into());
        None::<()>
    });
    paths.retain(|path| path.as_bytes().contains(&b'/'));
    paths
}
