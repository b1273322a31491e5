//! Writes a run as a bundle.

use std::io::{self, Read, Write};

use alibi_schemas::error::IoContext;

use super::format::{BundleMetadata, METADATA_FILE, PADDING_FILE, is_valid_member_name};
use crate::bodies::list_blob_files;
use crate::layout::{
    EVENTS_FILE, INPUTS_FILE, INPUTS_SIGNATURE_FILE, RECOVERED_DIRECTORY, SIGNATURES_FILE,
};
use crate::{BlobSelection, Result, RunDirectory, RunReader, SignedInputs};

impl RunDirectory {
    /// Writes the run and the blobs in `selection` to `output`, without verifying them. The bytes
    /// are deterministic.
    pub fn write_bundle(&self, selection: BlobSelection, output: impl Write) -> Result<()> {
        self.write_bundle_with_inputs(selection, None, output)
    }

    /// Like [`write_bundle`](Self::write_bundle), and adds `inputs`.
    pub fn write_bundle_with_inputs(
        &self,
        selection: BlobSelection,
        inputs: Option<&SignedInputs>,
        output: impl Write,
    ) -> Result<()> {
        self.check_not_live()?;
        let mut records = vec![BundledRecord::new(self, String::new(), selection)?];
        if let Some(recovered_run) = self.find_recovered() {
            let prefix = format!("{RECOVERED_DIRECTORY}/");
            records.push(BundledRecord::new(&recovered_run, prefix, selection)?);
        }
        let start_time = records[0].reader.summary().started;
        let writer = ArchiveWriter {
            archive: tar::Builder::new(output),
            mtime_seconds: start_time.to_utc().timestamp().try_into().unwrap_or(0),
        };
        let metadata = BundleMetadata::new(self.id.clone(), self.name.clone());
        writer
            .write_records(&metadata, &records, inputs)
            .with_path("write a bundle of", &self.path)?;
        tracing::debug!(run_id = %self.id, ?selection, "bundle written");
        Ok(())
    }
}

/// A run's main or recovered record, with the files to bundle from it.
struct BundledRecord {
    reader: RunReader,
    /// Precedes each of `file_names` in the archive.
    member_prefix: String,
    file_names: Vec<String>,
}

impl BundledRecord {
    fn new(run: &RunDirectory, member_prefix: String, selection: BlobSelection) -> Result<Self> {
        let reader = run.open()?;
        let mut file_names = vec![String::from(EVENTS_FILE), String::from(SIGNATURES_FILE)];
        file_names.extend(selection.packs().map(|pack| String::from(pack.file_name())));
        file_names
            .extend(list_blob_files(reader.files(), &reader.list_content_hashes(selection)?)?);
        file_names.retain(|name| is_valid_member_name(name));
        Ok(Self { reader, member_prefix, file_names })
    }
}

struct ArchiveWriter<W: Write> {
    archive: tar::Builder<W>,
    mtime_seconds: u64,
}

impl<W: Write> ArchiveWriter<W> {
    fn write_records(
        mut self,
        metadata: &BundleMetadata,
        records: &[BundledRecord],
        inputs: Option<&SignedInputs>,
    ) -> io::Result<()> {
        let json = serde_json::to_vec(metadata)?;
        self.append_member(METADATA_FILE, json.len() as u64, &json[..])?;
        let mut padding_bytes = 0;
        for BundledRecord { reader, member_prefix, file_names } in records {
            for name in file_names {
                if let Some(file) = reader.files().open_if_exists(name)? {
                    self.append_member(
                        &format!("{member_prefix}{name}"),
                        file.query_size()?,
                        file,
                    )?;
                }
            }
            padding_bytes = padding_bytes.max(reader.compute_event_sizes().compute_padding());
        }
        if let Some(SignedInputs { path, signature }) = inputs {
            let file = fs_err::File::open(path)?;
            self.append_member(INPUTS_FILE, file.metadata()?.len(), file)?;
            self.append_member(
                INPUTS_SIGNATURE_FILE,
                signature.len() as u64,
                signature.as_bytes(),
            )?;
        }
        if padding_bytes > 0 {
            self.append_member(PADDING_FILE, padding_bytes, io::repeat(0))?;
        }
        self.archive.finish()
    }

    fn append_member(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_ustar();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(self.mtime_seconds);
        self.archive.append_data(&mut header, name, content.take(size))
    }
}
