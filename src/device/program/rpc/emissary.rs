//! The "emissary" requests of AMD's compilers: a call of a host function, with its arguments in one buffer.

mod fortran;

use super::format::{Format, Packing};
use super::heap::Heap;
use super::port::{Exchange, Port};
use super::stdio;
use crate::error::Result;
use std::ffi::CString;

const FORTRAN_API: u64 = 1;
const PRINT_API: u64 = 2;
const PRINTF: u64 = 1;
const FPRINTF: u64 = 2;
/// In the low half of an argument's key. Other values there are a width in bits, or 0 for a pointer.
const STRING_KEY: u16 = 1;

#[derive(Clone)]
enum Argument {
    Word(u64),
    /// With its last byte, which the kernel has set to NUL.
    Text(Vec<u8>),
}

impl Argument {
    fn get_word(&self) -> u64 {
        if let Argument::Word(word) = self { *word } else { 0 }
    }

    fn get_text(&self) -> &[u8] {
        if let Argument::Text(text) = self { text } else { b"" }
    }

    fn make_c_string(&self) -> CString {
        stdio::make_c_string(self.get_text().iter().copied())
    }
}

fn read_integer(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    Some(bytes.get(offset..offset + width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// A buffer has the length of all but its strings, a count, a key for each argument, the arguments at their natural
/// alignment, and the strings. A string's argument is its length.
fn parse_arguments(buffer: &[u8]) -> Option<Vec<Argument>> {
    let mut text_offset = read_integer(buffer, 0, 4)? as usize;
    let fields = buffer.get(..text_offset)?;
    let count = read_integer(fields, 4, 4)? as usize;
    let mut offset = 8 + 4 * count;
    let parse_argument = |index| {
        let key = read_integer(fields, 8 + 4 * index, 2)? as u16;
        let width = if key == STRING_KEY || key == 32 { 4 } else { [0, 64].contains(&key).then_some(8)? };
        offset = offset.next_multiple_of(width) + width;
        let value = read_integer(fields, offset - width, width)?;
        if key != STRING_KEY {
            return Some(Argument::Word(value));
        }
        text_offset += value as usize;
        Some(Argument::Text(buffer.get(text_offset - value as usize..text_offset)?.into()))
    };
    (0..count).map(parse_argument).collect()
}

/// Each lane sends a buffer, or with older compilers the address of one from [`Heap::for_host_buffers`].
///
/// # Safety
/// Each call that `port` describes must be valid for its function.
pub unsafe fn serve_call(port: &mut Port, abort: fn(&Port, crate::error::Error) -> !) -> Exchange<()> {
    let (first, heap) = (port.receive_packets()?, Heap::for_host_buffers(port.channel.device));
    let blocks: Option<Vec<_>> =
        first.iter().map(|packet| Some((packet[0] as usize, heap.get_block_size(packet[0] as usize)?))).collect();
    let buffers = match blocks {
        None => port.receive_remaining_bytes(first)?,
        Some(blocks) => Vec::from_iter(blocks.into_iter().map(|(address, size)| {
            // SAFETY: the block is pinned host memory, and its lane waits for the reply.
            let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, size) }.to_vec();
            heap.free_block(address);
            bytes
        })),
    };
    // SAFETY: each call is valid for its function.
    let results = buffers.iter().map(|buffer| unsafe { call_function(port.channel.device.number, buffer) });
    let results = results.collect::<Result<Vec<_>>>().unwrap_or_else(|error| abort(port, error));
    port.send_words(results)
}

/// # Safety
/// The call in `buffer` must be valid for its function.
unsafe fn call_function(device: usize, buffer: &[u8]) -> Result<u64> {
    let arguments = parse_arguments(buffer);
    let Some([Argument::Word(id), arguments @ ..]) = arguments.as_deref() else {
        bail!("its emissary buffer of {} bytes is malformed", buffer.len());
    };
    // Later compilers moved both numbers up, to make room for the counts of transfers.
    let (api, function) = if id >> 48 == 0 { (id >> 32, id & 0xffff_ffff) } else { (id >> 48, id >> 32 & 0xffff) };
    // SAFETY: the arguments suit the function, so a stream is open.
    unsafe {
        match (api, function, arguments) {
            (PRINT_API, PRINTF, [format, values @ ..]) => {
                Ok(print_values(stdio::Destination::Stdout as u64, format, values))
            }
            (PRINT_API, FPRINTF, [stream, format, values @ ..]) => Ok(print_values(stream.get_word(), format, values)),
            (FORTRAN_API, ..) => fortran::serve_call(device, function, arguments),
            _ => {
                bail!("the emissary API {api}, function {function}, is unsupported; only printf and Fortran output are")
            }
        }
    }
}

/// # Safety
/// `stream` must name an open stream.
unsafe fn print_values(stream: u64, format: &Argument, values: &[Argument]) -> u64 {
    // A string's word is its position, counted from 1, in place of its address.
    let get_word =
        |(position, value): (u64, &Argument)| if let Argument::Word(word) = value { *word } else { position };
    let words: Vec<_> = (1..).zip(values).map(get_word).flat_map(u64::to_le_bytes).collect();
    let text = format.make_c_string();
    let format = Format::parse(text.as_bytes(), Packing::Words);
    let get_string = |position: u64| values.get(position as usize - 1).map(Argument::make_c_string).unwrap_or_default();
    let strings: Vec<_> = format.list_string_addresses(&words).into_iter().map(get_string).collect();
    // SAFETY: `stream` is open.
    let write = |output: Vec<u8>| unsafe { stdio::write_to_stream(&output, stdio::resolve_stream(stream)) } as u64;
    format.render_text(&words, &strings).map_or(u64::MAX, write)
}
