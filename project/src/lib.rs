//! Detects a project's toolchain, registries and dependency installation from its files, and writes
//! them into a manifest.
//!
//! This crate runs no program, and follows no symbolic link of the project.

mod compose;
mod detect;
mod files;
mod plan;
mod versions;

pub use compose::{PROJECT_TEMPLATE, compose_manifest};
pub use detect::detect_project;
pub use plan::ProjectPlan;
