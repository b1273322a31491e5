//! Executes SFTP requests in order.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, ReadDir};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use super::attributes::{FileAttributes, encode_entry, encode_metadata};
use super::packet::{FieldReader, FieldWriter, MAX_PACKET_BYTES, read_packet};

const PROTOCOL_VERSION: u32 = 3;
const MAX_READ_BYTES: u32 = MAX_PACKET_BYTES - 1024;
const MAX_ENTRY_COUNT: usize = 128;

const INIT: u8 = 1;
const VERSION: u8 = 2;
const OPEN: u8 = 3;
const CLOSE: u8 = 4;
const READ: u8 = 5;
const WRITE: u8 = 6;
const LSTAT: u8 = 7;
const FSTAT: u8 = 8;
const SETSTAT: u8 = 9;
const FSETSTAT: u8 = 10;
const OPENDIR: u8 = 11;
const READDIR: u8 = 12;
const REMOVE: u8 = 13;
const MKDIR: u8 = 14;
const RMDIR: u8 = 15;
const REALPATH: u8 = 16;
const STAT: u8 = 17;
const RENAME: u8 = 18;
const READLINK: u8 = 19;
const SYMLINK: u8 = 20;
const EXTENDED: u8 = 200;

const POSIX_RENAME_EXTENSION: &str = "posix-rename@openssh.com";
const HARDLINK_EXTENSION: &str = "hardlink@openssh.com";
const FSYNC_EXTENSION: &str = "fsync@openssh.com";

/// The flags of `OPEN`, other than those for reading and writing, with their `open` flags.
const OPEN_FLAGS: [(u32, i32); 4] =
    [(0x04, libc::O_APPEND), (0x08, libc::O_CREAT), (0x10, libc::O_TRUNC), (0x20, libc::O_EXCL)];
const OPEN_READ: u32 = 0x01;
const OPEN_WRITE: u32 = 0x02;

#[derive(Clone, Copy)]
enum ResponseType {
    Status = 101,
    Handle = 102,
    Data = 103,
    Name = 104,
    Attributes = 105,
}

/// The fields follow the request's id.
struct Response(ResponseType, FieldWriter);

impl Response {
    fn from_status(result: io::Result<()>) -> Self {
        let code: u32 = match result.as_ref().map_err(io::Error::kind) {
            Ok(()) => 0,
            Err(ErrorKind::UnexpectedEof) => 1,
            Err(ErrorKind::NotFound | ErrorKind::NotADirectory) => 2,
            Err(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => 3,
            Err(ErrorKind::InvalidData) => 5,
            Err(ErrorKind::Unsupported) => 8,
            Err(_) => 4,
        };
        let message = result.err().map_or_default(|error| error.to_string());
        let fields = FieldWriter::default().with_field(code).with_field(message).with_field("");
        Self(ResponseType::Status, fields)
    }

    fn from_metadata(metadata: &fs::Metadata) -> Self {
        Self(ResponseType::Attributes, encode_metadata(metadata))
    }

    fn from_entries(entries: Vec<FieldWriter>) -> Self {
        let count = FieldWriter::default().with_field(entries.len());
        Self(ResponseType::Name, entries.into_iter().fold(count, FieldWriter::with_fields))
    }

    fn from_path(path: &Path) -> Self {
        Self::from_entries(vec![encode_entry(path.as_os_str(), None)])
    }
}

enum OpenHandle {
    File(File),
    Directory(ReadDir),
}

#[derive(Default)]
struct SftpServer {
    handles: HashMap<String, OpenHandle>,
    next_handle_number: u64,
}

/// Serves requests until the end of `input`.
pub fn serve_sftp(mut input: impl Read, mut output: impl Write) -> io::Result<()> {
    let mut server = SftpServer::default();
    while let Some(packet) = read_packet(&mut input)? {
        let fields = &mut FieldReader(&packet);
        let request_type = fields.read_field()?;
        // `INIT` has the client's version instead.
        let request_id: u32 = fields.read_field()?;
        let body = if request_type == INIT {
            encode_version()
        } else {
            let Response(response_type, fields) = (server.handle_request(request_type, fields))
                .unwrap_or_else(|error| Response::from_status(Err(error)));
            let header = FieldWriter::default().with_field(response_type as u8);
            header.with_field(request_id).with_fields(fields)
        };
        output.write_all(&FieldWriter::default().with_field(body.0).0)?;
        output.flush()?;
    }
    Ok(())
}

fn encode_version() -> FieldWriter {
    let header = FieldWriter::default().with_field(VERSION).with_field(PROTOCOL_VERSION);
    [POSIX_RENAME_EXTENSION, HARDLINK_EXTENSION, FSYNC_EXTENSION]
        .into_iter()
        .fold(header, |fields, name| fields.with_field(name).with_field("1"))
}

impl SftpServer {
    fn handle_request(
        &mut self,
        request_type: u8,
        fields: &mut FieldReader<'_>,
    ) -> io::Result<Response> {
        Ok(match request_type {
            OPEN => self.add_handle(OpenHandle::File(open_file(fields)?)),
            OPENDIR => self.add_handle(OpenHandle::Directory(fs::read_dir(fields.read_path()?)?)),
            READ => read_chunk(self.get_file(fields)?, fields)?,
            READDIR => match self.handles.get_mut(&fields.read_field::<String>()?) {
                Some(OpenHandle::Directory(directory)) => read_entries(directory)?,
                _ => return Err(io::Error::from_raw_os_error(libc::EBADF)),
            },
            STAT => Response::from_metadata(&fs::metadata(fields.read_path()?)?),
            LSTAT => Response::from_metadata(&fs::symlink_metadata(fields.read_path()?)?),
            FSTAT => Response::from_metadata(&self.get_file(fields)?.metadata()?),
            REALPATH => Response::from_path(&resolve_path(&fields.read_path()?)?),
            READLINK => Response::from_path(&fs::read_link(fields.read_path()?)?),
            _ => Response::from_status(self.apply_change(request_type, fields)),
        })
    }

