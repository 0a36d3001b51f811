//! Handlers that the program adds for opcodes of its own, or in place of ours.

use super::port::{Port, Progress};
use crate::error::Result;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

/// Takes an `rpc::Server::Port` and the warp's width, and returns an `rpc::RPCStatus`.
pub type Callback = unsafe extern "C" fn(*mut c_void, u32) -> u32;

const HANDLED: u32 = 0;
const UNHANDLED_OPCODE: u32 = 0x1001;

static CALLBACKS: Mutex<Vec<Callback>> = Mutex::new(Vec::new());
/// LLVM calls callbacks from one thread, so they need not be ready for several.
static CALLBACK_LOCK: Mutex<()> = Mutex::new(());

/// LLVM's `rpc::Server::Port`, whose methods are compiled into the callback.
#[repr(C)]
struct LlvmPort {
    process: *mut usize,
    /// The server's own lanes, of which a CPU thread has one.
    lane_mask: u64,
    lanes: u32,
    index: u32,
    outbox: u32,
    progress: Progress,
}

/// # Safety
/// `callback` must follow the RPC protocol, and stay loaded for as long as kernels make requests.
pub unsafe fn register_callback(callback: Callback) {
    let mut callbacks = CALLBACKS.lock().expect("a panic aborts");
    if !callbacks.iter().any(|&known| std::ptr::fn_addr_eq(known, callback)) {
        callbacks.push(callback);
    }
}

/// Offers a new request to each callback in turn, and says whether one took it.
pub fn dispatch_to_callbacks(port: &mut Port) -> Result<bool> {
    let callbacks = CALLBACKS.lock().expect("a panic aborts").clone();
    if callbacks.is_empty() {
        return Ok(false);
    }
    let (_guard, mut process) = (CALLBACK_LOCK.lock(), port.channel.build_server_record());
    let lanes = port.channel.lanes as u32;
    let mut llvm_port = LlvmPort {
        process: process.as_mut_ptr(),
        lane_mask: 1,
        lanes,
        index: port.index as u32,
        outbox: port.channel.get_server_words()[port.index].load(Relaxed),
        progress: port.progress,
    };
    // SAFETY: `register_callback` requires each callback to follow the protocol and to stay loaded.
    let mut statuses = callbacks.iter().map(|callback| unsafe { callback((&raw mut llvm_port).cast(), lanes) });
    let status = statuses.find(|&status| status != UNHANDLED_OPCODE);
    port.progress = llvm_port.progress;
    match status {
        None | Some(HANDLED) => Ok(status.is_some()),
        Some(status) => bail!("the program's callback failed with the status {status:#x}"),
    }
}
