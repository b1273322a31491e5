//! Downloads Debian's cloud kernel.

use std::path::{Path, PathBuf};

use alibi_assets::ProgressCallback;
use alibi_assets::debian::DebianArchive;
use walkdir::WalkDir;

use crate::error::{Error, Result};

const METAPACKAGE: &str = "linux-image-cloud-amd64";

/// Unpacks the kernel of `suite` under `directory`, and returns the path of its image.
pub fn download_kernel(
    suite: &str,
    directory: &Path,
    progress: ProgressCallback<'_>,
) -> Result<PathBuf> {
    let archive = DebianArchive::from_environment()?;
    let suite = archive.open_suite(suite, progress)?;
    let packages = list_kernel_packages(|package| Ok(suite.list_dependencies(package)?))?;
    let root = suite.unpack_packages(&packages, directory, progress)?;
    // The path is boot/vmlinuz-RELEASE up to Debian 13, and usr/lib/modules/RELEASE/vmlinuz after it.
    let image = WalkDir::new(&root).into_iter().flatten().find(|file| {
        file.file_type().is_file() && file.file_name().to_string_lossy().starts_with("vmlinuz")
    });
    let image = image.ok_or_else(|| make_package_error("its packages contain no vmlinuz file"))?;
    Ok(image.into_path())
}

/// Returns the metapackage's image package, and its dependencies of the same kernel release.
fn list_kernel_packages(
    list_dependencies: impl Fn(&str) -> Result<Vec<String>>,
) -> Result<Vec<String>> {
    let dependencies = list_dependencies(METAPACKAGE)?;
    let (image_package, release) = dependencies
        .iter()
        .find_map(|name| Some((name, name.strip_prefix("linux-image-")?)))
        .ok_or_else(|| make_package_error("it does not depend on a linux-image package"))?;
    let mut packages = list_dependencies(image_package)?;
    packages.retain(|name| name.ends_with(release));
    packages.insert(0, image_package.clone());
    Ok(packages)
}

fn make_package_error(reason: &str) -> Error {
    Error::UnusableKernel { path: METAPACKAGE.into(), reason: reason.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `archive` has each package's name and its space-separated dependencies.
    fn list_packages_in(archive: &[(&str, &str)]) -> Vec<String> {
        let list_dependencies = |package: &str| {
            let matches = archive.iter().filter(|(name, _)| *name == package);
            Ok(matches.flat_map(|(_, depends)| depends.split(' ').map(str::to_owned)).collect())
        };
        list_kernel_packages(list_dependencies).unwrap()
    }

    #[test]
    fn monolithic_kernel_is_one_package() {
        let packages = list_packages_in(&[
            (METAPACKAGE, "linux-image-6.12.9-cloud"),
            ("linux-image-6.12.9-cloud", "kmod linux-base"),
        ]);
        assert_eq!(packages, ["linux-image-6.12.9-cloud"]);
    }

    #[test]
    fn split_kernel_includes_its_binary_and_modules() {
        let packages = list_packages_in(&[
            (METAPACKAGE, "linux-base-cloud-amd64 linux-image-7.2-cloud"),
            ("linux-image-7.2-cloud", "dracut linux-binary-7.2-cloud linux-modules-7.2-cloud"),
        ]);
        assert_eq!(
            packages,
            ["linux-image-7.2-cloud", "linux-binary-7.2-cloud", "linux-modules-7.2-cloud"]
        );
    }
}
