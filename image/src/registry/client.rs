//! Downloads manifests and blobs with retries, and caches each complete layer.

use std::io::{self, Cursor, Read, Seek, Write};

use alibi_assets::Cache;
use alibi_assets::cache::{CacheEntryKind, CacheKey};
use alibi_remote::{RetrySchedule, create_network_runtime, read_body_prefix};
use fs_err::File;
use oci_client::Reference;
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use tokio::runtime::Runtime;
use tracing::warn;

use super::session::{RegistrySession, RequestError};
use crate::digest::{HashingReader, compute_digest, parse_digest, verify_digest};
use crate::error::ImageBuildError;
use crate::limits::MAX_DOCUMENT_BYTES;
use crate::manifest::{BlobReference, BlobStore, ImageManifest, MANIFEST_COMPONENT};
use crate::oci::{MANIFEST_MEDIA_TYPES, read_document};

const LAYER_FILE_NAME: &str = "layer";
/// Bounds the attempts at a layer whose download is interrupted, but advances each time.
const MAX_RESUME_COUNT: usize = 100;

/// A blocking client for the repository of one reference.
pub struct RegistryClient<'a> {
    session: RegistrySession,
    reference: Reference,
    cache: &'a Cache,
    runtime: Runtime,
}

impl<'a> RegistryClient<'a> {
    pub fn new(reference: &Reference, cache: &'a Cache) -> Result<Self, ImageBuildError> {
        let runtime = create_network_runtime()?;
        let session = RegistrySession::new(reference)?;
        Ok(Self { session, reference: reference.clone(), cache, runtime })
    }

    /// Returns the reference's current manifest, and the reference pinned to its digest.
    pub fn resolve_reference(&mut self) -> Result<(ImageManifest, Reference), ImageBuildError> {
        let version =
            self.reference.digest().or(self.reference.tag()).unwrap_or("latest").to_owned();
        let json = self.pull_manifest(&version)?;
        let digest = compute_digest(&json);
        if let Some(expected) = self.reference.digest() {
            verify_digest(MANIFEST_COMPONENT, &digest, expected)?;
        }
        Ok((ImageManifest::resolve(self, json)?, self.reference.clone_with_digest(digest)))
    }

    fn pull_manifest(&mut self, tag_or_digest: &str) -> Result<Vec<u8>, ImageBuildError> {
        let json = self.download_document(&format!("manifests/{tag_or_digest}"))?;
        read_document(MANIFEST_COMPONENT, &*json)
    }

    /// Returns at most one byte more than a document can have.
    fn download_document(&mut self, path: &str) -> Result<Vec<u8>, ImageBuildError> {
        let media_types = HeaderValue::from_str(&MANIFEST_MEDIA_TYPES.join(", "));
        let headers = HeaderMap::from_iter([(ACCEPT, media_types.expect("the types are ASCII"))]);
        let mut schedule = RetrySchedule::default();
        loop {
            let result = self.runtime.block_on(async {
                let response = self.session.get_resource(path, &headers).await?;
                let body = read_body_prefix(response, MAX_DOCUMENT_BYTES as usize + 1).await;
                body.map_err(RequestError::from_transport)
            });
            match result {
                Ok(body) => return Ok(body),
                Err(error) => wait_before_retry(&mut schedule, error)?,
            }
        }
    }

    fn download_layer(
        &mut self,
        blob: &BlobReference,
        file: &mut File,
    ) -> Result<(), ImageBuildError> {
        let mut schedule = RetrySchedule::default();
        let mut max_length = 0;
        let mut resume_count = 0;
        while let Err(error) = self.runtime.block_on(resume_download(&mut self.session, blob, file))
        {
            let length = file.stream_position()?;
            if length > max_length && resume_count < MAX_RESUME_COUNT {
                max_length = length;
                resume_count += 1;
                schedule = RetrySchedule::default();
            }
            wait_before_retry(&mut schedule, error)?;
        }
        Ok(())
    }
}

impl BlobStore for RegistryClient<'_> {
    fn read_manifest(&mut self, digest: &str) -> Result<Vec<u8>, ImageBuildError> {
        parse_digest(digest)?;
        self.pull_manifest(digest)
    }

    /// Requests the blob by digest. A descriptor's `urls` are ignored, since they can name any host.
    fn open_blob(&mut self, blob: &BlobReference) -> Result<Box<dyn Read + '_>, ImageBuildError> {
        parse_digest(&blob.name)?;
        Ok(Box::new(Cursor::new(self.download_document(&format!("blobs/{}", blob.name))?)))
    }

    fn open_layer(
        &mut self,
        component: &str,
        blob: &BlobReference,
    ) -> Result<Box<dyn Read + '_>, ImageBuildError> {
        parse_digest(&blob.name)?;
        let cache = self.cache;
        let key = CacheKey::new(CacheEntryKind::Layer, &blob.name);
        let entry = cache.get_or_create(&key, |directory| {
            let path = directory.join(LAYER_FILE_NAME);
            self.download_layer(blob, &mut File::create(&path)?)?;
            let mut reader = HashingReader::new(File::open(&path)?);
            io::copy(&mut reader, &mut io::sink())?;
            verify_digest(component, &reader.into_digest(), &blob.name)?;
            Ok::<_, ImageBuildError>(blob.name.clone())
        })?;
        Ok(Box::new(File::open(entry.directory.join(LAYER_FILE_NAME))?))
    }
}

/// Appends the rest of `blob` to `file`, or replaces its content if the registry ignores ranges.
/// It stops once `file` is longer than `blob`, which then fails the digest check.
async fn resume_download(
    session: &mut RegistrySession,
    blob: &BlobReference,
    file: &mut File,
) -> Result<(), RequestError> {
    let mut length = file.stream_position()?;
    let mut headers = HeaderMap::new();
    if (1..blob.size).contains(&length) {
        headers.insert(RANGE, format!("bytes={length}-").parse().expect("the range is ASCII"));
    }
    let mut response = session.get_resource(&format!("blobs/{}", blob.name), &headers).await?;
    let range_prefix = format!("bytes {length}-");
    let is_resumed = response.status() == StatusCode::PARTIAL_CONTENT
        && response
            .headers()
            .get(CONTENT_RANGE)
            .is_some_and(|range| range.as_bytes().starts_with(range_prefix.as_bytes()));
    if !is_resumed {
        file.set_len(0)?;
        file.rewind()?;
        length = 0;
    }
    while length <= blob.size
        && let Some(chunk) = response.chunk().await.map_err(RequestError::from_transport)?
    {
        file.write_all(&chunk)?;
        length += chunk.len() as u64;
    }
    if length < blob.size {
        let reason = format!("the download ended after {length} of {} bytes", blob.size);
        return Err(RequestError::Transient { reason, retry_after: None });
    }
    Ok(())
}

/// Returns `error` if it is permanent, or if `schedule` allows no further attempt.
fn wait_before_retry(
    schedule: &mut RetrySchedule,
    error: RequestError,
) -> Result<(), ImageBuildError> {
    let (reason, retry_after) = match error {
        RequestError::Permanent(error) => return Err(error),
        RequestError::Transient { reason, retry_after } => (reason, retry_after),
    };
    let Some(delay) = schedule.compute_next_delay(retry_after) else {
        return Err(ImageBuildError::RetriesExhausted(reason));
    };
    warn!(reason, ?delay, "a registry request failed; retrying");
    std::thread::sleep(delay);
    Ok(())
}
