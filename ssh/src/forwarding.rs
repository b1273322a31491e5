//! `direct-tcpip` channels, which carry the connections of `ssh -L`, `-D` and `-W`.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use alibi_engine::connect_to_sandbox_port;
use alibi_recorder::RunDirectory;
use alibi_schemas::error::format_error_chain;

use crate::channel::{Channel, ChannelReader, ChannelWriter, OpenFailure};
use crate::message;

const LOOPBACK_HOSTS: [&str; 5] = ["localhost", "127.0.0.1", "::1", "0.0.0.0", "::"];

/// Confirms or rejects `channel`, and returns when both directions have ended.
pub fn forward_connection(run: &RunDirectory, channel: &Arc<Channel>, host: &str, port: u32) {
    let port = u16::try_from(port).ok().filter(|_| LOOPBACK_HOSTS.contains(&host));
    let Some(port) = port else {
        let description = "only ports on the sandbox's localhost can be forwarded";
        return channel.reject_open(OpenFailure::Prohibited, description);
    };
    match connect_to_sandbox_port(run, port) {
        Ok(socket) => {
            channel.confirm_open();
            copy_both_directions(channel, &socket);
            channel.close();
        }
        Err(error) => channel.reject_open(OpenFailure::ConnectFailed, &format_error_chain(&error)),
    }
}

fn copy_both_directions(channel: &Arc<Channel>, mut socket: &UnixStream) {
    thread::scope(|scope| {
        scope.spawn(move || {
            // If the sandbox has stopped reading, the other direction still delivers its response.
            let _ = io::copy(&mut ChannelReader(channel.clone()), &mut socket);
            let _ = socket.shutdown(Shutdown::Write);
        });
        let mut writer = ChannelWriter { channel: channel.clone(), is_stderr: false };
        if io::copy(&mut socket, &mut writer).is_ok() {
            channel.send_message(message::CHANNEL_EOF, &[]);
        } else {
            let _ = socket.shutdown(Shutdown::Both);
            channel.close();
        }
    });
}
