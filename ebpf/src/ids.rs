//! The range of the kernel's user and group ids that a sandbox's ids map to.

/// The start of an id range that no distribution allocates to users or containers.
pub const FIRST_HOST_ID: u32 = 0x7000_0000;
pub const MAPPED_ID_COUNT: u32 = 0x0f00_0000;

/// Converts a uid or gid of the kernel. A sandbox without a user namespace has unmapped ids.
pub fn to_sandbox_id(host_id: u32) -> u32 {
    host_id.checked_sub(FIRST_HOST_ID).unwrap_or(host_id)
}
