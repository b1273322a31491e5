//! Pulls an image from a registry, as the OCI distribution specification describes.

mod client;
mod credentials;
mod session;

pub use client::RegistryClient;
