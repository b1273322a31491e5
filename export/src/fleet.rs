//! Runs in object storage, under `PREFIX/{bundles,events,findings,runs}/date=DAY/ID`.
//!
//! Keys are derived from the run, and each upload is atomic. The object under `runs` is written
//! last and marks the push as complete, so an interrupted push can be retried.

use std::collections::HashSet;
use std::io::{self, Seek, Write};
use std::sync::Arc;

use alibi_recorder::{RunDirectory, RunStore};
use alibi_remote::create_network_runtime;
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::text::truncate_text;
use futures_util::TryStreamExt;
use object_store::path::Path as ObjectKey;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;
use url::Url;

use crate::aws::load_aws_settings;
use crate::bundle::write_bundle;
use crate::context::ExportContext;
use crate::error::{Error, Result};
use crate::options::{ExportOptions, ParquetTable};
use crate::parquet::write_parquet;

const BUNDLE_DIRECTORY: &str = "bundles";
const MAX_ERROR_LENGTH: usize = 600;

/// A client for the object storage that a fleet's runs are pushed to.
pub struct FleetStorage {
    object_store: Arc<dyn ObjectStore>,
    prefix: ObjectKey,
    runtime: Runtime,
}

/// The location of a run's bundle in the storage.
pub struct StoredBundle {
    /// The run id according to the object's key.
    pub id: String,
    key: ObjectKey,
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Storage(truncate_text(&format_error_chain(&error), MAX_ERROR_LENGTH).into())
    }
}

impl FleetStorage {
    /// Opens the `s3://` or `file://` URL `address`. Credentials and the endpoint are read from
    /// the `AWS_*` environment variables and the AWS profile.
    pub fn open(address: &str) -> Result<Self> {
        let url = Url::parse(address)
            .ok()
            .filter(|url| ["s3", "file"].contains(&url.scheme()))
            .ok_or_else(|| Error::InvalidAddress(address.into()))?;
        let runtime = create_network_runtime()?;
        let settings = (url.scheme() == "s3").then(load_aws_settings).transpose();
        let settings = settings.map_err(|error| Error::Storage(error.to_string()))?;
        let (object_store, prefix) =
            object_store::parse_url_opts(&url, settings.unwrap_or_default())?;
        tracing::debug!(scheme = url.scheme(), bucket = url.host_str(), %prefix, "opened fleet storage");
        Ok(Self { object_store: object_store.into(), prefix, runtime })
    }

    /// Returns the run id and key of each object under `directory`, sorted by key.
    fn list_objects(&self, directory: &str) -> Result<Vec<(String, ObjectKey)>> {
        let listing = self.object_store.list(Some(&self.prefix.clone().join(directory)));
        let mut keys: Vec<_> =
            self.runtime.block_on(listing.map_ok(|object| object.location).try_collect())?;
        keys.sort();
        Ok(keys.into_iter().filter_map(|key| Some((parse_run_id(&key)?, key))).collect())
    }

    /// Returns the ids of the runs whose push has completed.
    pub fn list_pushed_run_ids(&self) -> Result<HashSet<String>> {
        let objects = self.list_objects(ParquetTable::Runs.name())?;
        Ok(objects.into_iter().map(|(run_id, _)| run_id).collect())
    }

    /// Returns every bundle, sorted by date and run id.
    pub fn list_bundles(&self) -> Result<Vec<StoredBundle>> {
        let objects = self.list_objects(BUNDLE_DIRECTORY)?;
        Ok(objects.into_iter().map(|(id, key)| StoredBundle { id, key }).collect())
    }

    /// Uploads the bundle and Parquet tables of `run`, replacing any existing objects for it.
    pub fn push_run(&self, run: &RunDirectory, options: ExportOptions<'_>) -> Result<()> {
        tracing::info!(run_id = %run.id, "pushing run");
        let context = ExportContext::load(run, options)?;
        let partition = format!("date={}", context.summary.started.to_utc().format("%Y-%m-%d"));
        let build_key = |directory: &str, extension: &str| {
            let file_name = format!("{}.{extension}", run.id);
            self.prefix.clone().join(directory).join(&*partition).join(file_name)
        };
        self.upload_object(build_key(BUNDLE_DIRECTORY, "alibi"), |output| {
            write_bundle(run, options, None, output).map(drop)
        })?;
        for table in [ParquetTable::Events, ParquetTable::Findings, ParquetTable::Runs] {
            self.upload_object(build_key(table.name(), "parquet"), |output| {
                write_parquet(&context, table, output)
            })?;
        }
        Ok(())
    }

    /// Buffers the output of `write_content` in a temporary file, and uploads that to `key`.
    fn upload_object(
        &self,
        key: ObjectKey,
        write_content: impl FnOnce(&mut io::BufWriter<std::fs::File>) -> Result<()>,
    ) -> Result<()> {
        let file = tempfile::tempfile().with_path("create a file in", std::env::temp_dir())?;
        let mut writer = io::BufWriter::new(file);
        write_content(&mut writer)?;
        writer.rewind().with_path("write a temporary file in", std::env::temp_dir())?;
        let mut file = tokio::fs::File::from_std(writer.into_parts().0);
        tracing::debug!(%key, "uploading object");
        let upload_result = self.runtime.block_on(async {
            let mut upload =
                object_store::buffered::BufWriter::new(self.object_store.clone(), key.clone())
                    .with_max_concurrency(2);
            if let Err(error) = tokio::io::copy(&mut file, &mut upload).await {
                // S3 charges for the parts of an incomplete multipart upload. The abort error is
                // not logged, because it contains the request's query string.
                if upload.abort().await.is_err() {
                    tracing::warn!(%key, "cannot abort the multipart upload");
                }
                return Err(error);
            }
            upload.shutdown().await
        });
        upload_result.map_err(|error| Error::Storage(format_error_chain(&error)))
    }

    /// Downloads and verifies `stored_bundle`, and imports it into `store`.
    pub fn pull_run(&self, stored_bundle: &StoredBundle, store: &RunStore) -> Result<RunDirectory> {
        let StoredBundle { id: expected_id, key } = stored_bundle;
        tracing::info!(run_id = %expected_id, %key, "pulling run");
        let directory = tempfile::tempdir().context("create a directory for the download")?;
        let path = directory.path().join(format!("{expected_id}.alibi"));
        let mut file = fs_err::File::create(&path)?;
        self.runtime.block_on(async {
            let mut chunks = self.object_store.get(key).await?.into_stream();
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk)?;
            }
            Result::<()>::Ok(())
        })?;
        let bundle = RunDirectory::from_bundle(path)?;
        if bundle.id != *expected_id {
            return Err(Error::Altered(format!(
                "the bundle stored as {expected_id} contains the run {}",
                bundle.id
            )));
        }
        Ok(store.import_bundle(&bundle)?)
    }
}

fn parse_run_id(key: &ObjectKey) -> Option<String> {
    let (file_stem, _) = key.filename()?.split_once('.')?;
    RunStore::is_valid_id(file_stem).then(|| file_stem.into())
}
