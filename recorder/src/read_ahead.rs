//! Overlaps the production of items with their use.

use std::sync::mpsc::sync_channel;
use std::thread;

/// The number of items that wait for the consumer. A block can have 64 MiB.
const QUEUE_CAPACITY: usize = 1;

/// Calls `consume` with each of `items`, which another thread computes meanwhile. Stops at the
/// first error. If no thread can be started, this one computes the items.
pub fn consume_with_read_ahead<T: Send, E>(
    mut items: impl Iterator<Item = T> + Send,
    mut consume: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    thread::scope(|scope| {
        let (sender, receiver) = sync_channel(QUEUE_CAPACITY);
        let items = &mut items;
        let send_items = move || items.try_for_each(|item| sender.send(item)).is_ok();
        if let Err(error) = thread::Builder::new().spawn_scoped(scope, send_items) {
            tracing::debug!(%error, "cannot start a thread to read ahead");
        }
        receiver.into_iter().try_for_each(&mut consume)
    })?;
    items.try_for_each(consume)
}
