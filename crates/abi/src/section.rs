//! Decodes the descriptor of a strided array section, `a[1:2][0:3:2]`.
//!
//! A descriptor lists (offset, count, stride) for each dimension, outermost first, then one triple for an element:
//!
//! | clang    | offset      | element triple | the item's `size`                                          |
//! |----------|-------------|----------------|------------------------------------------------------------|
//! | 16 to 22 | in elements | (0, 1, bytes)  | the triples, or the last dimension's bytes if they can vary |
//! | 23       | in bytes    | (0, bytes, 1)  | the triples                                                |
//!
//! A stride is the step times the size of the dimension's elements, in bytes.

use super::{Argument, MapType, Operand, SectionDimension, SectionSyntax, Triplet};
use offramp_base::address::{MAX_OBJECT_SIZE, PAGE_SIZE};
use offramp_base::error::Result;
use offramp_base::source::is_in_address_space;
use smallvec::SmallVec;

const MAX_TRIPLES: usize = 33;

#[derive(Debug)]
pub struct Section {
    /// Outermost first, without the element's triple.
    pub dimensions: SmallVec<SectionDimension, 4>,
    pub element_size: usize,
    offsets_in_bytes: bool,
    /// The step of each of `dimensions`, or empty if the item has no name.
    steps: SmallVec<Operand, 4>,
}

impl Section {
    /// `None` for a section without elements. `syntax` is the item's text, which may be empty. `has_byte_offsets` is
    /// asked only if the descriptor is ambiguous.
    ///
    /// # Safety
    /// `triples` must be null or the descriptor that a compiler emitted with `size`, in that function's stack frame.
    pub unsafe fn decode_descriptor(
        triples: *const SectionDimension,
        size: i64,
        syntax: &SectionSyntax,
        has_byte_offsets: impl Fn() -> bool,
    ) -> Result<Option<Section>> {
        if size == 0 {
            return Ok(None);
        }
        // SAFETY: the closure is called only if `triples` is not null, and with indexes below `MAX_TRIPLES`.
        let get_triple = |index| unsafe { read_triple(triples, index) };
        let is_valid = size > 0 && !triples.is_null();
        let rank = syntax.get_dimensions().len();
        let is_element = |last: SectionDimension| last.offset == 0 && (last.count == 1 || last.stride == 1);
        let find_len = || match (1..MAX_TRIPLES).contains(&rank) && get_triple(rank).is_some_and(is_element) {
            true => Some(rank + 1),
            false => count_triples(get_triple, size as u64, &has_byte_offsets),
        };
        let Some(len) = is_valid.then(find_len).flatten() else {
            bail!("the descriptor of a strided section at {triples:p} is not valid for size {size}");
        };
        // SAFETY: the last of these `len` triples has been read.
        let (&last, dimensions) = unsafe { std::slice::from_raw_parts(triples, len) }.split_last().expect("len >= 2");
        let section = Section {
            dimensions: dimensions.into(),
            element_size: last.count.saturating_mul(last.stride) as usize,
            offsets_in_bytes: last.stride == 1 && (last.count > 1 || has_byte_offsets()),
            steps: syntax.get_dimensions().iter().filter(|_| rank + 1 == len).map(|triplet| triplet.step).collect(),
        };
        if section.dimensions.iter().any(|dimension| dimension.count == 0) {
            return Ok(None);
        }
        let mut extent = section.element_size as u64;
        for (index, &SectionDimension { offset, count, stride }) in section.dimensions.iter().enumerate() {
            extent = extent.saturating_add(offset.saturating_add(count).saturating_mul(stride));
            if extent > MAX_OBJECT_SIZE as u64 {
                let [offset, count, stride] = [offset, count, stride].map(u64::cast_signed);
                bail!(
                    "dimension {index} of a strided section has lower bound {offset}, length {count} and stride \
                     {stride} bytes, which reach outside the range 0 to {MAX_OBJECT_SIZE} bytes"
                );
            }
        }
        Ok(Some(section))
    }

    /// The section that `syntax` describes, for an `argument` from which the compiler dropped the step. Its `begin` is
    /// the first element, and its `size` that of as many adjacent ones as the section has.
    pub fn restore_step(syntax: &SectionSyntax, argument: &Argument) -> Result<Section> {
        let size = argument.size as u64;
        let infer_element_size = |triplet: &Triplet| match (triplet.length, triplet.lower_bound) {
            (Operand::Constant(length), _) => size.checked_div(length),
            // Only a plain array or pointer has its first element at `base`.
            (_, Operand::Constant(lower_bound))
                if syntax.array.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
                    && syntax.get_leading_subscripts().is_empty()
                    && !argument.kind.intersects(MapType::PTR_AND_OBJ | MapType::MEMBER_OF) =>
            {
                (argument.begin.wrapping_sub(argument.base) as u64).checked_div(lower_bound)
            }
            _ => None,
        };
        if let [triplet @ Triplet { step: Operand::Constant(step @ 1..), .. }] = syntax.get_dimensions()
            && let Some(element_size @ 1..) = infer_element_size(triplet)
            && size.is_multiple_of(element_size)
            && size.saturating_mul(*step) <= MAX_OBJECT_SIZE as u64
        {
            let dimension = SectionDimension { offset: 0, count: size / element_size, stride: step * element_size };
            return Ok(Section {
                dimensions: [dimension].into_iter().collect(),
                element_size: element_size as usize,
                offsets_in_bytes: true,
                steps: SmallVec::new(),
            });
        }
        bail!(
            "this compiler drops the step of the section, and describes {size} contiguous bytes; use clang 23, or write \
             the length and the step as literals"
        )
    }

