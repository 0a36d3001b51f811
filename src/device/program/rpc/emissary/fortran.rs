//! Fortran's `print` and `write` from amdflang's kernels, through the program's own Fortran runtime.

use super::Argument;
use crate::device::program::host_functions::find_host_function;
use crate::error::Result;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null;
use std::sync::Mutex;

const BEGIN_LIST_OUTPUT: u64 = 1;
const OUTPUT_ASCII: u64 = 2;
const OUTPUT_INTEGER_32: u64 = 3;
const END_STATEMENT: u64 = 4;
const OUTPUT_INTEGER_8: u64 = 5;
const OUTPUT_INTEGER_16: u64 = 6;
const OUTPUT_INTEGER_64: u64 = 7;
const OUTPUT_REAL_32: u64 = 8;
const OUTPUT_REAL_64: u64 = 9;
const OUTPUT_COMPLEX_32: u64 = 10;
const OUTPUT_COMPLEX_64: u64 = 11;
const OUTPUT_LOGICAL: u64 = 12;
const ABORT: u64 = 13;
const STOP_WITH_TEXT: u64 = 14;
const BEGIN_FORMATTED_OUTPUT: u64 = 15;
const STOP: u64 = 16;

type Cookie = *const c_void;
type Statement = Vec<(u64, Vec<Argument>)>;

/// The calls of each thread's unfinished statement, by device, team and thread. The runtime allows only one statement
/// on a unit at a time.
static STATEMENTS: Mutex<BTreeMap<(usize, u64, u64), Statement>> = Mutex::new(BTreeMap::new());
static FUNCTIONS: Mutex<BTreeMap<&CStr, unsafe extern "C" fn()>> = Mutex::new(BTreeMap::new());

/// Calls a function of the runtime. Needs an `unsafe` block around it.
macro_rules! call_runtime {
    ($name:literal($($value:expr => $type:ty),*) -> $result:ty) => {
        std::mem::transmute::<unsafe extern "C" fn(), unsafe extern "C" fn($($type),*) -> $result>(find_function($name)?)($($value),*)
    };
}

fn find_function(name: &'static CStr) -> Result<unsafe extern "C" fn()> {
    let known = FUNCTIONS.lock().expect("a panic aborts").get(name).copied();
    // SAFETY: `call_runtime` gives the pointer its real type before the call.
    let function = known.or_else(|| unsafe { find_host_function(name) });
    let function = function.ok_or_else(|| error!("the program's Fortran runtime lacks {name:?}; do not strip it"))?;
    FUNCTIONS.lock().expect("a panic aborts").insert(name, function);
    Ok(function)
}

/// The arguments are the thread, the thread count, the team, the team count, and then the function's own.
///
/// # Safety
/// The calls of each thread must form valid statements.
pub(super) unsafe fn serve_call(device: usize, function: u64, arguments: &[Argument]) -> Result<u64> {
    let [thread, _, team, _, arguments @ ..] = arguments else { bail!("the Fortran call {function} names no thread") };
    match (function, arguments) {
        (ABORT, _) => bail!("it called ABORT"),
        (STOP, [code, ..]) => bail!("it executed STOP {}", code.get_word() as c_int),
        (STOP_WITH_TEXT, [text, ..]) => bail!("it executed STOP {:?}", text.make_c_string()),
        _ => {}
    }
    let (mut statements, key) =
        (STATEMENTS.lock().expect("a panic aborts"), (device, team.get_word(), thread.get_word()));
    statements.entry(key).or_default().push((function, arguments.into()));
    if function != END_STATEMENT {
        // A cookie that is not null, or true.
        return Ok(1);
    }
    let mut statement = statements.remove(&key).expect("it was just extended");
    drop(statements);
    // SAFETY: the statement is valid.
    unsafe { run_statement(&mut statement) }
}

/// The kernel has replaced the last character of each string with NUL.
fn restore_last_character(text: &mut [u8], length: u64, character: u8) -> &[u8] {
    let length = text.len().min(length as usize);
    text[..length].last_mut().filter(|last| **last == 0).into_iter().for_each(|last| *last = character);
    &text[..length]
}

