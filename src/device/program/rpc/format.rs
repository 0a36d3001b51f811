//! A `printf` format, applied to arguments as a GPU lays them out. The C library renders each conversion.

use std::ffi::{CString, c_char, c_int};

unsafe extern "C" {
    fn asprintf(text: *mut *mut c_char, format: *const c_char, ...) -> c_int;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Each argument is aligned to its size, as on NVIDIA GPUs.
    Aligned,
    /// There is no padding, as on AMD GPUs.
    Tight,
    /// Each argument is in a word of its own.
    Words,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    Int,
    Long,
    Double,
    String,
    /// `%n`, which cannot write to the device's memory from here.
    Ignored,
}

/// Offsets are into the kernel's arguments.
struct Conversion {
    /// The conversion as the host's `printf` must see it.
    text: CString,
    /// The offsets of a width or precision given as `*`.
    star_offsets: Vec<usize>,
    value: Type,
    offset: usize,
}

enum Segment<'a> {
    Text(&'a [u8]),
    Conversion(Conversion),
}

pub struct Format<'a> {
    segments: Vec<Segment<'a>>,
    packing: Packing,
    pub argument_bytes: usize,
}

/// Each length modifier, longest first, and what the host takes in its place for an integer.
const LENGTHS: [(&str, &str); 13] = [
    ("w16", "h"),
    ("w32", ""),
    ("w64", "l"),
    ("w8", "hh"),
    ("hh", "hh"),
    ("ll", "l"),
    ("h", "h"),
    ("l", "l"),
    ("j", "l"),
    ("z", "l"),
    ("t", "l"),
    ("q", "l"),
    ("L", "l"),
];

fn skip_bytes<'a>(text: &'a [u8], set: &[u8]) -> &'a [u8] {
    &text[text.iter().take_while(|byte| set.contains(byte)).count()..]
}

/// Zero where the kernel sent too little.
fn read_argument<const BYTES: usize>(arguments: &[u8], offset: usize) -> [u8; BYTES] {
    arguments.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; BYTES])
}

impl<'a> Format<'a> {
    /// `text` holds no NUL. What is not a conversion of standard C, such as `%1$d` or `%m`, stays as it is.
    pub fn parse(mut text: &'a [u8], packing: Packing) -> Self {
        let mut format = Self { segments: Vec::new(), packing, argument_bytes: 0 };
        while !text.is_empty() {
            let plain = 1 + text[1..].iter().take_while(|&&byte| byte != b'%').count();
            let (segment, rest) =
                format.parse_conversion(text).unwrap_or((Segment::Text(&text[..plain]), &text[plain..]));
            format.segments.push(segment);
            text = rest;
        }
        format
    }

    /// The conversion at the start of `text`, and what follows it.
    fn parse_conversion(&mut self, text: &'a [u8]) -> Option<(Segment<'a>, &'a [u8])> {
        let skip_number = |text: &'a [u8]| text.strip_prefix(b"*").unwrap_or_else(|| skip_bytes(text, b"0123456789"));
        let rest = skip_number(skip_bytes(text.strip_prefix(b"%")?, b"-+ #0'"));
        let rest = rest.strip_prefix(b".").map_or(rest, skip_number);
        let head = &text[..text.len() - rest.len()];
        let (given, length) = LENGTHS.into_iter().find(|(given, _)| rest.starts_with(given.as_bytes())).unzip();
        let (&letter, rest) = rest[given.map_or(0, str::len)..].split_first()?;
        let (value, length) = match (letter, length.unwrap_or("")) {
            (b'%', _) => return Some((Segment::Text(b"%"), rest)),
            (b'd' | b'i' | b'u' | b'o' | b'x' | b'X' | b'b' | b'B', "l") => (Type::Long, "l"),
            (b'd' | b'i' | b'u' | b'o' | b'x' | b'X' | b'b' | b'B', length) | (b'c', length @ "l") => {
                (Type::Int, length)
            }
            (b'c', _) => (Type::Int, ""),
            // A GPU's `long double` is a `double`.
            (b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A', _) => (Type::Double, ""),
            (b'p', _) => (Type::Long, ""),
            (b's', _) => (Type::String, ""),
            (b'n', _) => (Type::Ignored, ""),
            _ => return None,
        };
        let star_offsets = head.iter().filter(|&&byte| byte == b'*').map(|_| self.append_argument(4)).collect();
        let offset = self.append_argument(if value == Type::Int { 4 } else { 8 });
        let text = CString::new([head, length.as_bytes(), &[letter]].concat()).expect("no NUL");
        Some((Segment::Conversion(Conversion { text, star_offsets, value, offset }), rest))
    }

    fn append_argument(&mut self, size: usize) -> usize {
        let offset = self.argument_bytes.next_multiple_of(match self.packing {
            Packing::Aligned => size,
            Packing::Tight => 1,
            Packing::Words => 8,
        });
        self.argument_bytes = offset + size;
        offset
    }

    /// The device addresses of the strings that [`Format::render_text`] needs, in order.
    pub fn list_string_addresses(&self, arguments: &[u8]) -> Vec<u64> {
        let address = |segment: &Segment| match segment {
            Segment::Conversion(Conversion { value: Type::String, offset, .. }) => {
                Some(read_argument(arguments, *offset))
            }
            _ => None,
        };
        self.segments.iter().filter_map(address).map(u64::from_le_bytes).filter(|&address| address != 0).collect()
    }

    /// `None` where `printf` would fail.
    pub fn render_text(&self, arguments: &[u8], strings: &[CString]) -> Option<Vec<u8>> {
        let (mut output, mut strings) = (Vec::new(), strings.iter());
        for segment in &self.segments {
            match segment {
                Segment::Text(text) => output.extend(*text),
                Segment::Conversion(conversion) => conversion.render_text(arguments, &mut strings, &mut output)?,
            }
        }
        Some(output)
    }
}

impl Conversion {
    fn render_text(
        &self,
        arguments: &[u8],
        strings: &mut std::slice::Iter<CString>,
        output: &mut Vec<u8>,
    ) -> Option<()> {
        let int = |offset| c_int::from_le_bytes(read_argument(arguments, offset));
        let long = u64::from_le_bytes(read_argument(arguments, self.offset));
        let mut text: *mut c_char = std::ptr::null_mut();
        macro_rules! print {
            ($value:expr) => {
                match self.star_offsets[..] {
                    [] => asprintf(&mut text, self.text.as_ptr(), $value),
                    [one] => asprintf(&mut text, self.text.as_ptr(), int(one), $value),
                    [width, precision, ..] => {
                        asprintf(&mut text, self.text.as_ptr(), int(width), int(precision), $value)
                    }
                }
            };
        }
        // SAFETY: the parser built one conversion that takes exactly these arguments; glibc accepts a null string.
        // On success `text` is an allocation of the length returned.
        unsafe {
            let length = match self.value {
                Type::Int => print!(int(self.offset)),
                Type::Long => print!(long),
                Type::Double => print!(f64::from_bits(long)),
                Type::String if long == 0 => print!(std::ptr::null::<c_char>()),
                Type::String => print!(strings.next()?.as_ptr()),
                Type::Ignored => return Some(()),
            };
            output.extend(std::slice::from_raw_parts(text.cast::<u8>(), usize::try_from(length).ok()?));
            libc::free(text.cast());
        }
        Some(())
    }
}

#[cfg(test)]
mod tests;