    /// The bytes from the first element's start to the last one's end.
    pub fn get_span_bytes(&self) -> usize {
        self.dimensions.iter().map(|d| ((d.count - 1) * d.stride) as usize).sum::<usize>() + self.element_size
    }

    /// The first element's distance from the array's base, given that the array has at most `available_bytes`.
    ///
    /// Up to clang 22 an offset counts elements whose size is hidden in the stride. The innermost size is known. An
    /// outer step is the one in the item's text. If that is no constant and `is_strict`, it has to be the only step with
    /// which the section fits. Otherwise it is taken to be 1 if the section then fits.
    pub fn find_start_offset(&self, available_bytes: usize, is_strict: bool) -> Result<usize> {
        if self.offsets_in_bytes {
            return Ok(self.dimensions.iter().map(|dimension| dimension.offset as usize).sum());
        }
        let (innermost, outer) = self.dimensions.split_last().expect("a section has a dimension");
        let element = self.element_size as u64;
        let mut start = innermost.offset * element;
        let mut end = start + (innermost.count - 1) * innermost.stride + element;
        for (index, dimension) in outer.iter().enumerate().rev() {
            let available_bytes =
                outer[..index].iter().rfind(|d| d.stride > 0).map_or(available_bytes as u64, |d| d.stride);
            let tail = (dimension.count - 1) * dimension.stride + end;
            let fits = |size: &u64| dimension.offset * size + tail <= available_bytes;
            let mut size = dimension.stride;
            let named_step = self.steps.get(index);
            if let Some(Operand::Constant(step @ 1..)) = named_step {
                size /= step;
            } else if dimension.offset > 0 && (!fits(&size) || (is_strict && named_step.is_some())) {
                let steps = (1..=size / end).take(1 << 16).filter(|step| size.is_multiple_of(step * element));
                match steps.map(|step| size / step).filter(fits).take(2).collect::<SmallVec<u64, 2>>()[..] {
                    [] => {}
                    [only] => size = only,
                    _ => bail!(
                        "clang 22 and earlier lose the start of a section that has both a lower bound and a step in an \
                         outer dimension (dimension {index}: lower bound {}, stride {size} bytes); use clang 23, or \
                         a literal step and -g, or apply the bound to a pointer and start the section at 0",
                        dimension.offset
                    ),
                }
            }
            start += dimension.offset * size;
            end = dimension.offset * size + tail;
        }
        Ok(start as usize)
    }
}

/// The triple at `index`, or `None` if its page is not mapped.
///
/// The ABI does not give a descriptor's length, so this may read the part of the compiler's stack frame that follows it.
/// That memory belongs to no Rust allocation, which is what a volatile read allows.
///
/// # Safety
/// `triples` must point into a live stack frame of compiled code, and `index` must be less than `MAX_TRIPLES`.
unsafe fn read_triple(triples: *const SectionDimension, index: usize) -> Option<SectionDimension> {
    let triple = triples.wrapping_add(index);
    let last_byte = triple.addr() + size_of::<SectionDimension>() - 1;
    // Every descriptor has two triples.
    let is_mapped = index < 2 || last_byte / PAGE_SIZE == triples.addr() / PAGE_SIZE || is_in_address_space(last_byte);
    // SAFETY: the triple lies in mapped pages of the stack that `triples` points into.
    is_mapped.then(|| unsafe { triple.read_volatile() })
}

/// Finds where a descriptor ends. `size` may mean either of two things, and `[0:1]` looks like an element's triple, so
/// this takes the longest reading in which each dimension nests inside the one before.
fn count_triples(
    get_triple: impl Fn(usize) -> Option<SectionDimension>,
    size: u64,
    has_byte_offsets: impl Fn() -> bool,
) -> Option<usize> {
    let mut found = None;
    for len in 2..=MAX_TRIPLES {
        let Some((outer, last)) = get_triple(len - 2).zip(get_triple(len - 1)) else { break };
        let nests =
            last.stride <= outer.stride && last.count.wrapping_sub(1).saturating_mul(last.stride) < outer.stride;
        if found.is_some() && !nests {
            break;
        }
        let counted = size == len as u64;
        if counted && last.offset == 0 && last.stride == 1 && (found.is_none() || has_byte_offsets()) {
            return Some(len);
        }
        let is_element = last.offset == 0 && last.count == 1 && last.stride > 0;
        if is_element && (counted || outer.count.checked_mul(last.stride) == Some(size)) {
            found = Some(len);
            let could_be_dimension = outer.stride > last.stride && size <= last.stride;
            let more_are_counted = size > len as u64 && size <= MAX_TRIPLES as u64 && outer.stride > last.stride;
            if !could_be_dimension && !more_are_counted {
                break;
            }
        }
    }
    found
}