/// # Safety
/// `statement` must be valid for the runtime, to which it keeps its format alive.
unsafe fn run_statement(statement: &mut Statement) -> Result<u64> {
    use Argument::{Text, Word};
    let (mut cookie, real) = (null::<c_void>(), |bits: &u64| f64::from_bits(*bits));
    // SAFETY: the types are those of flang's `io-api.h`, and the cookie is that of the open statement.
    unsafe {
        for (function, arguments) in statement {
            _ = match (*function, &mut arguments[..]) {
                (BEGIN_LIST_OUTPUT, [Word(unit), ..]) => {
                    cookie = call_runtime!(c"_FortranAioBeginExternalListOutput"(
                        *unit as c_int => c_int, null() => *const u8, 0 => c_int) -> Cookie);
                    continue;
                }
                (BEGIN_FORMATTED_OUTPUT, [Text(format), Word(length), _, Word(unit), ..]) => {
                    let format = restore_last_character(format, *length, b')');
                    cookie = call_runtime!(c"_FortranAioBeginExternalFormattedOutput"(
                        format.as_ptr() => *const u8, format.len() => usize, null() => *const u8,
                        *unit as c_int => c_int, null() => *const u8, 0 => c_int) -> Cookie);
                    continue;
                }
                _ if cookie.is_null() => bail!("the Fortran call {function} is outside an output statement"),
                (END_STATEMENT, _) => {
                    return Ok(call_runtime!(c"_FortranAioEndIoStatement"(cookie => Cookie) -> c_int) as u64);
                }
                (OUTPUT_ASCII, [_, Text(text), Word(length)]) => {
                    let text = restore_last_character(text, *length, b' ');
                    call_runtime!(c"_FortranAioOutputAscii"(
                        cookie => Cookie, text.as_ptr() => *const u8, text.len() => usize) -> bool)
                }
                (OUTPUT_INTEGER_8, [_, Word(value)]) => {
                    call_runtime!(c"_FortranAioOutputInteger8"(cookie => Cookie, *value as i8 => i8) -> bool)
                }
                (OUTPUT_INTEGER_16, [_, Word(value)]) => {
                    call_runtime!(c"_FortranAioOutputInteger16"(cookie => Cookie, *value as i16 => i16) -> bool)
                }
                (OUTPUT_INTEGER_32, [_, Word(value)]) => {
                    call_runtime!(c"_FortranAioOutputInteger32"(cookie => Cookie, *value as i32 => i32) -> bool)
                }
                (OUTPUT_INTEGER_64, [_, Word(value)]) => {
                    call_runtime!(c"_FortranAioOutputInteger64"(cookie => Cookie, *value => u64) -> bool)
                }
                (OUTPUT_REAL_32, [_, Word(value)]) => {
                    call_runtime!(c"_FortranAioOutputReal32"(cookie => Cookie, real(value) as f32 => f32) -> bool)
                }
                (OUTPUT_REAL_64, [_, Word(value)]) => {
                    call_runtime!(c"_FortranAioOutputReal64"(cookie => Cookie, real(value) => f64) -> bool)
                }
                (OUTPUT_COMPLEX_32, [_, Word(x), Word(y)]) => call_runtime!(c"_FortranAioOutputComplex32"(
                    cookie => Cookie, real(x) as f32 => f32, real(y) as f32 => f32) -> bool),
                (OUTPUT_COMPLEX_64, [_, Word(x), Word(y)]) => call_runtime!(c"_FortranAioOutputComplex64"(
                    cookie => Cookie, real(x) => f64, real(y) => f64) -> bool),
                (OUTPUT_LOGICAL, [_, Word(value)]) => {
                    call_runtime!(c"_FortranAioOutputLogical"(cookie => Cookie, *value != 0 => bool) -> bool)
                }
                (_, arguments) => {
                    bail!("the Fortran call {function} with {} arguments is unsupported", arguments.len())
                }
            };
        }
    }
    unreachable!("a statement ends with END_STATEMENT")
}
