//! Builds test layers and images in each format.

use std::collections::BTreeMap;
use std::io::Read;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

pub const MANIFEST_MEDIA_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX_MEDIA_TYPE: &str = "application/vnd.oci.image.index.v1+json";

pub type FileMap = BTreeMap<String, Vec<u8>>;

/// A tar archive, without the end-of-archive blocks.
#[derive(Clone, Default)]
pub struct TestLayer(pub Vec<u8>);

impl TestLayer {
    /// Each spec is `directory/`, `file=content`, `link->target`, `hard=>target` or an empty `file`.
    pub fn from_specs(entries: &[impl AsRef<str>]) -> Self {
        entries.iter().map(AsRef::as_ref).fold(Self::default(), |layer, entry| {
            let parse_link =
                |separator, kind| entry.split_once(separator).map(|paths| (paths, kind));
            match parse_link("->", EntryType::Symlink).or(parse_link("=>", EntryType::Link)) {
                Some(((path, target), kind)) => {
                    layer.with_entry(make_header(kind, 0), path, target, b"")
                }
                None if entry.ends_with('/') => {
                    layer.with_entry(make_header(EntryType::Directory, 0), entry, "", b"")
                }
                None => {
                    let (path, text) = entry.split_once('=').unwrap_or((entry, ""));
                    layer.with_file(path, text.as_bytes())
                }
            }
        })
    }

    pub fn with_file(self, path: &str, content: &[u8]) -> Self {
        self.with_entry(make_header(EntryType::Regular, content.len() as u64), path, "", content)
    }

    /// Writes `path` and `target` as pax records, which the tar crate does not validate.
    pub fn with_entry(self, mut header: Header, path: &str, target: &str, content: &[u8]) -> Self {
        let mut builder = tar::Builder::new(self.0);
        let names = [("path", path.as_bytes()), ("linkpath", target.as_bytes())];
        builder.append_pax_extensions(names.into_iter().filter(|(_, name)| *name != b"")).unwrap();
        header.set_cksum();
        builder.append(&header, content).unwrap();
        Self(std::mem::take(builder.get_mut()))
    }

    pub fn to_tar(&self) -> Vec<u8> {
        [&self.0[..], &[0; 1024]].concat()
    }
}

pub fn make_header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o755);
    header
}

pub fn build_tar(files: &FileMap) -> Vec<u8> {
    files
        .iter()
        .fold(TestLayer::default(), |layer, (path, bytes)| layer.with_file(path, bytes))
        .to_tar()
}

pub fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut compressed_bytes = Vec::new();
    flate2::read::GzEncoder::new(bytes, Default::default())
        .read_to_end(&mut compressed_bytes)
        .unwrap();
    compressed_bytes
}

pub fn compress_zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

pub fn compute_digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn make_blob_path(bytes: &[u8]) -> String {
    format!("blobs/{}", compute_digest(bytes).replace(':', "/"))
}

pub fn make_descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": compute_digest(bytes), "size": bytes.len()})
}

pub fn build_index(manifests: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let manifests = Vec::from_iter(manifests);
    json!({"schemaVersion": 2, "mediaType": INDEX_MEDIA_TYPE, "manifests": manifests})
        .to_string()
        .into()
}

pub struct TestImage {
    pub config: Value,
    /// The compression cycles through gzip, zstd and none.
    pub layers: Vec<Vec<u8>>,
}

impl TestImage {
    pub fn new(layers: impl IntoIterator<Item = TestLayer>) -> Self {
        let tars: Vec<_> = layers.into_iter().map(|layer| layer.to_tar()).collect();
        let config = json!({
            "os": "linux",
            "architecture": "amd64",
            "config": {"Env": ["PATH=/opt/bin", "FLAGS=a=b", "malformed"]},
            "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(tars.iter().map(|tar| compute_digest(tar)))},
        });
        let compressors = [compress_gzip, compress_zstd, <[u8]>::to_vec].into_iter().cycle();
        Self {
            config,
            layers: tars.iter().zip(compressors).map(|(tar, compress)| compress(tar)).collect(),
        }
    }

    pub fn from_specs(entries: &[&str]) -> Self {
        Self::new([TestLayer::from_specs(entries)])
    }

    pub fn with_architecture(mut self, architecture: &str) -> Self {
        self.config["architecture"] = architecture.into();
        self
    }

    pub fn to_config_json(&self) -> Vec<u8> {
        self.config.to_string().into()
    }

    pub fn list_blobs(&self) -> impl Iterator<Item = Vec<u8>> {
        self.layers.clone().into_iter().chain([self.to_config_json()])
    }

    pub fn to_manifest_json(&self) -> Vec<u8> {
        let describe_layer =
            |layer: &Vec<u8>| make_descriptor("application/vnd.oci.image.layer.v1.tar", layer);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_MEDIA_TYPE,
            "config": make_descriptor("application/vnd.oci.image.config.v1+json", &self.to_config_json()),
            "layers": Vec::from_iter(self.layers.iter().map(describe_layer)),
        });
        manifest.to_string().into()
    }

    /// Returns the image's descriptor for a multi-platform index.
    pub fn make_index_entry(&self) -> Value {
        let mut entry = make_descriptor(MANIFEST_MEDIA_TYPE, &self.to_manifest_json());
        entry["platform"] = json!({"os": "linux", "architecture": self.config["architecture"]});
        entry
    }

    pub fn build_oci_layout(&self) -> FileMap {
        let blobs = self
            .list_blobs()
            .chain([self.to_manifest_json()])
            .map(|blob| (make_blob_path(&blob), blob));
        let index = build_index([make_descriptor(MANIFEST_MEDIA_TYPE, &self.to_manifest_json())]);
        let layout_file = br#"{"imageLayoutVersion": "1.0.0"}"#.to_vec();
        blobs.chain([("index.json".into(), index), ("oci-layout".into(), layout_file)]).collect()
    }
}

pub fn build_docker_manifest(config: &str, layers: &[String]) -> (String, Vec<u8>) {
    let manifest = json!([{"Config": config, "RepoTags": null, "Layers": layers}]);
    ("manifest.json".into(), manifest.to_string().into())
}
