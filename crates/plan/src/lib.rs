//! A task plan as plain data, independent of any device. `docs/plans.md` describes it and its stored form.

#[macro_use]
extern crate offramp_base;

mod description;
mod expression;
mod sizes;
mod storage;

#[cfg(test)]
mod tests;

pub use description::{Argument, MAX_SLOTS, MAX_TASKS, PlanDescription, Slot, TaskRecord};
pub use expression::{Expression, IntegerType, Load, MAX_NODES, Node, Source};
pub use sizes::{MAX_STACKS, Scratch, ScratchLayout, ScratchValue, Size, Sizes, Stack};
pub use storage::{add_header, decode_plan, encode_plan};
