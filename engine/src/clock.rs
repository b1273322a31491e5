//! Maps the guest's monotonic clock to the host's wall clock.

use std::io;
use std::time::SystemTime;

use alibi_schemas::Timestamp;
use alibi_schemas::error::IoContext;
use alibi_schemas::wire::ReseedData;

pub fn read_host_time() -> Timestamp {
    SystemTime::now().into()
}

/// Returns the current time and fresh entropy, for a guest that starts or resumes.
pub fn generate_reseed_data() -> io::Result<ReseedData> {
    let entropy = alibi_recorder::generate_random_bytes().context("generate random bytes")?;
    Ok(ReseedData { now_ns: read_host_time().0, entropy })
}

#[derive(Clone)]
pub struct GuestClock {
    /// The host's time minus the guest's.
    offset_ns: i64,
}

impl GuestClock {
    /// `guest_ns` is a clock reading that the host received at `received_at`.
    pub fn new(guest_ns: u64, received_at: Timestamp) -> Self {
        Self { offset_ns: received_at.0.saturating_sub_unsigned(guest_ns) }
    }

    /// The guest read `guest_ns` between `sent_at` and `received_at`. The offset is clamped to that
    /// interval, so a slow response never makes it less accurate.
    pub fn add_sample(&mut self, sent_at: Timestamp, guest_ns: u64, received_at: Timestamp) {
        let min_offset_ns = sent_at.0.saturating_sub_unsigned(guest_ns);
        let max_offset_ns = received_at.0.saturating_sub_unsigned(guest_ns);
        self.offset_ns = self.offset_ns.max(min_offset_ns).min(max_offset_ns);
    }

    pub fn to_host_time(&self, guest_ns: u64) -> Timestamp {
        Timestamp(self.offset_ns.saturating_add_unsigned(guest_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_low_latency_samples_change_the_offset() {
        let mut clock = GuestClock::new(100, Timestamp(1_600));
        clock.add_sample(Timestamp(1_995), 1_000, Timestamp(2_005));
        assert_eq!(clock.to_host_time(1_000), Timestamp(2_005));
        clock.add_sample(Timestamp(2_900), 2_000, Timestamp(9_000));
        assert_eq!(clock.to_host_time(2_000), Timestamp(3_005));
    }
}
