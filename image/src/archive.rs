//! An image in a tar file or a directory: the output of `docker save`, or an OCI layout.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Take};
use std::path::Path;

use alibi_assets::erofs::DriveContent;
use serde::Deserialize;

use crate::digest::{DIGEST_PREFIX, parse_digest};
use crate::directory::HostListing;
use crate::error::ImageBuildError;
use crate::manifest::{BlobReference, BlobStore, ImageManifest};
use crate::oci::{parse_document, read_document};
use crate::spool::SpoolFile;
use crate::tree::FileTree;

pub const DOCKER_MANIFEST_FILE: &str = "manifest.json";
const OCI_INDEX_FILE: &str = "index.json";
const ARCHIVE_COMPONENT: &str = "the archive";

/// Paths are resolved in an in-memory tree, so no path or symlink can escape to the host.
pub struct ImageArchive(FileTree);

/// One element of Docker's `manifest.json`. Its values are paths in the archive.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifestEntry {
    config: String,
    layers: Option<Vec<String>>,
}

impl ImageArchive {
    pub fn open(listing: &HostListing, work_directory: &Path) -> Result<Self, ImageBuildError> {
        if listing.root_metadata().is_dir() {
            return listing.build_tree().map(Self);
        }
        if !listing.root_metadata().is_file() {
            let reason = "the path is neither a regular file nor a directory";
            return Err(ImageBuildError::from_reason(ARCHIVE_COMPONENT, reason));
        }
        read_tar_file(&listing.root, work_directory).map(|(tree, _)| Self(tree))
    }

    /// Since Docker 25, an archive has both `index.json` and `manifest.json`. The index is preferred
    /// if its blobs are present, because `manifest.json` lists only the saving host's platform.
    pub fn find_manifest(&mut self) -> Result<ImageManifest, ImageBuildError> {
        if self.0.resolve_path(DOCKER_MANIFEST_FILE.as_ref())?.is_some() {
            if let Ok(manifest) = self.read_oci_manifest()
                && self.has_all_blobs(&manifest)
            {
                return Ok(manifest);
            }
            return self.read_docker_manifest();
        }
        if self.0.resolve_path(OCI_INDEX_FILE.as_ref())?.is_none() {
            let reason = format!("it contains neither {DOCKER_MANIFEST_FILE} nor {OCI_INDEX_FILE}");
            return Err(ImageBuildError::from_reason(ARCHIVE_COMPONENT, reason));
        }
        self.read_oci_manifest()
    }

    fn has_all_blobs(&mut self, manifest: &ImageManifest) -> bool {
        manifest.layers.iter().chain([&manifest.config]).all(|blob| self.open_blob(blob).is_ok())
    }

    fn read_oci_manifest(&mut self) -> Result<ImageManifest, ImageBuildError> {
        let index = self.read_json_file(OCI_INDEX_FILE)?;
        ImageManifest::resolve(self, index)
    }

    fn read_docker_manifest(&mut self) -> Result<ImageManifest, ImageBuildError> {
        let json = self.read_json_file(DOCKER_MANIFEST_FILE)?;
        let images: Vec<DockerManifestEntry> = parse_document(DOCKER_MANIFEST_FILE, &json)?;
        let [DockerManifestEntry { config, layers }] = images
            .try_into()
            .map_err(|images: Vec<_>| ImageBuildError::UnexpectedImageCount(images.len()))?;
        // The config's path is `HEX.json`, `sha256:HEX` or `blobs/sha256/HEX`.
        let file_name = config.rsplit(['/', ':']).next().unwrap_or_default();
        let config_digest = format!("{DIGEST_PREFIX}{}", file_name.trim_end_matches(".json"));
        parse_digest(&config_digest)?;
        let mut make_reference = |path: String| {
            let size = self.open_file(&path)?.limit();
            Ok::<_, ImageBuildError>(BlobReference { name: path, size, is_path: true })
        };
        let config = make_reference(config)?;
        let layers = layers.into_iter().flatten().map(make_reference).collect::<Result<_, _>>()?;
        Ok(ImageManifest { config_digest, config, layers })
    }

    fn read_json_file(&mut self, path: &str) -> Result<Vec<u8>, ImageBuildError> {
        read_document(path, self.open_file(path)?)
    }

    /// Readers share the spool's file position, so only one may be used at a time.
    fn open_file(&mut self, path: &str) -> Result<Take<File>, ImageBuildError> {
        match self.0.resolve_path(path.as_ref())?.and_then(|node| self.0.content(node)) {
            Some(DriveContent::HostFile(host_path, size)) => {
                Ok(fs_err::File::open(host_path)?.into_file().take(*size))
            }
            Some(DriveContent::FileRange { file, offset, size }) => file
                .try_clone()
                .and_then(|mut file| file.seek(SeekFrom::Start(*offset)).map(|_| file.take(*size)))
                .map_err(|error| ImageBuildError::from_reason(path, error)),
            _ => Err(ImageBuildError::from_reason(path, "the archive has no such file")),
        }
    }
}

impl BlobStore for ImageArchive {
    fn read_manifest(&mut self, digest: &str) -> Result<Vec<u8>, ImageBuildError> {
        self.read_json_file(&make_blob_path(digest)?)
    }

    fn open_blob(&mut self, blob: &BlobReference) -> Result<Box<dyn Read + '_>, ImageBuildError> {
        let path = if blob.is_path { blob.name.clone() } else { make_blob_path(&blob.name)? };
        Ok(Box::new(self.open_file(&path)?))
    }
}

fn make_blob_path(digest: &str) -> Result<String, ImageBuildError> {
    parse_digest(digest).map(|hex_digits| format!("blobs/sha256/{hex_digits}"))
}

/// Returns the entries of the tar file at `path`, and the digest of its uncompressed bytes.
pub fn read_tar_file(
    path: &Path,
    work_directory: &Path,
) -> Result<(FileTree, String), ImageBuildError> {
    let file = fs_err::File::open(path)?;
    let mut tree = FileTree::new();
    tree.limits.add_compressed_bytes(file.metadata()?.len())?;
    let mut spool = SpoolFile::new(work_directory)?;
    let (entries, digest) = spool.read_tar(ARCHIVE_COMPONENT, file, &mut tree.limits)?;
    for entry in entries {
        tree.add_entry(entry)?;
    }
    Ok((tree, digest))
}
