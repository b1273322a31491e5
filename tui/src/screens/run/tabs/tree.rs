//! The Tree tab: the process tree at the playhead. Processes that start later are dimmed.

use std::ops::Range;

use alibi_diff::ProcessTreeRow;
use alibi_schemas::ProcessExit;
use alibi_schemas::text::format_command_line;
use alibi_view::describe;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::tab_view::{Evidence, TabView};
use crate::screens::run::open_run::OpenRun;
use crate::theme;
use crate::widgets::chrome::KeyHint;
use crate::widgets::detail::DetailContent;
use crate::widgets::list::ListRow;
use crate::widgets::text::{escape_span, format_cell, format_elapsed_time};

/// Limits indentation, so that the commands of deeply nested processes stay on screen.
const MAX_INDENT_DEPTH: usize = 16;
const STATUS_WIDTH: usize = 10;

/// For each depth, whether the current ancestor at that depth has a later sibling.
type OpenBranches = [bool; MAX_INDENT_DEPTH + 1];

pub struct TreeView;

fn get_indent_depth(process: &ProcessTreeRow) -> usize {
    process.depth.min(MAX_INDENT_DEPTH)
}

fn list_command_lines(process: &ProcessTreeRow) -> Vec<String> {
    process.programs.iter().map(|(_, argv)| format_command_line(argv)).collect()
}

fn format_status(process: &ProcessTreeRow, playhead_seq: u64) -> Span<'static> {
    match process.end.filter(|(seq, ..)| *seq <= playhead_seq) {
        Some((.., exit @ ProcessExit::Code(0))) => Span::styled(exit.to_string(), theme::DIM),
        Some((.., exit)) => Span::styled(exit.to_string(), theme::ERROR),
        None if process.seq > playhead_seq => "later".into(),
        None => Span::styled("running", theme::SUCCESS),
    }
}

/// Computes the open branches at `row_index` by walking back through that row's ancestors.
fn find_open_branches(tree: &[ProcessTreeRow], row_index: usize) -> OpenBranches {
    let mut open_branches = OpenBranches::default();
    let mut child_depth = tree.get(row_index).map_or(0, get_indent_depth);
    for process in tree[..row_index].iter().rev() {
        if child_depth <= 1 {
            break;
        }
        let depth = get_indent_depth(process);
        if depth < child_depth {
            open_branches[depth] = !process.is_last;
            child_depth = depth;
        }
    }
    open_branches
}

fn format_branches(open_branches: &OpenBranches, depth: usize) -> String {
    let get_symbol = |level| match (level == depth, open_branches[level]) {
        (true, true) => "├ ",
        (true, false) => "└ ",
        (false, true) => "│ ",
        (false, false) => "  ",
    };
    (1..=depth).map(get_symbol).collect()
}

fn format_process_line(run: &OpenRun, process: &ProcessTreeRow, branches: String) -> Line<'static> {
    let severity =
        process.programs.iter().filter_map(|(seq, _)| run.find_event_severity(*seq)).max();
    let elapsed_text = format_elapsed_time(process.start_time.duration_since(run.start_time()));
    let status = format_status(process, run.playhead.seq);
    let commands = match &*list_command_lines(process).join(" → ") {
        "" => "(forked, no exec)".dim(),
        commands => escape_span(commands),
    };
    let line = Line::from(vec![
        theme::format_severity_marker(severity),
        format!("{elapsed_text} {:>5} ", process.pid).dim(),
        format_cell(&status.content, STATUS_WIDTH).style(status.style),
        branches.dim(),
        commands,
    ]);
    if process.seq > run.playhead.seq { line.dim() } else { line }
}

impl TabView for TreeView {
    fn format_title(&self, _: &OpenRun) -> String {
        "Process tree at the cursor".into()
    }

    fn count_rows(&self, run: &OpenRun) -> usize {
        run.analysis().process_tree.len()
    }

    fn format_empty_message(&self, _: &OpenRun) -> String {
        "No process has started.".into()
    }

    fn build_rows(&self, run: &OpenRun, range: Range<usize>, _: usize) -> Vec<ListRow> {
        let tree = &run.analysis().process_tree;
        let mut open_branches = find_open_branches(tree, range.start);
        let mut rows = Vec::new();
        for process in &tree[range] {
            let depth = get_indent_depth(process);
            open_branches[depth] = !process.is_last;
            rows.push(vec![format_process_line(
                run,
                process,
                format_branches(&open_branches, depth),
            )]);
        }
        rows
    }

    fn format_row_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String> {
        let format_text = |process: &ProcessTreeRow| {
            let status = format_status(process, run.playhead.seq).content;
            let indent = "  ".repeat(get_indent_depth(process));
            let commands = list_command_lines(process).join(" → ");
            format!("{:>6} {status:<STATUS_WIDTH$}{indent}{commands}", process.pid)
        };
        run.analysis().process_tree[range].iter().map(format_text).collect()
    }

    fn build_details(&self, run: &OpenRun, row_index: usize) -> DetailContent {
        let analysis = run.analysis();
        let process = &analysis.process_tree[row_index];
        let mut details = DetailContent::new(format!("Process {}", process.pid));
        details.add_fields("command", list_command_lines(process));
        if let Some((_, end_time, exit)) = process.end {
            let duration = describe::format_duration(end_time.duration_since(process.start_time));
            details.add_field("ended", format!("{exit}, after {duration}"));
        }
        details.add_findings(analysis.report.findings.iter().filter(|finding| {
            process.programs.iter().any(|(seq, _)| finding.events.binary_search(seq).is_ok())
        }));
        details
    }

    fn find_row_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        run.analysis().process_tree.get(row_index).map(|process| process.seq)
    }

    fn find_effect_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        let process = run.analysis().process_tree.get(row_index)?;
        Some(process.programs.last().map_or(process.seq, |(seq, _)| *seq))
    }

    /// The filter includes the process's `seq` range, because pids are reused.
    fn find_evidence(&self, run: &OpenRun, row_index: usize) -> Option<Evidence> {
        let ProcessTreeRow { pid, seq, end, .. } = run.analysis().process_tree.get(row_index)?;
        let end_seq = end.map_or_default(|(end_seq, ..)| end_seq.to_string());
        Some(Evidence { filter_text: format!("pid:{pid} seq:{seq}..{end_seq}"), first_seq: *seq })
    }

    fn key_hints(&self) -> &'static [KeyHint] {
        &[("Enter", "show events"), ("c", "cause")]
    }

    fn detail_percent(&self) -> u16 {
        28
    }
}
