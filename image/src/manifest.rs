//! Resolves an index to a manifest and merges its layers, verifying the digest of each blob.

use std::io::Read;
use std::path::Path;

use alibi_assets::{EnvironmentVariables, ProgressCallback, ProgressStep};
use tracing::debug;

use crate::digest::{HashingReader, compute_digest, parse_digest, verify_digest};
use crate::error::ImageBuildError;
use crate::layer::apply_layer;
use crate::oci::{
    Descriptor, ImageConfig, IndexOrManifest, parse_document, read_document, select_manifest,
};
use crate::spool::SpoolFile;
use crate::tree::FileTree;

pub const MANIFEST_COMPONENT: &str = "the manifest";
const CONFIG_COMPONENT: &str = "the config";
/// Real images have at most two: an archive's index that refers to a registry's index.
const MAX_INDEX_DEPTH: usize = 4;

/// A registry or an archive. The caller must verify the data that it returns.
pub trait BlobStore {
    /// Reads an index or a manifest.
    fn read_manifest(&mut self, digest: &str) -> Result<Vec<u8>, ImageBuildError>;
    /// Opens a config or a layer.
    fn open_blob(&mut self, blob: &BlobReference) -> Result<Box<dyn Read + '_>, ImageBuildError>;
    /// Opens a layer. `component` names it in an error.
    fn open_layer(
        &mut self,
        _component: &str,
        blob: &BlobReference,
    ) -> Result<Box<dyn Read + '_>, ImageBuildError> {
        self.open_blob(blob)
    }
}

pub struct BlobReference {
    /// The blob's digest or, if `is_path` is set, its path in a `docker save` archive.
    pub name: String,
    pub size: u64,
    pub is_path: bool,
}

impl From<Descriptor> for BlobReference {
    fn from(descriptor: Descriptor) -> Self {
        Self { name: descriptor.digest, size: descriptor.size, is_path: false }
    }
}

pub struct ImageManifest {
    /// Determines the drive's content, because the config has the digest of each layer.
    pub config_digest: String,
    pub config: BlobReference,
    pub layers: Vec<BlobReference>,
}

impl ImageManifest {
    /// `json` is a manifest, or an index that is followed to its linux/amd64 manifest.
    pub fn resolve(store: &mut dyn BlobStore, mut json: Vec<u8>) -> Result<Self, ImageBuildError> {
        for _ in 0..=MAX_INDEX_DEPTH {
            match parse_document(MANIFEST_COMPONENT, &json)? {
                IndexOrManifest { manifests: Some(descriptors), config: None, .. } => {
                    let digest = select_manifest(&descriptors)?;
                    json = store.read_manifest(digest)?;
                    verify_digest(MANIFEST_COMPONENT, &compute_digest(&json), digest)?;
                }
                IndexOrManifest { manifests: None, config: Some(config), layers } => {
                    parse_digest(&config.digest)?;
                    return Ok(Self {
                        config_digest: config.digest.clone(),
                        config: config.into(),
                        layers: layers.into_iter().flatten().map(BlobReference::from).collect(),
                    });
                }
                _ => {
                    let reason = "the format is neither OCI nor Docker schema 2";
                    return Err(ImageBuildError::from_reason(MANIFEST_COMPONENT, reason));
                }
            }
        }
        Err(ImageBuildError::LimitExceeded("4 nested indexes"))
    }

    /// The content of the files is spooled to a temporary file in `work_directory`.
    pub fn merge_layers(
        &self,
        store: &mut dyn BlobStore,
        work_directory: &Path,
        progress: ProgressCallback<'_>,
    ) -> Result<(FileTree, EnvironmentVariables), ImageBuildError> {
        let config = self.read_config(store)?;
        let layer_count = self.layers.len();
        let mut tree = FileTree::new();
        let mut spool = SpoolFile::new(work_directory)?;
        for (number, (blob, diff_id)) in (1..).zip(self.layers.iter().zip(config.diff_ids())) {
            let component = format!("layer {number}");
            let size_mib = blob.size.div_ceil(1 << 20);
            let description = format!("reading {component} of {layer_count} ({size_mib} MiB)");
            progress(ProgressStep::CacheFill(&description));
            debug!(number, name = blob.name, size = blob.size, "reading layer");
            tree.limits.add_compressed_bytes(blob.size)?;
            // Reading one extra byte makes an oversized blob fail the digest check.
            let mut reader =
                HashingReader::new(store.open_layer(&component, blob)?.take(blob.size + 1));
            let (entries, tar_digest) =
                spool.read_tar(&component, &mut reader, &mut tree.limits)?;
            if !blob.is_path {
                verify_digest(&component, &reader.into_digest(), &blob.name)?;
            }
            verify_digest(&component, &tar_digest, diff_id)?;
            apply_layer(&mut tree, entries)?;
        }
        Ok((tree, config.parse_environment()))
    }

    fn read_config(&self, store: &mut dyn BlobStore) -> Result<ImageConfig, ImageBuildError> {
        let json = read_document(CONFIG_COMPONENT, store.open_blob(&self.config)?)?;
        verify_digest(CONFIG_COMPONENT, &compute_digest(&json), &self.config_digest)?;
        let config: ImageConfig = parse_document(CONFIG_COMPONENT, &json)?;
        if !config.platform.is_supported() {
            return Err(ImageBuildError::UnsupportedPlatform(config.platform.format_name()));
        }
        let config_layer_count = config.diff_ids().len();
        if config_layer_count != self.layers.len() {
            let reason = format!(
                "it lists {config_layer_count} layers, but the manifest lists {}",
                self.layers.len()
            );
            return Err(ImageBuildError::from_reason(CONFIG_COMPONENT, reason));
        }
        Ok(config)
    }
}
