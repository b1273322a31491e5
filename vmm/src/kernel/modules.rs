//! Collects the modules that a guest needs, in dependency order. An unpacked package has no
//! `modules.dep`, so the dependencies come from each module's `.modinfo` section.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cpio::NewcBuilder;
use object::{Object, ObjectSection};
use walkdir::WalkDir;

use super::decompress::extract_elf;

/// The name of each driver's module, and a symbol that is in the kernel's BTF if it is built in.
pub const REQUIRED_DRIVERS: [(&str, &str); 8] = [
    ("virtio_mmio", "virtio_mmio_probe"),
    ("virtio_blk", "virtblk_probe"),
    ("virtio_console", "virtcons_probe"),
    ("virtio_rng", "virtrng_probe"),
    ("vmw_vsock_virtio_transport", "virtio_vsock_probe"),
    ("erofs", "erofs_fc_fill_super"),
    ("overlay", "ovl_fill_super"),
    ("ext4", "ext4_fill_super"),
];

pub struct KernelModule {
    name: String,
    elf: Vec<u8>,
}

/// Searches the directory tree that contains `image_path`, and falls back to `/lib/modules`.
pub fn find_module_directory(image_path: &Path, release: &str) -> PathBuf {
    let parent = image_path.parent().unwrap_or(image_path);
    let candidates = [
        parent.join("..").join(release),
        parent.join("../lib/modules").join(release),
        parent.join("../usr/lib/modules").join(release),
    ];
    let fallback = Path::new("/lib/modules").join(release);
    candidates.into_iter().find(|directory| directory.join("kernel").is_dir()).unwrap_or(fallback)
}

/// The error names the module that is missing or unreadable.
pub fn collect_modules(
    directory: &Path,
    has_symbol: impl Fn(&str) -> bool,
) -> Result<Vec<KernelModule>, String> {
    let files = WalkDir::new(directory).into_iter().flatten().filter_map(|file| {
        let (name, _) = file.file_name().to_str()?.split_once(".ko")?;
        Some((name.replace('-', "_"), file.path().to_owned()))
    });
    let mut unvisited_paths = files.collect();
    let mut modules = Vec::new();
    for (name, symbol) in REQUIRED_DRIVERS {
        if !has_symbol(symbol) {
            add_module(name, &mut unvisited_paths, &mut modules)
                .map_err(|reason| format!("{reason} (searched {})", directory.display()))?;
        }
    }
    Ok(modules)
}

/// Appends the module `name` to `modules`, after its dependencies.
fn add_module(
    name: &str,
    unvisited_paths: &mut HashMap<String, PathBuf>,
    modules: &mut Vec<KernelModule>,
) -> Result<(), String> {
    let name = name.replace('-', "_");
    if modules.iter().any(|module| module.name == name) {
        return Ok(());
    }
    let path = unvisited_paths
        .remove(&name)
        .ok_or_else(|| format!("the driver {name} is neither built in nor a module"))?;
    let elf = fs::read(&path)
        .and_then(extract_elf)
        .map_err(|error| format!("cannot read the module {}: {error}", path.display()))?;
    for dependency in read_dependencies(&elf).unwrap_or_default().split_terminator(',') {
        add_module(dependency, unvisited_paths, modules)?;
    }
    modules.push(KernelModule { name, elf });
    Ok(())
}

/// Returns the comma-separated `depends` field.
fn read_dependencies(elf: &[u8]) -> Option<&str> {
    let modinfo = object::File::parse(elf).ok()?.section_by_name(".modinfo")?.data().ok()?;
    let mut fields = modinfo.split(|byte| *byte == 0);
    str::from_utf8(fields.find_map(|field| field.strip_prefix(b"depends="))?).ok()
}

/// Each file name starts with the module's index, because the guest loads them in name order.
pub fn build_module_archive(modules: &[KernelModule]) -> io::Result<Vec<u8>> {
    let mut archive = Vec::new();
    append_cpio_entry(&mut archive, "modules", 0o040_700, &[])?;
    for (index, KernelModule { name, elf }) in modules.iter().enumerate() {
        append_cpio_entry(&mut archive, &format!("modules/{index:02}-{name}.ko"), 0o100_600, elf)?;
    }
    cpio::newc::trailer(archive)
}

pub fn append_cpio_entry(
    archive: &mut Vec<u8>,
    name: &str,
    mode: u32,
    content: &[u8],
) -> io::Result<()> {
    let size = content.len().try_into().map_err(io::Error::other)?;
    let mut writer = NewcBuilder::new(name).mode(mode).write(archive, size);
    writer.write_all(content)?;
    writer.finish().map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_are_found_from_both_image_locations() {
        let root = tempfile::tempdir().unwrap();
        let expected = root.path().canonicalize().unwrap().join("usr/lib/modules/7.2");
        fs::create_dir_all(expected.join("kernel")).unwrap();
        fs::create_dir(root.path().join("boot")).unwrap();
        for image in [root.path().join("boot/vmlinuz-7.2"), expected.join("vmlinuz")] {
            assert_eq!(find_module_directory(&image, "7.2").canonicalize().unwrap(), expected);
        }
    }
}
