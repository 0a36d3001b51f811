//! The host's side of LLVM's device RPC, through which kernels reach `printf`, files, `malloc` and `exit`.

mod backoff;
mod callback;
mod channel;
mod emissary;
mod format;
mod heap;
mod port;
mod requests;
mod server;
mod stdio;

pub use callback::{Callback, register_callback};
pub use requests::wait_for_kernel_exit;
pub use server::Server;

use super::Program;
use crate::address::{DeviceAddr, WORD_SIZE};
use crate::backend::{DeviceAccess, Global};
use crate::error::{self, Result};
use crate::image::Image;
use channel::Version;

/// Starts a server and points the image's client at it, if the image has one.
pub(super) fn start_server(program: &Program) -> Result<Option<Server>> {
    let Some((version, client)) = find_client(program)? else { return Ok(None) };
    let lanes = program.get_warp_size();
    let server = Server::start(program.device, version, lanes as usize)?;
    program.write_bytes(client, bytemuck::cast_slice(&server.get_channel().build_client_record()))?;
    Ok(Some(server))
}

fn find_client(program: &Program) -> Result<Option<(Version, Global)>> {
    if !program.device.properties.has_device_runtime() {
        return Ok(None);
    }
    let client = if let Some(client) = program.module.find_global(c"__llvm_rpc_client")? {
        match [Version::Llvm20, Version::Llvm23].into_iter().find(|version| version.get_client_bytes() == client.size) {
            Some(version) => return Ok(Some((version, client))),
            None => format!("an __llvm_rpc_client of {} bytes", client.size),
        }
    } else if let Some(pointer) = program.module.find_global(c"__llvm_libc_rpc_client")? {
        if pointer.size == WORD_SIZE && !is_older_than_llvm19(&program.image) {
            let client = Global {
                address: DeviceAddr(program.as_access().read_global(pointer)?),
                size: Version::Llvm19.get_client_bytes(),
            };
            return Ok(Some((Version::Llvm19, client)));
        }
        "an __llvm_libc_rpc_client that is not LLVM 19's".into()
    } else {
        return Ok(None);
    };
    // Most kernels make no request. One that does finds null pointers in the client, so it cannot hang.
    error::write_diagnostic(format_args!(
        "offramp: warning: device {}: the image has {client}, and offramp serves only the RPC of LLVM 19 to 23; a \
         kernel that calls printf, malloc, exit or the like will fault",
        program.device.number
    ));
    Ok(None)
}

/// Older clients are smaller, behind the same pointer. The C library's namespace, in symbol names, identifies them.
fn is_older_than_llvm19(image: &Image) -> bool {
    let contains = |text: &[u8]| image.bytes.windows(text.len()).any(|window| window == text);
    contains(b"__llvm_libc3rpc") || contains(b"__llvm_libc_18_")
}
