//! Process image ids, and dense maps keyed by them.

use std::ops::{Index, IndexMut};

/// Identifies a process image. Ids increase in event order, so a parent's is less than its child's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessImageId(usize);

/// One value for each process image.
#[derive(Clone, Debug)]
pub struct ImageMap<T>(Vec<T>);

impl<T> ImageMap<T> {
    /// Returns a map that has `value` for each key of this map.
    pub fn to_filled<U: Clone>(&self, value: U) -> ImageMap<U> {
        ImageMap(vec![value; self.0.len()])
    }

    /// The id that the next [`Self::push`] assigns.
    pub fn next_id(&self) -> ProcessImageId {
        ProcessImageId(self.0.len())
    }

    pub fn push(&mut self, value: T) {
        self.0.push(value);
    }

    pub fn get(&self, image_id: ProcessImageId) -> Option<&T> {
        self.0.get(image_id.0)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (ProcessImageId, &T)> {
        self.0.iter().enumerate().map(|(index, value)| (ProcessImageId(index), value))
    }

    /// Returns the first id whose value fails `predicate`, as `slice::partition_point` does.
    pub fn partition_point(&self, predicate: impl FnMut(&T) -> bool) -> ProcessImageId {
        ProcessImageId(self.0.partition_point(predicate))
    }
}

impl<T> Default for ImageMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Index<ProcessImageId> for ImageMap<T> {
    type Output = T;

    fn index(&self, image_id: ProcessImageId) -> &T {
        &self.0[image_id.0]
    }
}

impl<T> IndexMut<ProcessImageId> for ImageMap<T> {
    fn index_mut(&mut self, image_id: ProcessImageId) -> &mut T {
        &mut self.0[image_id.0]
    }
}
