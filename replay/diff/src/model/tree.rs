//! The process tree, flattened for display.

use alibi_schemas::{Event, ProcessExit, Timestamp};

use super::processes::{ProcessModel, ProcessRecord};
use crate::shell::get_invoked_argv;

/// One line of the process tree.
#[derive(Clone, Debug, PartialEq)]
pub struct ProcessTreeRow {
    pub pid: u32,
    pub depth: usize,
    /// Whether it is the last child of its parent.
    pub is_last: bool,
    /// The `seq` and the arguments of each exec, oldest first.
    pub programs: Vec<(u64, Vec<String>)>,
    /// The `seq` of the fork.
    pub seq: u64,
    pub start_time: Timestamp,
    /// The `seq`, time and status of the exit.
    pub end: Option<(u64, Timestamp, ProcessExit)>,
}

impl ProcessModel {
    /// Returns the `seq`, pid and command of each program that led to `event`, outermost first.
    pub fn list_exec_chain(&self, event: &Event) -> Vec<(u64, u32, String)> {
        let Some(image_id) = event.process.and_then(|key| self.find_image_at(key, event.seq))
        else {
            return Vec::new();
        };
        let mut chain: Vec<_> = self
            .iter_exec_chain(image_id)
            .map(|id| (self.images[id].seq, self.get_pid(id), self.format_command(id)))
            .collect();
        chain.reverse();
        chain
    }

    /// Returns the processes in depth-first order, with children in fork order.
    pub fn build_process_tree(&self) -> Vec<ProcessTreeRow> {
        // The extra entry is a virtual root for the processes that have no known parent.
        let root_index = self.processes.len();
        let mut children = vec![Vec::new(); root_index + 1];
        for (index, process) in self.processes.iter().enumerate() {
            if !process.is_synthetic() {
                children[process.parent_index.unwrap_or(root_index)].push(index);
            }
        }
        let list_children = |parent_index: usize, depth: usize| {
            let newest_first = children[parent_index].iter().rev().enumerate();
            newest_first.map(move |(position, child_index)| (*child_index, depth, position == 0))
        };
        let mut stack: Vec<_> = list_children(root_index, 0).collect();
        let mut rows = Vec::with_capacity(self.processes.len());
        while let Some((index, depth, is_last)) = stack.pop() {
            rows.push(self.build_row(&self.processes[index], depth, is_last));
            stack.extend(list_children(index, depth + 1));
        }
        rows
    }

    fn build_row(&self, process: &ProcessRecord, depth: usize, is_last: bool) -> ProcessTreeRow {
        let seq = self.images[process.first_image].seq;
        let mut programs = Vec::new();
        for image_id in self.iter_process_images(process) {
            if let Some(exec) = self.get_exec(image_id) {
                programs.push((self.images[image_id].seq, get_invoked_argv(exec).to_vec()));
            }
        }
        if let Some(argv) = &process.inherited_argv {
            programs.push((seq, argv.to_vec()));
        }
        programs.reverse();
        let ProcessRecord { pid, start_time, end, .. } = *process;
        ProcessTreeRow { pid, depth, is_last, programs, seq, start_time, end }
    }
}
