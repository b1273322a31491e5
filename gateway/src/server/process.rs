//! The gateway process: its threads, its control loop, and its shutdown.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use alibi_relay::{FlowAcceptor, MAX_FLOW_COUNT};
use alibi_schemas::error::{IoContext, format_error_chain};
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, mpsc};

use super::control_reader::{ControlMessage, read_control_messages};
use super::gateway::Gateway;
use crate::control::{FromGateway, ToGateway};
use crate::error::Error;
use crate::event_queue::EventQueue;
use crate::upstream::{NameResolver, SystemResolver};

/// The usual stack size of a main thread, because the SQL parser is recursive.
const SERVICE_STACK_BYTES: usize = 8 << 20;
/// A task can outlive a flow that was reset, so the relay's flow limit does not bound the tasks.
const MAX_FLOW_TASK_COUNT: usize = 2 * MAX_FLOW_COUNT;

/// Serves one run until the run process sends `Finish` or closes `control_socket`. The sandbox's
/// relay, at the other end of `relay_stream`, may start later and exit earlier.
pub fn serve(control_socket: UnixStream, relay_stream: OwnedFd) -> Result<(), Error> {
    serve_with_resolver(control_socket, relay_stream, Arc::new(SystemResolver))
}

/// Like [`serve`], with `resolver` instead of the system's resolver.
pub fn serve_with_resolver(
    control_socket: UnixStream,
    relay_stream: OwnedFd,
    resolver: Arc<dyn NameResolver>,
) -> Result<(), Error> {
    let to_setup_error = |error: io::Error| Error::Setup(error.into());
    control_socket
        .set_nonblocking(false)
        .context("configure the control socket")
        .map_err(to_setup_error)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("create the async runtime")
        .map_err(to_setup_error)?;
    let event_queue = Arc::<EventQueue>::default();
    let receiver = spawn_control_tasks(&runtime, &control_socket, &event_queue)
        .context("duplicate the control socket")
        .map_err(to_setup_error)?;
    thread::scope(|scope| {
        // On the main thread, the SQL parser would read its stack bounds from /proc on each call.
        let service_thread = thread::Builder::new()
            .stack_size(SERVICE_STACK_BYTES)
            .spawn_scoped(scope, || {
                run_service(runtime, &event_queue, receiver, relay_stream, resolver)
            })
            .context("spawn the service thread");
        let write_result = if service_thread.is_ok() {
            event_queue.write_messages(&control_socket)
        } else {
            Ok(())
        };
        // The shutdown stops the reader task and therefore the service, so that no traffic is
        // forwarded once events can no longer be delivered.
        let _ = control_socket.shutdown(Shutdown::Both);
        service_thread.map_err(to_setup_error)?.join().map_err(|_| Error::Panic)??;
        write_result.map_err(Error::SendEvents)
    })
}

/// Spawns the tasks that send commits and read `control_socket`. They share the flows' thread, so a
/// commit wakes no other thread of this process. Returns the receiver of the control messages.
fn spawn_control_tasks(
    runtime: &Runtime,
    control_socket: &UnixStream,
    event_queue: &Arc<EventQueue>,
) -> io::Result<mpsc::Receiver<ControlMessage>> {
    let commit_socket = control_socket.try_clone()?;
    let commit_queue = event_queue.clone();
    runtime.spawn(async move { commit_queue.send_commits(&commit_socket).await });

    let reader_socket = control_socket.try_clone()?;
    let reader_queue = event_queue.clone();
    let (sender, receiver) = mpsc::channel(1);
    runtime.spawn(async move {
        if let Err(error) = read_control_messages(reader_socket, &reader_queue, sender).await {
            tracing::warn!(%error, "cannot read from the control socket");
        }
    });
    Ok(receiver)
}

