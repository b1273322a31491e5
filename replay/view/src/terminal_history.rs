//! Reconstructs the command's terminal screen at any event. Output that was written to pipes is
//! rendered as if it had been written to a terminal.

use std::num::NonZeroU16;

use alibi_recorder::{BlobPack, RunReader};
use alibi_schemas::{Event, EventKind, WindowSize};
use vt100::{Parser, Screen};

use crate::error::Result;

const PIPE_WINDOW_SIZE: WindowSize = WindowSize { columns: 80, rows: 50 };
const MAX_WINDOW_SIZE: WindowSize = WindowSize { columns: 500, rows: 200 };
/// The amount of output between keyframes. It doubles whenever they exceed [`MAX_CELL_COUNT`].
const INITIAL_KEYFRAME_INTERVAL_BYTES: u64 = 32 << 10;
/// Limit for all keyframes together. A cell uses 32 bytes, or 64 with an alternate screen.
const MAX_CELL_COUNT: usize = 1 << 20;

/// An event that changes the screen: an `output` or a `resize`.
struct ScreenStep {
    seq: u64,
    /// The length of the output pack after this step.
    end_offset: u64,
}

/// A copy of the screen before the step at `step_index`.
struct Keyframe {
    step_index: usize,
    screen: Screen,
}

/// An index of a run's terminal output. A past screen is rendered by replaying the output from the
/// preceding keyframe, so the cost is independent of the run's length.
pub struct TerminalHistory {
    steps: Vec<ScreenStep>,
    /// The step index and new size of each resize.
    resizes: Vec<(usize, WindowSize)>,
    /// Always starts with the keyframe for step 0.
    keyframes: Vec<Keyframe>,
    keyframe_interval_bytes: u64,
    /// The terminal state after the latest step.
    parser: Parser,
    is_at_line_start: bool,
    /// The output after the latest step is deleted or corrupt.
    pub is_truncated: bool,
}

impl Default for TerminalHistory {
    fn default() -> Self {
        let mut parser = Parser::default();
        resize_screen(&mut parser, PIPE_WINDOW_SIZE);
        Self {
            steps: Vec::new(),
            resizes: Vec::new(),
            keyframes: vec![Keyframe { step_index: 0, screen: parser.screen().clone() }],
            keyframe_interval_bytes: INITIAL_KEYFRAME_INTERVAL_BYTES,
            parser,
            is_at_line_start: true,
            is_truncated: false,
        }
    }
}

impl TerminalHistory {
    /// Applies the next `event` of `run`. Events must be added in `seq` order.
    pub fn add_event(&mut self, run: &RunReader, event: &Event) {
        if self.is_truncated {
            return;
        }
        let start_offset = self.get_start_offset(self.steps.len());
        match &event.kind {
            EventKind::Resize(size) => {
                self.resizes.push((self.steps.len(), *size));
                self.steps.push(ScreenStep { seq: event.seq, end_offset: start_offset });
                resize_screen(&mut self.parser, *size);
            }
            EventKind::Output { blob, .. } => match run.read_blob(BlobPack::Output, blob) {
                Ok(Some(output)) if blob.offset == start_offset => {
                    self.add_keyframe_if_due(&output);
                    let end_offset = start_offset + output.len() as u64;
                    self.steps.push(ScreenStep { seq: event.seq, end_offset });
                    let has_terminal = self.has_terminal();
                    process_output(&mut self.parser, &output, has_terminal);
                }
                Ok(_) => self.is_truncated = true,
                Err(error) => {
                    tracing::warn!(seq = event.seq, %error, "cannot read terminal output");
                    self.is_truncated = true;
                }
            },
            _ => {}
        }
    }

    /// A keyframe cannot store a partially parsed escape sequence, so this prefers a position after
    /// a newline or before an escape character, and waits up to four intervals for one.
    fn add_keyframe_if_due(&mut self, next_output: &[u8]) {
        let is_sequence_boundary = self.is_at_line_start || next_output.starts_with(b"\x1b");
        self.is_at_line_start = next_output.ends_with(b"\n");
        let interval_count = if is_sequence_boundary { 1 } else { 4 };
        let keyframe_offset =
            self.keyframes.last().map_or(0, |keyframe| self.get_start_offset(keyframe.step_index));
        let bytes_since_keyframe = self.get_start_offset(self.steps.len()) - keyframe_offset;
        if bytes_since_keyframe < interval_count * self.keyframe_interval_bytes {
            return;
        }
        let screen = self.parser.screen().clone();
        self.keyframes.push(Keyframe { step_index: self.steps.len(), screen });
        let cell_count: usize =
            self.keyframes.iter().map(|keyframe| count_cells(&keyframe.screen)).sum();
        if cell_count > MAX_CELL_COUNT {
            self.keyframes = std::mem::take(&mut self.keyframes).into_iter().step_by(2).collect();
            self.keyframe_interval_bytes *= 2;
        }
    }

    /// Returns the offset in the output pack at which the step at `step_index` starts.
    fn get_start_offset(&self, step_index: usize) -> u64 {
        step_index.checked_sub(1).map_or(0, |previous_index| self.steps[previous_index].end_offset)
    }

    /// Returns whether the command ran on a pseudo-terminal instead of pipes.
    pub fn has_terminal(&self) -> bool {
        !self.resizes.is_empty()
    }

