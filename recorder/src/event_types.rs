//! Sets of event types, which select the blocks and events to read.

use alibi_schemas::{EventKind, EventType};

/// A set of event types. A reader skips each block that contains none of them.
#[derive(Clone, Copy, Debug)]
pub struct EventTypeSet(u64);

const _: () = assert!(EventType::ALL.len() <= u64::BITS as usize, "each event type needs a bit");

impl EventTypeSet {
    pub const ALL: Self = Self(u64::MAX);

    pub const fn from_types(mut event_types: &[EventType]) -> Self {
        let mut set = Self(0);
        while let [event_type, remainder @ ..] = event_types {
            set = set.with_type(*event_type);
            event_types = remainder;
        }
        set
    }

    /// Returns whether the set contains the type of `kind`.
    pub fn contains(self, kind: &EventKind) -> bool {
        self.contains_type(kind.event_type())
    }

    pub(crate) fn contains_type(self, event_type: EventType) -> bool {
        self.0 & (1 << event_type as u32) != 0
    }

    const fn with_type(self, event_type: EventType) -> Self {
        Self(self.0 | (1 << event_type as u32))
    }

    /// Adds the write-ahead types if the set has `http` or `sql`, to which a reader converts them.
    pub(crate) fn with_write_ahead_types(self) -> Self {
        if self.contains_type(EventType::Http) || self.contains_type(EventType::Sql) {
            self.with_type(EventType::Request).with_type(EventType::Query)
        } else {
            self
        }
    }

    /// Converts the set to the bit mask of a block header.
    pub(crate) fn to_block_mask(self) -> u32 {
        let event_types =
            EventType::ALL.iter().filter(|event_type| self.contains_type(**event_type));
        event_types.fold(0, |mask, event_type| mask | get_block_bit(*event_type))
    }
}

impl FromIterator<EventType> for EventTypeSet {
    fn from_iter<I: IntoIterator<Item = EventType>>(event_types: I) -> Self {
        event_types.into_iter().fold(Self(0), Self::with_type)
    }
}

/// Returns the bit of `event_type` in a block header's mask. The mask has 32 bits, so the types
/// numbered 31 and higher share the last one.
pub(crate) fn get_block_bit(event_type: EventType) -> u32 {
    1 << (event_type as u32).min(31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_mask_has_the_stored_bit_positions() {
        let compute_mask = |event_types| EventTypeSet::from_types(event_types).to_block_mask();
        assert_eq!(compute_mask(&[]), 0);
        assert_eq!(compute_mask(&[EventType::Start, EventType::File]), 0b10_0001);
        assert_eq!(compute_mask(&[EventType::Database]), 1 << 31);
        assert_eq!(compute_mask(&[EventType::Query]), 1 << 31);
    }
}
