//! Reads the declarations of PTX text, and skips its instructions.

use super::symbols::{ImageSymbols, Parameter};
use std::iter::Peekable;

const PUNCTUATION: &[u8] = b",;()[]{}=";

/// Words and punctuation marks, without comments and strings.
struct Tokens<'a>(&'a [u8]);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let text = self.0.trim_ascii_start();
            let skipped: [(&[u8], &[u8]); 3] = [(b"//", b"\n"), (b"/*", b"*/"), (b"\"", b"\"")];
            if let Some((rest, end)) = skipped.iter().find_map(|(start, end)| Some((text.strip_prefix(*start)?, end))) {
                self.0 = &rest[rest.windows(end.len()).position(|window| window == *end)? + end.len()..];
                continue;
            }
            let ends_word = |byte: &u8| byte.is_ascii_whitespace() || PUNCTUATION.contains(byte) || *byte == b'/';
            let token;
            (token, self.0) = text.split_at_checked(text.iter().position(ends_word).unwrap_or(text.len()).max(1))?;
            return Some(token);
        }
    }
}

struct Declaration<'a> {
    name: &'a [u8],
    size: usize,
    align: usize,
}

fn accept_token(tokens: &mut Peekable<Tokens>, word: &str) -> bool {
    tokens.next_if_eq(&word.as_bytes()).is_some()
}

fn parse_number(digits: &[u8]) -> Option<usize> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Such as `.align 8 .b8 name[48]`, or `.u64 .ptr .align 1 name`, whose alignment is the pointee's.
fn parse_declaration<'a>(tokens: &mut Peekable<Tokens<'a>>) -> Option<Declaration<'a>> {
    let (mut element, mut lanes, mut align) = (0, 1, None);
    let name = loop {
        match tokens.next()? {
            [b'.', .., b'a', b'l', b'i', b'g', b'n'] => {
                align = align.or(parse_number(tokens.next()?).filter(|_| element == 0))
            }
            b".attribute" => _ = tokens.find(|token| *token == b")"),
            b".f16x2" => element = 4,
            [b'.', b'v', count @ ..] => lanes = parse_number(count).unwrap_or(lanes),
            [b'.', b'b' | b'u' | b's' | b'f', bits @ ..] => {
                element = parse_number(bits).map_or(element, |bits| bits / 8)
            }
            [b'.', ..] => {}
            name => break name,
        }
    };
    let mut size = element.checked_mul(lanes)?;
    let align = Some(align.unwrap_or(size)).filter(|align| align.is_power_of_two())?;
    while accept_token(tokens, "[") {
        size = size.checked_mul(parse_number(tokens.next()?)?)?;
        accept_token(tokens, "]");
    }
    Some(Declaration { name, size, align })
}

fn parse_kernel<'a>(tokens: &mut Peekable<Tokens<'a>>) -> Option<(&'a [u8], Vec<Parameter>)> {
    let (name, mut parameters) = (tokens.next()?, Vec::<Parameter>::new());
    while (accept_token(tokens, "(") || accept_token(tokens, ",")) && accept_token(tokens, ".param") {
        let Declaration { size, align, .. } = parse_declaration(tokens)?;
        parameters.push(Parameter::append_after(
            parameters.last().map_or(0, |last| last.get_end_offset()),
            size,
            align,
        )?);
    }
    Some((name, parameters))
}

pub fn read_declarations(text: &[u8], contents: &mut ImageSymbols) {
    let (mut tokens, mut depth, mut previous) = (Tokens(text).peekable(), 0usize, &[][..]);
    while let Some(token) = tokens.next() {
        match token {
            b"{" | b"(" => depth += 1,
            b"}" | b")" => depth = depth.saturating_sub(1),
            _ if depth > 0 || previous == b".extern" => {}
            b".entry" => {
                if let Some((name, parameters)) = parse_kernel(&mut tokens) {
                    contents.add_kernel(name, Some(parameters));
                }
            }
            b".global" | b".const" => {
                if let Some(Declaration { name, size, .. }) = parse_declaration(&mut tokens) {
                    contents.add_variable(name, size, false);
                }
            }
            _ => {}
        }
        previous = token;
    }
}
