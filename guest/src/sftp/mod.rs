//! An SFTP server on the standard streams (version 3, draft-ietf-secsh-filexfer-02), so that `sftp`
//! and `scp` work in any image. It runs as an ordinary confined command, with no privilege.

mod attributes;
mod packet;
mod server;

pub use server::serve_sftp;
