//! Between the protocol's messages and the types of `campaign`.

use quartet_campaign::machine::placement::Request;
use quartet_campaign::process::TurnRule;

use crate::{Placement, Turns};

impl From<&Request> for Placement {
    fn from(request: &Request) -> Self {
        Self {
            affinity: request.affinity.clone().unwrap_or_default(),
            cpu_set: request.cpu_set.clone().unwrap_or_default(),
            thread_cap: request.thread_cap,
            numa_node: request.numa_node,
            device_ids: request.device_ids.clone().unwrap_or_default(),
        }
    }
}

impl From<Placement> for Request {
    fn from(placement: Placement) -> Self {
        let given = |ids: Vec<u32>| (!ids.is_empty()).then_some(ids);
        Self {
            affinity: given(placement.affinity),
            cpu_set: given(placement.cpu_set),
            thread_cap: placement.thread_cap,
            numa_node: placement.numa_node,
            device_ids: given(placement.device_ids),
        }
    }
}

impl From<TurnRule> for Turns {
    fn from(TurnRule { warmup_pairs, pairs, target_ms, max_calls }: TurnRule) -> Self {
        Self { warmup_pairs, pairs, target_ms, max_calls }
    }
}

impl From<Turns> for TurnRule {
    fn from(Turns { warmup_pairs, pairs, target_ms, max_calls }: Turns) -> Self {
        Self { warmup_pairs, pairs, target_ms, max_calls }
    }
}
