//! The set of open flows, to which a new policy is applied.

use std::sync::{Arc, Mutex, Weak};

use super::context::FlowContext;
use crate::mutex::lock_mutex;
use crate::policy_handle::PolicySnapshot;

/// A flow has no reference to the registry, so closed flows are removed during later registrations.
#[derive(Default)]
pub struct FlowRegistry {
    flows: Mutex<Vec<Weak<FlowContext>>>,
}

impl FlowRegistry {
    pub fn register_flow(&self, flow: &Arc<FlowContext>) {
        let mut flows = lock_mutex(&self.flows);
        if flows.len() == flows.capacity() {
            flows.retain(|flow| flow.strong_count() > 0);
            // With as many free slots as open flows, registration takes amortized constant time.
            let open_count = flows.len();
            flows.reserve(open_count);
        }
        flows.push(Arc::downgrade(flow));
    }

    /// Cancels each open flow that `policy` denies.
    pub fn apply_policy(&self, policy: &PolicySnapshot) {
        let open_flows: Vec<_> = lock_mutex(&self.flows).iter().filter_map(Weak::upgrade).collect();
        for flow in open_flows {
            flow.apply_policy(policy);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::error::Denial;
    use crate::flow_target::FlowTarget;
    use crate::policy_handle::PolicyHandle;
    use crate::redact::Redactor;

    fn create_flow() -> Arc<FlowContext> {
        let target = FlowTarget { host: "api.test".into(), port: 443, program: None };
        let redactor = Redactor::from_secrets(&[]).unwrap();
        FlowContext::new(target, None, Arc::default(), Arc::default(), redactor, Duration::MAX)
            .into()
    }

    #[test]
    fn closed_flows_are_removed_and_open_flows_receive_a_new_policy() {
        let registry = FlowRegistry::default();
        let open_flow = create_flow();
        open_flow.add_policy_check(|_, _| Err(Denial::from_route_change()));
        registry.register_flow(&open_flow);
        for _ in 0..1000 {
            registry.register_flow(&create_flow());
        }
        assert!(lock_mutex(&registry.flows).len() < 16);
        registry.apply_policy(&PolicyHandle::new(b"", None).unwrap().get_snapshot());
        assert!(open_flow.cancellation.is_cancelled());
    }
}
