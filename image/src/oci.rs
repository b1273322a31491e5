//! The JSON documents of an image. Docker's and OCI's have the same form for the fields used here.
//!
//! `oci_spec`'s document structs require fields that real archives omit or set to null, such as
//! `mediaType`, `os` and `diff_ids`. These structs accept such documents.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use alibi_assets::EnvironmentVariables;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_spec::image::{Arch, Os};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::ImageBuildError;
use crate::limits::{DOCUMENT_TOO_LARGE, MAX_DOCUMENT_BYTES};

pub const MANIFEST_MEDIA_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: String,
    pub size: u64,
    platform: Option<Platform>,
    #[serde(rename = "mediaType")]
    media_type: Option<String>,
    annotations: Option<Annotations>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "org.opencontainers.image.ref.name")]
    tag: Option<String>,
}

#[derive(Deserialize)]
pub struct Platform {
    os: Option<Os>,
    architecture: Option<Arch>,
    variant: Option<String>,
}

/// An index has `manifests`. A manifest has `config` and `layers`.
#[derive(Deserialize)]
pub struct IndexOrManifest {
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
pub struct ImageConfig {
    #[serde(flatten)]
    pub platform: Platform,
    #[serde(rename = "config")]
    execution: Option<ExecutionConfig>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct ExecutionConfig {
    #[serde(rename = "Env")]
    variables: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

impl ImageConfig {
    /// The digest of each layer's uncompressed tar archive.
    pub fn diff_ids(&self) -> &[String] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }

    /// Skips each entry of `Env` that has a NUL byte, an empty name or no `=`.
    pub fn parse_environment(&self) -> EnvironmentVariables {
        let entries = self.execution.iter().flat_map(|config| &config.variables).flatten();
        entries
            .filter(|entry| !entry.contains('\0'))
            .filter_map(|entry| entry.split_once('='))
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }
}

impl Platform {
    /// Accepts a missing or empty field, which is common in images that have no parent image.
    pub fn is_supported(&self) -> bool {
        let is_linux = |os: &Os| *os == Os::Linux || *os == Os::from("");
        let is_amd64 = |arch: &Arch| *arch == Arch::Amd64 || *arch == Arch::from("");
        self.os.as_ref().is_none_or(is_linux) && self.architecture.as_ref().is_none_or(is_amd64)
    }

    pub fn format_name(&self) -> String {
        let os = self.os.as_ref().map_or_default(ToString::to_string);
        let architecture = self.architecture.as_ref().map_or_default(ToString::to_string);
        format!("{os}/{architecture}")
    }
}

impl Descriptor {
    fn is_manifest(&self) -> bool {
        let media_type = self.media_type.as_deref();
        media_type.is_none_or(|media_type| MANIFEST_MEDIA_TYPES.contains(&media_type))
    }

    fn has_supported_platform(&self) -> bool {
        self.platform.as_ref().is_none_or(Platform::is_supported)
    }

    fn tag(&self) -> Option<&str> {
        self.annotations.as_ref()?.tag.as_deref()
    }

    fn variant(&self) -> Option<&str> {
        self.platform.as_ref()?.variant.as_deref()
    }
}

/// Returns the digest of the linux/amd64 entry of an index. The index is ambiguous if its entries
/// have different tags, or if several entries have no platform.
pub fn select_manifest(descriptors: &[Descriptor]) -> Result<&str, ImageBuildError> {
    let manifests = descriptors.iter().filter(|descriptor| descriptor.is_manifest());
    let supported_manifests =
        manifests.clone().filter(|manifest| manifest.has_supported_platform());

    let digests_by_tag: BTreeMap<_, _> = supported_manifests
        .clone()
        .filter_map(|manifest| Some((manifest.tag()?, &manifest.digest)))
        .collect();
    let tagged_image_count = BTreeSet::from_iter(digests_by_tag.into_values()).len();
    if tagged_image_count > 1 {
        return Err(ImageBuildError::UnexpectedImageCount(tagged_image_count));
    }

    // The lowest variant requires the fewest CPU features.
    let with_platform = supported_manifests.clone().filter(|manifest| manifest.platform.is_some());
    if let Some(manifest) = with_platform.min_by_key(|manifest| manifest.variant()) {
        return Ok(&manifest.digest);
    }

    let digests: BTreeSet<&str> = supported_manifests.map(|manifest| &*manifest.digest).collect();
    let platforms: Vec<_> =
        manifests.flat_map(|manifest| &manifest.platform).map(Platform::format_name).collect();
    match Vec::from_iter(digests)[..] {
        [digest] => Ok(digest),
        [] if !platforms.is_empty() => {
            Err(ImageBuildError::UnsupportedPlatform(platforms.join(", ")))
        }
        ref digests => Err(ImageBuildError::UnexpectedImageCount(digests.len())),
    }
}

/// Reads at most `MAX_DOCUMENT_BYTES`. `component` names the document in errors.
pub fn read_document(component: &str, reader: impl Read) -> Result<Vec<u8>, ImageBuildError> {
    let mut bytes = Vec::new();
    let result = reader.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes);
    let length = result.map_err(|error| ImageBuildError::from_read_error(component, error))?;
    if length as u64 > MAX_DOCUMENT_BYTES { Err(DOCUMENT_TOO_LARGE) } else { Ok(bytes) }
}

pub fn parse_document<T: DeserializeOwned>(
    component: &str,
    json: &[u8],
) -> Result<T, ImageBuildError> {
    serde_json::from_slice(json).map_err(|error| ImageBuildError::from_reason(component, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn config_with_missing_or_empty_fields_is_accepted() {
        for json in [
            r#"{"rootfs": {}}"#,
            r#"{"os": "", "architecture": "", "config": null, "rootfs": {"diff_ids": null}}"#,
            r#"{"os": "linux", "config": {"Env": null, "Cmd": "sh"}, "rootfs": {"diff_ids": []}}"#,
        ] {
            let config: ImageConfig = parse_document("config", json.as_bytes()).unwrap();
            assert!(config.platform.is_supported(), "{json}");
            assert!(config.diff_ids().is_empty() && config.parse_environment().is_empty());
        }
    }

    #[test]
    fn lowest_supported_variant_is_selected_without_a_media_type() {
        let json = br#"[
            {"digest": "arm", "size": 1, "platform": {"os": "linux", "architecture": "arm64"}},
            {"digest": "v3", "size": 1, "platform": {"architecture": "amd64", "variant": "v3"}},
            {"digest": "v2", "size": 1, "platform": {"architecture": "amd64", "variant": "v2"}},
            {"digest": "any", "size": 1}
        ]"#;
        let descriptors: Vec<Descriptor> = parse_document("index", json).unwrap();
        assert_eq!(select_manifest(&descriptors).unwrap(), "v2");
    }
}
