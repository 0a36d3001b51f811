//! What each opcode asks for.

use super::channel::Version;
use super::format::Packing;
use super::heap::Heap;
use super::port::{Exchange, Port};
use super::stdio::{self, Destination};
use super::{callback, emissary};
use crate::error::{self, Error};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// From LLVM 20 on, an opcode's top byte says whose it is.
const LIBC: u32 = (b'c' as u32) << 24;
const OFFLOAD_HOST_CALL: u32 = (b'o' as u32) << 24;

/// AMD's compilers number these after the host call, and later from a base of their own.
const AMD_EMISSARY_CALL: u32 = OFFLOAD_HOST_CALL + 1;
const AMD_ALLOCATE_BUFFER: u32 = OFFLOAD_HOST_CALL + 2;
const AMD_FREE_BUFFER: u32 = OFFLOAD_HOST_CALL + 3;
const AMD_MALLOC: u32 = OFFLOAD_HOST_CALL + 4;
const AMD_FREE: u32 = OFFLOAD_HOST_CALL + 5;
const EMISSARY_CALL: u32 = (b'e' as u32) << 24 | 1;

const NOOP: u32 = LIBC;
const EXIT: u32 = LIBC + 1;
const WRITE_STDOUT: u32 = LIBC + 2;
const WRITE_STDERR: u32 = LIBC + 3;
const WRITE_STREAM: u32 = LIBC + 4;
const PUTS: u32 = LIBC + 5;
const FREAD: u32 = LIBC + 6;
const FGETS: u32 = LIBC + 7;
const FOPEN: u32 = LIBC + 8;
const FCLOSE: u32 = LIBC + 9;
const MALLOC: u32 = LIBC + 10;
const FREE: u32 = LIBC + 11;
const HOST_CALL: u32 = LIBC + 12;
const ABORT: u32 = LIBC + 13;
const FEOF: u32 = LIBC + 14;
const FERROR: u32 = LIBC + 15;
const CLEARERR: u32 = LIBC + 16;
const FSEEK: u32 = LIBC + 17;
const FTELL: u32 = LIBC + 18;
const FFLUSH: u32 = LIBC + 19;
const UNGETC: u32 = LIBC + 20;
const PRINTF_STDOUT: u32 = LIBC + 21;
const PRINTF_STDERR: u32 = LIBC + 22;
const PRINTF_STREAM: u32 = LIBC + 23;
const PACKED_PRINTF_STDOUT: u32 = LIBC + 24;
const PACKED_PRINTF_STDERR: u32 = LIBC + 25;
const PACKED_PRINTF_STREAM: u32 = LIBC + 26;
const REMOVE: u32 = LIBC + 27;
const RENAME: u32 = LIBC + 28;
const SYSTEM: u32 = LIBC + 29;

/// A kernel has asked to end the process.
static EXIT_REQUESTED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn quick_exit(status: c_int) -> !;
}

