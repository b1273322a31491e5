//! The backends and start modes that tests run on.

use std::{env, fmt, fs};

/// Returns whether this is `make test-full`, which runs every combination and the longer
/// repetitions.
pub fn is_full_matrix() -> bool {
    env::var_os("ALIBI_FULL_MATRIX").is_some()
}

/// Returns a repetition count that is larger under `make test-full`.
pub fn select_count(default_count: usize, full_count: usize) -> usize {
    if is_full_matrix() { full_count } else { default_count }
}

#[derive(Clone, Copy, PartialEq)]
pub struct BackendConfig {
    pub backend: &'static str,
    pub is_cold: bool,
}

impl BackendConfig {
    pub const DEFAULT: Self = Self { backend: "auto", is_cold: false };
    pub const ALL: [Self; 6] = [
        Self::DEFAULT,
        Self { backend: "qemu", is_cold: false },
        Self { backend: "qemu", is_cold: true },
        Self { backend: "firecracker", is_cold: false },
        Self { backend: "firecracker", is_cold: true },
        Self { backend: "host", is_cold: false },
    ];

    pub fn is_vm(self) -> bool {
        self.backend != "host"
    }

    /// Serializes the tests of the `host` backend across processes. They share this machine's
    /// kernel, where each test's probes and supervisor affect the others.
    pub fn lock_host(self) -> Option<fs::File> {
        if self.is_vm() {
            return None;
        }
        let lock = fs::File::create(env::temp_dir().join("alibi-e2e-host.lock")).unwrap();
        lock.lock().unwrap();
        Some(lock)
    }
}

impl fmt::Display for BackendConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start_mode = if self.is_cold { "_cold" } else { "_warm" };
        write!(formatter, "{}{}", self.backend, if self.is_vm() { start_mode } else { "" })
    }
}

/// The configurations that a test runs on, and what it requires of the host.
#[derive(Clone, Copy, PartialEq)]
pub enum TestScope {
    /// Each backend. Only `make test-full` adds cold boots.
    EachConfig,
    /// Each backend, with warm starts and cold boots.
    EachStartMode,
    /// Each VM backend, with warm starts and cold boots.
    EachVm,
    /// Each backend, with warm starts.
    EachBackend,
    EachWarmVm,
    /// Like `EachWarmVm`, and requires the host probes.
    EachProbedVm,
    Host,
    /// The default backend: the test does not depend on the backend, or selects one itself.
    /// The remaining variants are the same, and require the feature that they name.
    Default,
    /// Builds a large image, so only `make test-full` runs it.
    FullMatrix,
    /// Only `make test-full` runs it, if `chromium` is installed.
    Chromium,
    Landlock,
    Namespaces,
    HostProbes,
    Root,
    Python,
    Fleet,
}

impl TestScope {
    pub fn includes(self, config: BackendConfig) -> bool {
        let is_explicit = config != BackendConfig::DEFAULT;
        match self {
            Self::EachConfig | Self::EachStartMode => is_explicit,
            Self::EachVm => is_explicit && config.is_vm(),
            Self::EachBackend => is_explicit && !config.is_cold,
            Self::EachWarmVm | Self::EachProbedVm => {
                is_explicit && config.is_vm() && !config.is_cold
            }
            Self::Host => !config.is_vm(),
            Self::Default
            | Self::FullMatrix
            | Self::Chromium
            | Self::Landlock
            | Self::Namespaces
            | Self::HostProbes
            | Self::Root
            | Self::Python
            | Self::Fleet => !is_explicit,
        }
    }
}
