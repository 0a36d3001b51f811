//! The sizes of a task that expressions can give, and the layout of its scratch memory.

use crate::expression::{Expression, Load, Node};
use offramp_base::address::ADDRESS_LIMIT;
use offramp_base::error::Result;
use serde::{Deserialize, Serialize};
use std::fmt;

pub const MAX_STACKS: usize = 4096;
/// The alignment of a scratch heap.
const MAX_STACK_ALIGN: u32 = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Size {
    pub expression: Expression,
    /// The value if the expression has no nodes.
    pub fallback: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    pub entry_bytes: usize,
    /// 0 is the largest power of two up to 8 that divides `entry_bytes`.
    pub align: u32,
    pub depth: Size,
}

/// For each thread from `begin` to `end`: `leading_bytes`, then the stacks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scratch {
    pub begin: Size,
    pub end: Size,
    pub leading_bytes: usize,
    pub stacks: Vec<Stack>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sizes {
    /// An axis with no nodes keeps the task's own size.
    pub grid: [Expression; 3],
    pub scratch: Scratch,
}

/// An argument that the runtime computes. Each has 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScratchValue {
    Address,
    Stride,
    StackOffset(usize),
    StackDepth(usize),
}

#[derive(Clone, Debug, Default)]
pub struct ScratchLayout {
    pub total_bytes: usize,
    pub stride: usize,
    /// Each stack's offset and depth.
    pub stacks: Vec<(usize, usize)>,
}

/// Names an expression in an error, by its field in `offramp_sizes`.
#[derive(Clone, Copy)]
enum Field {
    Grid(usize),
    Begin,
    End,
    Depth(usize),
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Field::Grid(axis) => write!(f, "grid[{axis}]"),
            Field::Begin => f.write_str("scratch_begin"),
            Field::End => f.write_str("scratch_end"),
            Field::Depth(index) => write!(f, "stacks[{index}].depth"),
        }
    }
}

impl Scratch {
    fn iter_expressions(&self) -> impl Iterator<Item = (Field, &Expression)> {
        let depths = self.stacks.iter().enumerate().map(|(index, stack)| (Field::Depth(index), &stack.depth));
        let sizes = [(Field::Begin, &self.begin), (Field::End, &self.end)].into_iter().chain(depths);
        sizes.map(|(field, size)| (field, &size.expression))
    }

    pub fn iter_loads(&self) -> impl Iterator<Item = &Load> {
        self.iter_expressions().flat_map(|(_, expression)| expression.iter_loads())
    }

    /// Fills in `layout`. A negative depth counts as 0, and so does the length of a reversed range.
    pub fn compute_layout(&self, layout: &mut ScratchLayout, read: &impl Fn(&Load) -> Result<i64>) -> Result<()> {
        let evaluate = |field: Field, size: &Size| match size.expression.evaluate_nodes(read) {
            Ok(value) => Ok(value.unwrap_or(size.fallback)),
            Err(error) => Err(error.add_context(field)),
        };
        let (mut end_offset, mut max_align) = (self.leading_bytes, 1);
        layout.stacks.clear();
        for (index, &Stack { entry_bytes, align, ref depth }) in self.stacks.iter().enumerate() {
            let depth = evaluate(Field::Depth(index), depth)?.max(0) as usize;
            let align = if align == 0 { 1 << (entry_bytes | 8).trailing_zeros() } else { align as usize };
            let offset = (end_offset as u128).next_multiple_of(align as u128);
            let end = offset + depth as u128 * entry_bytes as u128;
            if end >= ADDRESS_LIMIT as u128 {
                bail!(InvalidArgument:
                    "stacks[{index}] of {depth} entries of {entry_bytes} bytes at the offset {offset} overflows"
                );
            }
            layout.stacks.push((offset as usize, depth));
            (end_offset, max_align) = (end as usize, max_align.max(align));
        }
        let (begin, end) = (evaluate(Field::Begin, &self.begin)?, evaluate(Field::End, &self.end)?);
        let thread_count = if end > begin { end.abs_diff(begin) as usize } else { 0 };
        let stride = end_offset.next_multiple_of(max_align);
        let Some(total_bytes) = thread_count.checked_mul(stride).filter(|&bytes| bytes < ADDRESS_LIMIT) else {
            bail!(InvalidArgument: "its scratch of {stride} bytes for each of {thread_count} threads overflows");
        };
        (layout.total_bytes, layout.stride) = (total_bytes, stride);
        Ok(())
    }
}

impl Sizes {
    fn iter_expressions(&self) -> impl Iterator<Item = (Field, &Expression)> {
        let axes = self.grid.iter().enumerate().map(|(axis, expression)| (Field::Grid(axis), expression));
        axes.chain(self.scratch.iter_expressions())
    }

    pub fn iter_loads(&self) -> impl Iterator<Item = &Load> {
        self.iter_expressions().flat_map(|(_, expression)| expression.iter_loads())
    }

    pub fn iter_loads_mut(&mut self) -> impl Iterator<Item = &mut Load> {
        let Scratch { begin, end, stacks, .. } = &mut self.scratch;
        let sizes = [begin, end].into_iter().chain(stacks.iter_mut().map(|stack| &mut stack.depth));
        let expressions = self.grid.iter_mut().chain(sizes.map(|size| &mut size.expression));
        let nodes = expressions.flat_map(|expression| &mut expression.0);
        nodes.filter_map(|node| if let Node::Load(load) = node { Some(load) } else { None })
    }

    /// Checks the stacks and the expressions, and each load with `check_load`.
    pub fn validate_sizes(&self, check_load: impl Fn(&Load) -> Result<()>) -> Result<()> {
        let stacks = &self.scratch.stacks;
        if stacks.len() > MAX_STACKS {
            bail!(InvalidArgument: "it has {} stacks, and the limit is {MAX_STACKS}", stacks.len());
        }
        for (index, &Stack { entry_bytes, align, .. }) in stacks.iter().enumerate() {
            if entry_bytes == 0 {
                bail!(InvalidArgument: "stacks[{index}].entry_bytes is 0");
            }
            if align != 0 && !(align.is_power_of_two() && align <= MAX_STACK_ALIGN) {
                bail!(InvalidArgument: "stacks[{index}].align is {align}, not a power of two up to {MAX_STACK_ALIGN}");
            }
        }
        self.iter_expressions().try_for_each(|(field, expression)| {
            let result =
                expression.validate_structure().and_then(|()| expression.iter_loads().try_for_each(&check_load));
            result.map_err(|error| error.add_context(field))
        })
    }

    /// Replaces the axes of `grid` that have an expression. A negative size counts as 0.
    pub fn compute_grid(&self, grid: &mut [u32; 3], read: &impl Fn(&Load) -> Result<i64>) -> Result<()> {
        for (axis, expression) in self.grid.iter().enumerate() {
            let value = expression.evaluate_nodes(read).map_err(|error| error.add_context(Field::Grid(axis)))?;
            if let Some(value) = value {
                let overflow = |_| error!(InvalidArgument: "grid[{axis}] is {value}, which overflows uint32_t");
                grid[axis] = value.max(0).try_into().map_err(overflow)?;
            }
        }
        Ok(())
    }
}
