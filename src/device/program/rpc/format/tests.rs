use super::*;
use proptest::prelude::*;
use proptest::sample::select;

#[derive(Clone, Debug)]
enum Argument {
    Int(i32),
    Word(u64),
    Text(CString),
}

/// An x86-64 `va_list` whose registers are used up, so that every argument is the next word of `stack`.
#[repr(C)]
struct VaList {
    integer_offset: u32,
    float_offset: u32,
    stack: *const u64,
    registers: usize,
}

unsafe extern "C" {
    fn vsnprintf(buffer: *mut u8, size: usize, format: *const c_char, arguments: *mut VaList) -> c_int;
}

/// The C library's answer for the whole format at once.
fn format_on_host(format: &str, arguments: &[Argument]) -> Vec<u8> {
    let word = |argument: &Argument| match argument {
        Argument::Int(value) => *value as u64,
        Argument::Word(value) => *value,
        Argument::Text(text) => text.as_ptr() as u64,
    };
    let (stack, format) = (arguments.iter().map(word).collect::<Vec<_>>(), CString::new(format).unwrap());
    let mut list = VaList { integer_offset: 48, float_offset: 176, stack: stack.as_ptr(), registers: 0 };
    let mut buffer = vec![0; 8192];
    // SAFETY: the buffer has the size given, and the arguments were made for the format.
    let length = unsafe { vsnprintf(buffer.as_mut_ptr(), buffer.len(), format.as_ptr(), &mut list) };
    buffer[..length as usize].to_vec()
}

/// Plays the kernel's part. A string's device address is its position, counted from one.
fn format_on_device(format: &str, arguments: &[Argument], packing: Packing) -> Vec<u8> {
    let mut packed = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        if packing == Packing::Aligned && !matches!(argument, Argument::Int(_)) {
            packed.resize(packed.len().next_multiple_of(8), 0xa5);
        }
        match argument {
            Argument::Int(value) => packed.extend(value.to_le_bytes()),
            Argument::Word(value) => packed.extend(value.to_le_bytes()),
            Argument::Text(_) => packed.extend((index + 1).to_le_bytes()),
        }
    }
    let format = Format::parse(format.as_bytes(), packing);
    assert_eq!(format.argument_bytes, packed.len());
    let fetch = |address: u64| match &arguments[address as usize - 1] {
        Argument::Text(text) => text.clone(),
        other => panic!("{other:?} is no string"),
    };
    format
        .render_text(&packed, &format.list_string_addresses(&packed).into_iter().map(fetch).collect::<Vec<_>>())
        .unwrap()
}

fn generate_value() -> impl Strategy<Value = (String, Argument)> {
    let spelled = |lengths: &'static [&str], letters: &str| {
        (select(lengths), select(letters.chars().collect::<Vec<_>>())).prop_map(|(a, b)| format!("{a}{b}"))
    };
    let text = select(&["", "a", "100%d", "longer than any width in this test"][..]);
    prop_oneof![
        (spelled(&["", "h", "hh"], "diuoxX"), any::<i32>().prop_map(Argument::Int)),
        (spelled(&["l", "ll", "j", "z", "t"], "diuoxX"), any::<u64>().prop_map(Argument::Word)),
        (spelled(&["", "l"], "fFeEgGaA"), prop::num::f64::ANY.prop_map(|value| Argument::Word(value.to_bits()))),
        (spelled(&[""], "c"), (0..256).prop_map(Argument::Int)),
        (spelled(&[""], "p"), any::<u64>().prop_map(Argument::Word)),
        (spelled(&[""], "s"), text.prop_map(|text| Argument::Text(CString::new(text).unwrap()))),
        (spelled(&[""], "sp"), Just(Argument::Word(0))),
    ]
}

/// Some text and one conversion.
fn generate_segment() -> impl Strategy<Value = (String, Vec<Argument>)> {
    let text = select(&["", " ", "%%", "d*s", "\n", "é%%d"][..]);
    let flags = prop::collection::vec(select(&["-", "+", " ", "#", "0"][..]), 0..4);
    let (width, precision) = (select(&["", "1", "17", "*"][..]), select(&["", ".", ".0", ".12", ".*"][..]));
    (text, flags, width, precision, [-20..20, -20..20], generate_value()).prop_map(
        |(text, flags, width, precision, numbers, (ending, value))| {
            let stars = [width, precision].into_iter().zip(numbers).filter(|(part, _)| part.ends_with('*'));
            let arguments = stars.map(|(_, number)| Argument::Int(number)).chain([value]).collect();
            (format!("{text}%{}{width}{precision}{ending}", flags.concat()), arguments)
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn output_is_the_c_librarys(segments in prop::collection::vec(generate_segment(), 0..7)) {
        let (format, arguments): (String, Vec<_>) = segments.into_iter().unzip();
        let arguments = arguments.concat();
        for packing in [Packing::Aligned, Packing::Tight] {
            prop_assert_eq!(format_on_device(&format, &arguments, packing), format_on_host(&format, &arguments));
        }
    }

    /// Nonsense must never reach the C library as a conversion that takes an argument it was not given.
    #[test]
    fn any_format_reads_only_its_declared_arguments(text in prop::collection::vec(select(&b"%%%*.1$lLwhsndfm"[..]), 0..12)) {
        let format = Format::parse(&text, Packing::Tight);
        let arguments = [1, 0, 0, 0].repeat(format.argument_bytes / 4);
        let strings = vec![c"x".to_owned(); format.list_string_addresses(&arguments).len()];
        prop_assert!(format.render_text(&arguments, &strings).is_some());
    }
}

#[test]
fn gpu_specific_conversions_are_rendered() {
    let (half, seven) = (Argument::Word(0.5f64.to_bits()), Argument::Int(7));
    let render = |format, arguments: &[Argument]| format_on_device(format, arguments, Packing::Aligned);
    assert_eq!(render("%.2Lf %d", &[half, seven.clone()]), b"0.50 7");
    assert_eq!(render("a%nb%d", &[Argument::Word(8), seven.clone()]), b"ab7");
    assert_eq!(render("%1$d %m %y %d %", &[seven]), b"%1$d %m %y 7 %");
    assert_eq!(render("%w8d %w64x", &[Argument::Int(257), Argument::Word(1 << 32)]), b"1 100000000");
}