/// A request that cannot be served ends the process, since its kernel would wait for ever.
pub fn serve_request(port: &mut Port, heap: &Heap) -> Exchange<()> {
    if callback::dispatch_to_callbacks(port).unwrap_or_else(|error| abort_request(port, error)) {
        return Ok(());
    }
    let opcode = if port.channel.version == Version::Llvm19 { LIBC | port.opcode & 0xffff } else { port.opcode };
    // SAFETY: a kernel is the program's own code, and passes what the C function that it called requires.
    unsafe {
        match opcode {
            NOOP => port.receive_packets().map(drop),
            EXIT => {
                let status = receive_exit_status(port)?;
                // Exit handlers would wait for kernels that wait for this thread.
                libc::fflush(std::ptr::null_mut());
                quick_exit(status)
            }
            ABORT => {
                receive_exit_status(port)?;
                error::abort_with_error(&error!("a kernel on device {} called abort", port.channel.device.number))
            }
            MALLOC | AMD_MALLOC => serve_malloc(port, heap),
            FREE | AMD_FREE => serve_free(port, heap),
            AMD_ALLOCATE_BUFFER => serve_malloc(port, &Heap::for_host_buffers(port.channel.device)),
            AMD_FREE_BUFFER => serve_free(port, &Heap::for_host_buffers(port.channel.device)),
            AMD_EMISSARY_CALL | EMISSARY_CALL => emissary::serve_call(port, abort_request),
            HOST_CALL | OFFLOAD_HOST_CALL => call_host(port),
            WRITE_STDOUT => stdio::serve_write(port, Destination::Stdout, b""),
            WRITE_STDERR => stdio::serve_write(port, Destination::Stderr, b""),
            WRITE_STREAM => stdio::serve_write(port, Destination::Named, b""),
            PUTS => stdio::serve_write(port, Destination::Stdout, b"\n"),
            PRINTF_STDOUT => stdio::serve_printf(port, Destination::Stdout, Packing::Aligned),
            PRINTF_STDERR => stdio::serve_printf(port, Destination::Stderr, Packing::Aligned),
            PRINTF_STREAM => stdio::serve_printf(port, Destination::Named, Packing::Aligned),
            PACKED_PRINTF_STDOUT => stdio::serve_printf(port, Destination::Stdout, Packing::Tight),
            PACKED_PRINTF_STDERR => stdio::serve_printf(port, Destination::Stderr, Packing::Tight),
            PACKED_PRINTF_STREAM => stdio::serve_printf(port, Destination::Named, Packing::Tight),
            FREAD => stdio::serve_fread(port),
            FGETS => stdio::serve_fgets(port),
            FOPEN => stdio::serve_fopen(port),
            FCLOSE => port.reply_with_word(|[file, ..]| libc::fclose(stdio::resolve_stream(file)) as u64),
            FEOF => port.reply_with_word(|[file, ..]| libc::feof(stdio::resolve_stream(file)) as u64),
            FERROR => port.reply_with_word(|[file, ..]| libc::ferror(stdio::resolve_stream(file)) as u64),
            CLEARERR => port.reply_with_word(|[file, ..]| {
                libc::clearerr(stdio::resolve_stream(file));
                0
            }),
            FSEEK => port.reply_with_word(|[file, to, from, ..]| {
                libc::fseek(stdio::resolve_stream(file), to as _, from as _) as u64
            }),
            FTELL => port.reply_with_word(|[file, ..]| libc::ftell(stdio::resolve_stream(file)) as u64),
            FFLUSH => port.reply_with_word(|[file, ..]| libc::fflush(stdio::resolve_stream(file)) as u64),
            UNGETC => {
                port.reply_with_word(|[byte, file, ..]| libc::ungetc(byte as c_int, stdio::resolve_stream(file)) as u64)
            }
            REMOVE => stdio::call_with_string(port, libc::remove),
            RENAME => stdio::serve_rename(port),
            SYSTEM => stdio::call_with_string(port, libc::system),
            _ => {
                abort_request(port, error!("neither offramp nor a callback from __tgt_register_rpc_callback serves it"))
            }
        }
    }
}

fn serve_malloc(port: &mut Port, heap: &Heap) -> Exchange<()> {
    port.reply_with_word(|[size, ..]| heap.allocate_block(size as usize) as u64)
}

fn serve_free(port: &mut Port, heap: &Heap) -> Exchange<()> {
    port.receive_packets().map(|packets| packets.iter().for_each(|packet| heap.free_block(packet[0] as usize)))
}

fn abort_request(port: &Port, cause: Error) -> ! {
    let device = port.channel.device.number;
    error::abort_with_error(
        &cause.add_context(format_args!("a kernel on device {device} made the RPC request {:#x}", port.opcode)),
    )
}

/// The warp makes sure that the server listens, sends a status, and ends without waiting.
fn receive_exit_status(port: &mut Port) -> Exchange<c_int> {
    EXIT_REQUESTED.store(true, SeqCst);
    port.reply_with_word(|_| 0)?;
    Ok(port.receive_packets()?.first().map_or(0, |packet| packet[0] as c_int))
}

/// The program runs on once a kernel that called `exit` has ended. This keeps it from exiting with its own status.
pub fn wait_for_kernel_exit() {
    // Bounded, since the kernel may have faulted before it sent its status.
    for _ in (0..1000).take_while(|_| EXIT_REQUESTED.load(SeqCst)) {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// # Safety
/// Each active lane of `port` must name a host function that takes its bytes.
unsafe fn call_host(port: &mut Port) -> Exchange<()> {
    let mut arguments = port.receive_bytes()?.into_iter();
    port.reply_with_word(|[function, ..]| {
        let bytes = arguments.next().expect("one for each lane");
        let mut aligned = vec![0u128; bytes.len().div_ceil(16)];
        // SAFETY: the copy fits, and the lane names a host function that takes these bytes.
        unsafe {
            aligned.as_mut_ptr().cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
            let function = std::mem::transmute::<u64, unsafe extern "C" fn(*mut c_void) -> u64>(function);
            function(aligned.as_mut_ptr().cast())
        }
    })
}
