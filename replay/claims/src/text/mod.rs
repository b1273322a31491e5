//! Turns a Markdown message into segments of tagged tokens.

pub mod concept;
pub mod hash;
mod lexicon;
mod markdown;
pub mod paths;
pub mod scanner;
pub mod segment;
pub mod size_limit;
pub mod token;
