//! The types that every other part of offramp uses.

pub mod address;
pub mod error;
pub mod source;
