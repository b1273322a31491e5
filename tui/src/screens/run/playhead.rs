//! The position in the run that all tabs share, and its playback.

use std::time::{Duration, Instant};

use alibi_recorder::RunReader;
use alibi_schemas::{EventKind, Timestamp};
use alibi_view::EventTimeline;

/// The interval at which the playhead advances during playback.
pub const PLAYBACK_TICK: Duration = Duration::from_millis(33);
/// With `skips_idle`, a longer gap between two events is shortened to this duration.
const MAX_IDLE_DURATION: Duration = Duration::from_secs(1);
const MAX_SPEED_EXPONENT: i32 = 8;
/// The number of events searched for one that is not a usage sample, when skipping idle time.
const LOOKAHEAD_EVENT_COUNT: u64 = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum PlaybackMode {
    Stopped,
    /// The playhead stays on the latest event.
    Following,
    Playing {
        last_tick: Instant,
    },
}

pub struct Playhead {
    pub seq: u64,
    pub mode: PlaybackMode,
    pub skips_idle: bool,
    /// The playback speed is 2 to this power.
    speed_exponent: i32,
    /// The exact time, if the playhead is between event `seq` and the next.
    exact_time: Option<Timestamp>,
}

impl Playhead {
    /// Creates a playhead that follows the run from `last_seq`.
    pub fn new(last_seq: u64) -> Self {
        Self {
            seq: last_seq,
            mode: PlaybackMode::Following,
            skips_idle: true,
            speed_exponent: 0,
            exact_time: None,
        }
    }

    pub fn is_playing(&self) -> bool {
        matches!(self.mode, PlaybackMode::Playing { .. })
    }

    pub fn is_following(&self) -> bool {
        self.mode == PlaybackMode::Following
    }

    pub fn compute_time(&self, timeline: &mut EventTimeline) -> Timestamp {
        if let Some(time) = self.exact_time {
            return time;
        }
        if !self.is_following()
            && let Some(event) = timeline.read_event(self.seq)
        {
            return event.time;
        }
        timeline.run.summary().updated
    }

    /// Moves to event `seq`, and stops playback.
    pub fn jump_to(&mut self, seq: u64) {
        self.seq = seq;
        self.mode = PlaybackMode::Stopped;
        self.exact_time = None;
    }

    /// Moves to `time` without stopping playback. At or past the run's end, it starts following.
    pub fn seek_to_time(&mut self, time: Timestamp, reader: &RunReader) {
        let summary = reader.summary();
        let time = time.max(summary.started);
        self.seq = reader.find_seq_at(time).unwrap_or(self.seq);
        self.exact_time = Some(time);
        if time >= summary.updated {
            self.mode = PlaybackMode::Following;
            self.exact_time = None;
        } else if self.is_following() {
            self.mode = PlaybackMode::Stopped;
        }
    }

    pub fn follow_latest_event(&mut self, reader: &RunReader) {
        self.seq = reader.event_count() - 1;
        self.mode = PlaybackMode::Following;
        self.exact_time = None;
    }

    pub fn toggle_playback(&mut self) {
        self.mode = match self.mode {
            PlaybackMode::Stopped => PlaybackMode::Playing { last_tick: Instant::now() },
            PlaybackMode::Following | PlaybackMode::Playing { .. } => PlaybackMode::Stopped,
        };
    }

    pub fn change_speed(&mut self, exponent_delta: i32) {
        self.speed_exponent =
            (self.speed_exponent + exponent_delta).clamp(-MAX_SPEED_EXPONENT, MAX_SPEED_EXPONENT);
    }

    /// Formats the speed, such as `4×` or `1/2×`.
    pub fn format_speed(&self) -> String {
        let prefix = if self.speed_exponent < 0 { "1/" } else { "" };
        format!("{prefix}{}×", 1 << self.speed_exponent.abs())
    }

    /// Moves the playhead as its mode requires, and keeps it within the run.
    pub fn advance(&mut self, timeline: &mut EventTimeline) {
        self.seq = self.seq.min(timeline.run.event_count() - 1);
        match self.mode {
            PlaybackMode::Stopped => {}
            PlaybackMode::Following => self.follow_latest_event(&timeline.run),
            PlaybackMode::Playing { last_tick } => self.play_for(last_tick.elapsed(), timeline),
        }
    }

    fn play_for(&mut self, wall_duration: Duration, timeline: &mut EventTimeline) {
        let run_duration = wall_duration.mul_f64(2f64.powi(self.speed_exponent));
        let mut time = self.compute_time(timeline).saturating_add(run_duration);
        if self.skips_idle
            && let Some(activity_time) = self.find_next_activity_time(timeline)
        {
            let idle_duration = activity_time.duration_since(time);
            time = time.saturating_add(idle_duration.saturating_sub(MAX_IDLE_DURATION));
        }
        let previous_seq = self.seq;
        self.mode = PlaybackMode::Playing { last_tick: Instant::now() };
        self.seek_to_time(time, &timeline.run);
        // Clock skew between event sources must not move playback backward.
        self.seq = self.seq.max(previous_seq);
    }

    fn find_next_activity_time(&self, timeline: &mut EventTimeline) -> Option<Timestamp> {
        let seqs: Vec<u64> = (self.seq + 1..self.seq + LOOKAHEAD_EVENT_COUNT).collect();
        let events = timeline.read_events(&seqs).ok()?;
        let activity = events.iter().find(|event| !matches!(event.kind, EventKind::Usage(_)));
        activity.or(events.last()).map(|event| event.time)
    }
}
