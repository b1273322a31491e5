//! Reconstructs a sandbox's file tree at any point of a run, from its file events.
//!
//! The tree has a node only for a path that an event names. Every other path is as on the base
//! drives, and moves with its directory. A node is an inode, so renames and hard links are exact.

mod node;
mod replay;
#[cfg(test)]
mod tests;
mod tree;

pub use node::{FileContent, NodeContent, NodeId, NodeKind, TreePoint};
pub use tree::{FileTree, TreeEntry};
