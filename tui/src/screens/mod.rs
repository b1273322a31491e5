//! One module for each variant of `Screen`.

pub mod chain;
pub mod comparison;
pub mod launcher;
pub mod run;
mod run_attention;
pub mod run_list;
