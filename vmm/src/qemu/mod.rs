//! The QEMU backend. It uses the `microvm` machine type, with virtio devices only and no PCI bus or
//! network card.

mod arguments;
mod backend;
mod qmp;

pub use backend::Qemu;
