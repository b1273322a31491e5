//! The host programs that alibi runs.

/// A host program, and how to install it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostTool {
    pub program: &'static str,
    pub install_hint: &'static str,
    /// The environment variable that overrides the path of the binary.
    pub path_variable: Option<&'static str>,
}

impl HostTool {
    pub const QEMU: Self = Self {
        program: "qemu-system-x86_64",
        install_hint: "sudo apt-get install qemu-system-x86 (dnf and pacman use the same package name)",
        path_variable: Some("ALIBI_QEMU"),
    };
    pub const FIRECRACKER: Self = Self {
        program: "firecracker",
        install_hint: "put Firecracker 1.16 or later on PATH, from https://github.com/firecracker-microvm/firecracker/releases",
        path_variable: Some("ALIBI_FIRECRACKER"),
    };
    pub const MKE2FS: Self = Self::new(
        "mke2fs",
        "sudo apt-get install e2fsprogs (dnf and pacman use the same package name)",
    );
    pub const LDD: Self = Self::new("ldd", "sudo apt-get install libc-bin");
    pub(crate) const APT_GET: Self = Self::new("apt-get", "sudo apt-get install apt");
    pub(crate) const APT_CONFIG: Self = Self::new("apt-config", "sudo apt-get install apt");
    pub(crate) const MMDEBSTRAP: Self =
        Self::new("mmdebstrap", "sudo apt-get install mmdebstrap uidmap");

    const fn new(program: &'static str, install_hint: &'static str) -> Self {
        Self { program, install_hint, path_variable: None }
    }
}
