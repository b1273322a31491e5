//! Forwards a connection under a `tcp` rule, without inspecting its data.

use alibi_relay::FlowStream;

use crate::error::{BoxError, Denial, ForwardError};
use crate::flow::FlowContext;
use crate::policy_handle::DialPermit;
use crate::upstream::Dialer;

pub async fn forward_tcp(
    dialer: &Dialer,
    permit: &DialPermit<'_>,
    flow: &FlowContext,
    stream: FlowStream,
) -> Result<(), BoxError> {
    let upstream_address = permit.upstream_address();
    flow.add_policy_check(move |policy, target| {
        if policy.authorize_tcp(target)?.upstream_address() != upstream_address {
            return Err(Denial::from_route_change());
        }
        Ok(())
    });
    flow.event_queue.commit_events().await;
    match dialer.dial_server(permit, flow).await {
        Ok(socket) => Ok(stream.splice(socket).await?),
        Err(ForwardError::Failed(message)) => Err(message.into()),
        Err(ForwardError::Denied(denial)) => {
            flow.record_connection_denial(&denial.rule);
            Err("the server's address was denied".into())
        }
    }
}
