//! The tabs of the run screen.

use strum::{IntoStaticStr, VariantArray};

/// Variants are in display order, and their names are the tab labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
pub enum Tab {
    Story,
    Findings,
    Events,
    Tree,
    Files,
    Network,
    Terminal,
    Run,
}

impl Tab {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The position in [`ALL`](Self::ALL).
    pub fn index(self) -> usize {
        self as usize
    }

    /// Returns the tab `offset` positions to the right, wrapping around at either end.
    pub fn cycle_by(self, offset: isize) -> Self {
        let index = (self.index() as isize + offset).rem_euclid(Self::ALL.len() as isize);
        Self::ALL[index as usize]
    }

    /// Returns whether each row of this tab is one event.
    pub fn lists_events(self) -> bool {
        matches!(self, Self::Events | Self::Network)
    }
}
