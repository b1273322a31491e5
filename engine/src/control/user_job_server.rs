//! The run process's end of an `alibi exec` connection.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;
use std::thread;

use alibi_schemas::wire::FIRST_USER_JOB;

use crate::channel::{MessageReceiver, send_message};
use crate::event::{ClientEvent, UserJobEvent};
use crate::event_channel::EventSender;
use crate::protocol::{UserCommand, UserJobInput, UserJobOutput};

static JOB_COUNT: AtomicU32 = AtomicU32::new(0);

/// Relays messages until the job exits, the client disconnects or the run ends.
pub fn serve_user_job(
    stream: &UnixStream,
    mut receiver: MessageReceiver<UserJobInput>,
    command: UserCommand,
    event_sender: &EventSender,
) -> Option<()> {
    let job_id = FIRST_USER_JOB | JOB_COUNT.fetch_add(1, Ordering::Relaxed);
    let send_event = |event| event_sender.send(ClientEvent::UserJob(job_id, event).into()).ok();
    // A client can delay reading its output for any length of time.
    stream.set_write_timeout(None).ok()?;
    let (output_sender, outputs) = mpsc::channel();
    send_event(UserJobEvent::Start(command.into(), output_sender))?;
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok(input) = receiver.receive(None) {
                send_event(UserJobEvent::Input(input))?;
            }
            send_event(UserJobEvent::Disconnected)
        });
        for output in outputs {
            if send_message(stream, &output).is_err() {
                break;
            }
            if let UserJobOutput::Output(output_stream, bytes) = output {
                send_event(UserJobEvent::OutputWritten(output_stream, bytes.len()));
            }
        }
        stream.shutdown(Shutdown::Both).ok()
    })
}