/// Runs the control loop, then closes `event_queue` with the result.
fn run_service(
    runtime: Runtime,
    event_queue: &Arc<EventQueue>,
    receiver: mpsc::Receiver<ControlMessage>,
    relay_stream: OwnedFd,
    resolver: Arc<dyn NameResolver>,
) -> Result<(), Error> {
    let control_loop = run_control_loop(event_queue, receiver, relay_stream, resolver);
    let result = catch_unwind(AssertUnwindSafe(|| runtime.block_on(control_loop)))
        .unwrap_or(Err(Error::Panic));
    // Dropping the tasks records their last events. A blocked `getaddrinfo` call is not awaited.
    runtime.shutdown_background();
    match &result {
        Ok(()) => {
            tracing::info!("gateway finished");
            event_queue.close(&FromGateway::Finished);
        }
        Err(error) => {
            let message = format_error_chain(error);
            tracing::error!(error = %message, "gateway failed");
            event_queue.close(&FromGateway::Failed(message));
        }
    }
    result
}

async fn run_control_loop(
    event_queue: &Arc<EventQueue>,
    mut receiver: mpsc::Receiver<ControlMessage>,
    relay_stream: OwnedFd,
    resolver: Arc<dyn NameResolver>,
) -> Result<(), Error> {
    let Some(ControlMessage { message: ToGateway::Start(config), .. }) = receiver.recv().await
    else {
        return Err(Error::ControlProtocol);
    };
    let gateway = Arc::new(Gateway::new(*config, event_queue.clone(), resolver)?);
    event_queue.push_message(&FromGateway::Ready { certificate: gateway.ca_certificate_pem() });
    let mut accept_task = tokio::spawn(accept_flows(gateway.clone(), relay_stream));
    let mut is_accepting = true;
    loop {
        tokio::select! {
            biased;
            received = receiver.recv() => {
                let ControlMessage { message, relay_stream } = received.ok_or(Error::ControlProtocol)?;
                match (message, relay_stream) {
                    (ToGateway::SetPolicy(manifest), _) => gateway.set_policy(&manifest),
                    (ToGateway::ReplaceRelayStream, Some(relay_stream)) => {
                        tracing::info!("replacing the relay stream");
                        accept_task.abort();
                        accept_task = tokio::spawn(accept_flows(gateway.clone(), relay_stream));
                        is_accepting = true;
                    }
                    (ToGateway::Token { credential_name, token }, _) => {
                        gateway.set_login_token(&credential_name, token);
                    }
                    (ToGateway::ResolveRequest { id, outcome }, _) => {
                        gateway.resolve_held_request(&id, outcome);
                    }
                    (ToGateway::RenewAttachment, _) => gateway.renew_attachment(),
                    (ToGateway::Finish, _) => return Ok(()),
                    _ => return Err(Error::ControlProtocol),
                }
            }
            join_result = &mut accept_task, if is_accepting => {
                join_result.map_err(|_| Error::Panic)??;
                tracing::debug!("relay stream closed");
                is_accepting = false;
            }
            () = gateway.evict_idle_connections() => {}
        }
    }
}

async fn accept_flows(
    gateway: Arc<Gateway>,
    relay_stream: OwnedFd,
) -> Result<(), alibi_relay::Error> {
    let Some(mut acceptor) = FlowAcceptor::new(relay_stream).await? else { return Ok(()) };
    tracing::debug!("relay connected");
    let task_permits = Arc::new(Semaphore::new(MAX_FLOW_TASK_COUNT));
    let mut has_logged_limit = false;
    while let Some((header, stream)) = acceptor.accept_flow().await? {
        let Ok(task_permit) = task_permits.clone().try_acquire_owned() else {
            if !has_logged_limit {
                tracing::warn!(limit = MAX_FLOW_TASK_COUNT, "too many flows; resetting new ones");
                has_logged_limit = true;
            }
            continue;
        };
        let gateway = gateway.clone();
        tokio::spawn(async move {
            gateway.serve_flow(header, stream).await;
            drop(task_permit);
        });
    }
    Ok(())
}
