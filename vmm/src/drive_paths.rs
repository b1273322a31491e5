use std::io;
use std::path::Path;

use fs_err::File;

/// The host paths of the drives that the guest sees as `vda`, `vdb` and `vdc`.
#[derive(Clone, Copy, Debug)]
pub struct DrivePaths<'a> {
    /// The root filesystem, which is attached read-only.
    pub image: &'a Path,
    /// The workspace, which is attached read-only.
    pub inputs: &'a Path,
    /// The machine writes to a private copy of this drive.
    pub scratch: &'a Path,
}

impl DrivePaths<'_> {
    /// Opens `image` and `inputs`.
    pub(crate) fn open_read_only_drives(&self) -> io::Result<[File; 2]> {
        Ok([File::open(self.image)?, File::open(self.inputs)?])
    }
}