    /// The number of events that have changed the screen.
    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    /// Returns the `seq` of the event at `step_index`.
    pub fn find_step_seq(&self, step_index: usize) -> Option<u64> {
        self.steps.get(step_index).map(|step| step.seq)
    }

    /// Returns the number of steps up to and including the event `seq`.
    pub fn count_steps_until(&self, seq: u64) -> usize {
        self.steps.partition_point(|step| step.seq <= seq)
    }

    /// The screen after the latest step.
    pub fn latest_screen(&self) -> &Screen {
        self.parser.screen()
    }

    /// Returns the screen immediately after the event `seq`.
    pub fn render_screen_at(&self, run: &RunReader, seq: u64) -> Result<Screen> {
        let end_index = self.count_steps_until(seq);
        if end_index == self.steps.len() {
            return Ok(self.latest_screen().clone());
        }
        let keyframe_count =
            self.keyframes.partition_point(|keyframe| keyframe.step_index <= end_index);
        let keyframe = &self.keyframes[keyframe_count - 1];
        let mut parser = Parser::default();
        parser.screen_mut().clone_from(&keyframe.screen);
        let mut step_index = keyframe.step_index;
        for &(resize_index, size) in &self.resizes {
            if (keyframe.step_index..end_index).contains(&resize_index) {
                self.replay_output(run, &mut parser, step_index, resize_index)?;
                resize_screen(&mut parser, size);
                step_index = resize_index;
            }
        }
        self.replay_output(run, &mut parser, step_index, end_index)?;
        Ok(parser.screen().clone())
    }

    /// Passes the output of the steps `start_index..end_index` to `parser`.
    fn replay_output(
        &self,
        run: &RunReader,
        parser: &mut Parser,
        start_index: usize,
        end_index: usize,
    ) -> Result<()> {
        let pack_range = self.get_start_offset(start_index)..self.get_start_offset(end_index);
        if !pack_range.is_empty() {
            let output = run.read_pack_range(BlobPack::Output, pack_range)?;
            process_output(parser, &output, self.has_terminal());
        }
        Ok(())
    }
}

fn count_cells(screen: &Screen) -> usize {
    let (row_count, column_count) = screen.size();
    usize::from(row_count.get()) * usize::from(column_count.get())
}

fn resize_screen(parser: &mut Parser, size: WindowSize) {
    let clamp_length = |length: u16, max_length| {
        NonZeroU16::new(length.clamp(2, max_length)).unwrap_or(NonZeroU16::MIN)
    };
    parser.set_size(
        clamp_length(size.rows, MAX_WINDOW_SIZE.rows),
        clamp_length(size.columns, MAX_WINDOW_SIZE.columns),
    );
}

fn process_output(parser: &mut Parser, output: &[u8], is_from_terminal: bool) {
    for line in output.split_inclusive(|byte| *byte == b'\n') {
        parser.process(line);
        // A terminal driver adds a carriage return to each newline (ONLCR), but a pipe does not.
        if !is_from_terminal && line.ends_with(b"\n") {
            parser.process(b"\r");
        }
    }
}

#[cfg(test)]
mod tests {
    use alibi_recorder::{EventTypeSet, NewEvent, RunStore};
    use alibi_schemas::{EventSource, OutputStream, RunPlan};
    use proptest::prelude::*;

    use super::*;

    const OUTPUT_PATTERN: &str = "([a-z日]{0,9}|\n|\x1b\\[[0-9][ABCJKm]|\x1b\\[\\?1049[hl]){0,6}\n";

    fn create_resize(rows: u16) -> EventKind {
        EventKind::Resize(WindowSize { columns: 12 + rows, rows })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 12, ..Default::default() })]

        #[test]
        fn rendered_screen_equals_the_live_screen_at_each_event(
            steps in prop::collection::vec((OUTPUT_PATTERN, 0..40u16), 1..60)
        ) {
            let directory = tempfile::tempdir()?;
            let store = RunStore::new(directory.path().into());
            let mut writer = store.create_run(RunPlan { id: "a".into(), ..RunPlan::default() }, None)?;
            writer.append(&NewEvent::now(EventSource::Recorder, create_resize(5)))?;
            for (text, rows) in steps {
                let blob = writer.append_blob(BlobPack::Output, text.as_bytes())?;
                let output = EventKind::Output { stream: OutputStream::Terminal, blob, text: None };
                writer.append(&NewEvent::now(EventSource::Guest, output))?;
                if rows < 6 {
                    writer.append(&NewEvent::now(EventSource::Guest, create_resize(rows)))?;
                }
            }
            writer.flush()?;

            let run = store.find_run("a")?.open()?;
            let mut history = TerminalHistory { keyframe_interval_bytes: 60, ..TerminalHistory::default() };
            let mut expected_states = Vec::new();
            run.scan_events(0, EventTypeSet::ALL, |event| -> Result<()> {
                history.add_event(&run, &event);
                expected_states.push(history.latest_screen().state_formatted());
                Ok(())
            })?;
            for (seq, expected_state) in (0..).zip(expected_states) {
                prop_assert_eq!(history.render_screen_at(&run, seq)?.state_formatted(), expected_state);
            }
        }
    }
}
