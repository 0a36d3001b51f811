//! The text of an array section, which clang passes as an item's name under `-g`. It has what descriptors leave out.

use smallvec::SmallVec;

/// A bound, a length or a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Constant(u64),
    /// An expression whose value the text does not give.
    Unknown,
}

/// `[lower_bound:length:step]`, or a subscript, which has length 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triplet {
    pub lower_bound: Operand,
    pub length: Operand,
    pub step: Operand,
    pub is_subscript: bool,
}

/// The brackets at the end of a list item.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SectionSyntax<'a> {
    /// What precedes the brackets.
    pub array: &'a [u8],
    triplets: SmallVec<Triplet, 4>,
}

impl<'a> SectionSyntax<'a> {
    /// Text that does not end in a bracket has no dimensions.
    pub fn parse_text(mut text: &'a [u8]) -> Self {
        let mut triplets = SmallVec::new();
        while let Some((before, inside)) = split_last_brackets(text) {
            triplets.push(parse_triplet(inside));
            text = before;
        }
        triplets.reverse();
        Self { array: text, triplets }
    }

    /// A quick test: false for a `text` that cannot have a step.
    #[inline]
    pub fn may_have_step(text: &[u8]) -> bool {
        text.iter().filter(|&&byte| byte == b':').count() >= 2
    }

    /// Whether some dimension may skip elements.
    pub fn has_step(&self) -> bool {
        self.triplets.iter().any(|triplet| ![triplet.step, triplet.length].contains(&Operand::Constant(1)))
    }

    /// The subscripts before the first section, which no descriptor lists.
    pub fn get_leading_subscripts(&self) -> &[Triplet] {
        let count = self.triplets.iter().take_while(|triplet| triplet.is_subscript).count();
        &self.triplets[..count]
    }

    /// The brackets from the first section on, outermost first.
    pub fn get_dimensions(&self) -> &[Triplet] {
        &self.triplets[self.get_leading_subscripts().len()..]
    }
}

fn get_depth_change(byte: u8) -> i32 {
    i32::from(b"([{".contains(&byte)) - i32::from(b")]}".contains(&byte))
}

/// Splits `a[1][b[2]]` into `a[1]` and `b[2]`.
fn split_last_brackets(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (text, mut depth) = (text.strip_suffix(b"]")?, -1);
    let open_index = text.iter().rposition(|&byte| {
        depth += get_depth_change(byte);
        depth == 0
    })?;
    Some((&text[..open_index], &text[open_index + 1..]))
}

fn parse_triplet(text: &[u8]) -> Triplet {
    let mut operands = SmallVec::<&[u8], 3>::new();
    let (mut start, mut index, mut depth, mut open_conditionals) = (0, 0, 0, 0);
    while index < text.len() {
        depth += get_depth_change(text[index]);
        match text[index..] {
            _ if depth > 0 => {}
            // A scope operator is followed by a name. In `[2::3]` and `[2::step]` the length is omitted instead.
            [b':', b':', next, ..] if !next.is_ascii_digit() && ends_with_name(&text[start..index]) => index += 1,
            [b'?', ..] => open_conditionals += 1,
            [b':', ..] if open_conditionals > 0 => open_conditionals -= 1,
            [b':', ..] => {
                operands.push(&text[start..index]);
                start = index + 1;
            }
            _ => {}
        }
        index += 1;
    }
    operands.push(&text[start..]);
    let parse_operand = |index: usize, default| match operands.get(index).map(|operand| operand.trim_ascii()) {
        None | Some([]) => default,
        Some(operand) => evaluate_constant(operand).map_or(Operand::Unknown, Operand::Constant),
    };
    let is_subscript = operands.len() == 1;
    Triplet {
        lower_bound: parse_operand(0, Operand::Constant(0)),
        length: parse_operand(1, if is_subscript { Operand::Constant(1) } else { Operand::Unknown }),
        step: parse_operand(2, Operand::Constant(1)),
        is_subscript,
    }
}

fn ends_with_name(text: &[u8]) -> bool {
    let last_word = text.rsplit(|byte| !byte.is_ascii_alphanumeric() && !b"_>".contains(byte)).next();
    last_word.and_then(<[u8]>::first).is_some_and(|first| !first.is_ascii_digit() || text.ends_with(b">"))
}

/// Evaluates integer literals, parentheses and `+ - * /`, which is what macros such as `N / 2` expand to.
fn evaluate_constant(text: &[u8]) -> Option<u64> {
    let text = text.trim_ascii();
    for operators in [b"+-", b"*/"] {
        let mut depth = 0;
        let operator_index = text.iter().rposition(|byte| {
            depth += get_depth_change(*byte);
            depth == 0 && operators.contains(byte)
        });
        if let Some(index) = operator_index {
            let (left, right) = (evaluate_constant(&text[..index])?, evaluate_constant(&text[index + 1..])?);
            return match text[index] {
                b'+' => left.checked_add(right),
                b'-' => left.checked_sub(right),
                b'*' => left.checked_mul(right),
                _ => left.checked_div(right),
            };
        }
    }
    match text {
        [b'(', inside @ .., b')'] => evaluate_constant(inside),
        // Clang prints every literal in decimal.
        _ => str::from_utf8(text).ok()?.trim_end_matches(['U', 'L']).parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::Operand::{Constant, Unknown};
    use super::*;

    #[test]
    fn operands_are_split_and_evaluated() {
        for (text, expected) in [
            ("a[1:3:2]", [Constant(1), Constant(3), Constant(2)]),
            ("a[:(16) / 2 - 1:2UL]", [Constant(0), Constant(7), Constant(2)]),
            ("a[(1 + 2) * (3):n]", [Constant(9), Unknown, Constant(1)]),
            ("a[c ? 1 : 2:4]", [Unknown, Constant(4), Constant(1)]),
            ("ns::a[ns::first:std::size(b[0]):3]", [Unknown, Unknown, Constant(3)]),
            ("a[2::step]", [Constant(2), Unknown, Unknown]),
            ("a[i::2]", [Unknown, Unknown, Constant(2)]),
            ("a[b[0:1:2]:-1]", [Unknown, Unknown, Constant(1)]),
        ] {
            let syntax = SectionSyntax::parse_text(text.as_bytes());
            let [triplet] = syntax.get_dimensions() else { panic!("{text}: {syntax:?}") };
            assert_eq!([triplet.lower_bound, triplet.length, triplet.step], expected, "{text}");
        }
    }

    #[test]
    fn only_the_last_run_of_brackets_counts() {
        let syntax = SectionSyntax::parse_text(b"s[4].f[i][1:2][3]");
        assert_eq!(syntax.array, b"s[4].f");
        assert_eq!((syntax.get_leading_subscripts().len(), syntax.get_dimensions().len()), (1, 2));
        assert!(SectionSyntax::parse_text(b"s[0:2:2].x").get_dimensions().is_empty());
        assert!(SectionSyntax::parse_text(b"]]").get_dimensions().is_empty());
    }
}
