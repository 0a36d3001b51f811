//! Requests for `<stdio.h>` that take several packets. They use the program's own streams, so output stays in order.

use super::format::{Format, Packing};
use super::port::{Exchange, Port, iter_bytes};
use libc::FILE;
use std::ffi::{CStr, CString, c_char, c_int};

unsafe extern "C" {
    static mut stdin: *mut FILE;
    static mut stdout: *mut FILE;
    static mut stderr: *mut FILE;
}

/// The numbers are a kernel's names for the standard streams.
#[derive(Clone, Copy)]
pub enum Destination {
    /// The request's first packet names the stream.
    Named = 0,
    Stdout = 2,
    Stderr = 3,
}

/// A kernel names a standard stream in the two low bits, and any other by the host's pointer.
pub fn resolve_stream(name: u64) -> *mut FILE {
    // SAFETY: the C library defines these variables.
    unsafe { [name as *mut FILE, stdin, stdout, stderr][name as usize & 3] }
}

fn receive_streams(port: &mut Port, destination: Destination) -> Exchange<Vec<*mut FILE>> {
    Ok(match destination {
        Destination::Named => port.receive_packets()?.iter().map(|packet| resolve_stream(packet[0])).collect(),
        standard => vec![resolve_stream(standard as u64); port.count_active_lanes()],
    })
}

pub fn make_c_string(bytes: impl IntoIterator<Item = u8>) -> CString {
    CString::new(bytes.into_iter().take_while(|&byte| byte != 0).collect::<Vec<_>>()).expect("no NUL")
}

fn receive_strings(port: &mut Port) -> Exchange<Vec<CString>> {
    Ok(port.receive_bytes()?.into_iter().map(make_c_string).collect())
}

/// One call, so that no other thread's output lands inside.
///
/// # Safety
/// `file` must be an open stream.
pub unsafe fn write_to_stream(bytes: &[u8], file: *mut FILE) -> usize {
    // SAFETY: the stream is open.
    unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), file) }
}

/// # Safety
/// Each stream that `port` names must be open.
pub unsafe fn serve_write(port: &mut Port, destination: Destination, suffix: &[u8]) -> Exchange<()> {
    let (files, texts) = (receive_streams(port, destination)?, port.receive_bytes()?);
    // SAFETY: each lane's stream is open.
    port.send_words(
        texts.iter().zip(files).map(|(text, file)| unsafe { write_to_stream(&[text, suffix].concat(), file) } as u64),
    )
}

/// The kernel cannot tell how long its arguments are, nor which are strings, so the server asks for both.
///
/// # Safety
/// Each stream that `port` names must be open.
pub unsafe fn serve_printf(port: &mut Port, destination: Destination, packing: Packing) -> Exchange<()> {
    let (files, texts) = (receive_streams(port, destination)?, receive_strings(port)?);
    let formats: Vec<_> = texts.iter().map(|text| Format::parse(text.as_bytes(), packing)).collect();
    port.send_words(formats.iter().map(|format| format.argument_bytes as u64))?;
    let arguments = port.receive_bytes()?;

    let string_addresses: Vec<_> =
        formats.iter().zip(&arguments).map(|(format, bytes)| format.list_string_addresses(bytes)).collect();
    let mut strings = vec![Vec::new(); string_addresses.len()];
    for round in 0..string_addresses.iter().map(Vec::len).max().unwrap_or(0) {
        port.send_packets(string_addresses.iter().map(|addresses| [0, addresses.get(round).copied().unwrap_or(0)]))?;
        strings.iter_mut().zip(receive_strings(port)?).for_each(|(strings, string)| strings.push(string));
    }

    // A round in which no lane is asked for a string is the last, and carries the results.
    port.send_packets((0..files.len()).map(|lane| match formats[lane].render_text(&arguments[lane], &strings[lane]) {
        // SAFETY: each lane's stream is open.
        Some(text) if unsafe { write_to_stream(&text, files[lane]) } == text.len() => [text.len() as u64, 0],
        _ => [u64::MAX, 0],
    }))
}

/// # Safety
/// Each stream that `port` names must be open.
pub unsafe fn serve_fread(port: &mut Port) -> Exchange<()> {
    let read = |[size, file, ..]: [u64; 8]| {
        let mut bytes = vec![0u8; size as usize];
        // SAFETY: the buffer has the size given, and the stream is open.
        let count = unsafe { libc::fread(bytes.as_mut_ptr().cast(), 1, bytes.len(), resolve_stream(file)) };
        bytes.truncate(count);
        bytes
    };
    let strings: Vec<_> = port.receive_packets()?.into_iter().map(read).collect();
    port.send_bytes(&strings)?;
    port.send_words(strings.iter().map(|string| string.len() as u64))
}

/// No bytes at all stand for the null that `fgets` returns.
///
/// # Safety
/// Each stream that `port` names must be open.
pub unsafe fn serve_fgets(port: &mut Port) -> Exchange<()> {
    let read = |[size, file, ..]: [u64; 8]| {
        let mut buffer = vec![0u8; (size as c_int).max(0) as usize];
        // SAFETY: the buffer has the size given, and the stream is open.
        let found = !unsafe { libc::fgets(buffer.as_mut_ptr().cast(), size as c_int, resolve_stream(file)) }.is_null();
        let line = CStr::from_bytes_until_nul(&buffer).ok().filter(|_| found);
        line.map_or(Vec::new(), |line| line.to_bytes_with_nul().to_vec())
    };
    let lines: Vec<_> = port.receive_packets()?.into_iter().map(read).collect();
    port.send_bytes(&lines)
}

pub fn serve_fopen(port: &mut Port) -> Exchange<()> {
    let mut paths = receive_strings(port)?.into_iter();
    port.reply_with_word(|mode| {
        let (path, mode) = (paths.next().expect("one for each lane"), make_c_string(iter_bytes(&mode)));
        // SAFETY: both are C strings.
        (unsafe { libc::fopen(path.as_ptr(), mode.as_ptr()) }) as u64
    })
}

pub fn serve_rename(port: &mut Port) -> Exchange<()> {
    let (old, new) = (receive_strings(port)?, receive_strings(port)?);
    // SAFETY: both are C strings.
    port.send_words(old.iter().zip(&new).map(|(old, new)| unsafe { libc::rename(old.as_ptr(), new.as_ptr()) } as u64))
}

/// # Safety
/// `function` must accept any C string.
pub unsafe fn call_with_string(
    port: &mut Port,
    function: unsafe extern "C" fn(*const c_char) -> c_int,
) -> Exchange<()> {
    let strings = receive_strings(port)?;
    // SAFETY: `function` accepts any C string.
    port.send_words(strings.iter().map(|string| unsafe { function(string.as_ptr()) } as u64))
}