    /// Handles the requests whose response is only a status.
    fn apply_change(&mut self, request_type: u8, fields: &mut FieldReader<'_>) -> io::Result<()> {
        match request_type {
            CLOSE => match self.handles.remove(&fields.read_field::<String>()?) {
                Some(_) => Ok(()),
                None => Err(io::Error::from_raw_os_error(libc::EBADF)),
            },
            WRITE => {
                let file = self.get_file(fields)?;
                let offset = fields.read_field()?;
                file.write_all_at(&fields.read_field::<Vec<u8>>()?, offset)
            }
            SETSTAT => {
                let path = fields.read_path()?;
                FileAttributes::read(fields)?.apply_to(&path)
            }
            FSETSTAT => {
                let file = self.get_file(fields)?;
                FileAttributes::read(fields)?.apply_to_file(file)
            }
            MKDIR => {
                let path = fields.read_path()?;
                let mode = FileAttributes::read(fields)?.mode.unwrap_or(0o777);
                DirBuilder::new().mode(mode & 0o7777).create(path)
            }
            REMOVE => fs::remove_file(fields.read_path()?),
            RMDIR => fs::remove_dir(fields.read_path()?),
            RENAME => {
                let (old_path, new_path) = (fields.read_path()?, fields.read_path()?);
                let flags = RenameFlags::RENAME_NOREPLACE;
                Ok(renameat2(AT_FDCWD, &old_path, AT_FDCWD, &new_path, flags)?)
            }
            // OpenSSH sends the target first, contrary to the draft, and other clients follow it.
            SYMLINK => symlink(fields.read_path()?, fields.read_path()?),
            EXTENDED => match &*fields.read_field::<String>()? {
                POSIX_RENAME_EXTENSION => fs::rename(fields.read_path()?, fields.read_path()?),
                HARDLINK_EXTENSION => fs::hard_link(fields.read_path()?, fields.read_path()?),
                FSYNC_EXTENSION => self.get_file(fields)?.sync_all(),
                _ => Err(ErrorKind::Unsupported.into()),
            },
            _ => Err(ErrorKind::Unsupported.into()),
        }
    }

    fn add_handle(&mut self, handle: OpenHandle) -> Response {
        self.next_handle_number += 1;
        let name = self.next_handle_number.to_string();
        self.handles.insert(name.clone(), handle);
        Response(ResponseType::Handle, FieldWriter::default().with_field(name))
    }

    /// Reads a handle from `fields`.
    fn get_file(&self, fields: &mut FieldReader<'_>) -> io::Result<&File> {
        match self.handles.get(&fields.read_field::<String>()?) {
            Some(OpenHandle::File(file)) => Ok(file),
            _ => Err(io::Error::from_raw_os_error(libc::EBADF)),
        }
    }
}

fn open_file(fields: &mut FieldReader<'_>) -> io::Result<File> {
    let path = fields.read_path()?;
    let flags: u32 = fields.read_field()?;
    let mode = FileAttributes::read(fields)?.mode.unwrap_or(0o666);
    let open_flags = OPEN_FLAGS.iter().filter(|(flag, _)| flags & flag != 0);
    File::options()
        .read(flags & OPEN_READ != 0)
        .write(flags & OPEN_WRITE != 0)
        .custom_flags(open_flags.fold(0, |all_flags, (_, open_flag)| all_flags | open_flag))
        .mode(mode & 0o7777)
        .open(path)
}

fn read_chunk(file: &File, fields: &mut FieldReader<'_>) -> io::Result<Response> {
    let offset = fields.read_field()?;
    let mut buffer = vec![0; fields.read_field::<u32>()?.min(MAX_READ_BYTES) as usize];
    match file.read_at(&mut buffer, offset)? {
        0 if !buffer.is_empty() => Err(ErrorKind::UnexpectedEof.into()),
        length => {
            Ok(Response(ResponseType::Data, FieldWriter::default().with_field(&buffer[..length])))
        }
    }
}

fn read_entries(directory: &mut ReadDir) -> io::Result<Response> {
    let mut entries = Vec::new();
    for entry in directory.take(MAX_ENTRY_COUNT) {
        let entry = entry?;
        entries.push(encode_entry(&entry.file_name(), entry.metadata().ok().as_ref()));
    }
    if entries.is_empty() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(Response::from_entries(entries))
}

/// The last component need not exist, because clients resolve the directory that they will create.
fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            Ok(fs::canonicalize(Path::new(".").join(parent))?.join(name))
        }
        (result, ..) => result,
    }
}
